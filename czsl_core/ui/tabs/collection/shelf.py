"""A workspace's collections. A page names the one it shows, so each browser tab has its own."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from czsl_core.collection import format_1
from czsl_core.collection.contents import Contents, Location
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.origin import Origin
from czsl_core.collection.reading import read_contents
from czsl_core.collection.relinking import RowMemory
from czsl_core.collection.store import Store
from czsl_core.errors import UserError
from czsl_core.ui.state.workspace import Workspace
from czsl_core.ui.tabs.collection.state import Collection

ChosenColumns = tuple[Sequence[str], str]
"""Those of the attributes, and that of the objects."""

_IN_MEMORY = 2
_MOST = 0.5
"""A collection is wherever more than this share of its photos are."""
_making = threading.Lock()


class Shelf:
    """All that it keeps is in `home`, and outlasts a restart."""

    def __init__(self, home: Path) -> None:
        self.home, self._store = home, Store(home / "labels.sqlite")
        self._loaded: dict[str, Collection] = {}
        self._lock = threading.RLock()

    @classmethod
    def of(cls, workspace: Workspace) -> "Shelf":
        with _making:
            if workspace.collection is None:
                workspace.collection = cls(workspace.kept / "collection")
            return workspace.collection

    def origins(self) -> list[Origin]:
        """Every collection, with the one that was last opened or added to first."""
        records = reversed(self._store.read("collection").values())
        return [Origin.of(saved) for saved in records if saved]

    def latest(self) -> Origin | None:
        if origins := self.origins():
            return origins[0]
        if (old := format_1.last_opened(self.home)) is None:
            return None
        if old.unpacked:
            origin = Origin.new(old.name, old.folder_labels).with_upload(f"uploads/{old.path.name}")
        else:
            origin = Origin.new(old.name, old.folder_labels, str(old.path))
        with self._store.writing() as changes:
            changes["collection", origin.id] = asdict(origin)
        return origin

    def origin(self, id_: str) -> Origin | None:
        saved = self._store.get("collection", id_)
        return Origin.of(saved) if saved else None

    def get(self, id_: str) -> Collection:
        """With the labels that any app has saved by now, and its files as they are now."""
        with self._lock:
            if (origin := self.origin(id_)) is None:
                raise UserError("That collection is no longer here: open its photos again.")
            collection = self._loaded.get(id_)
            is_current = collection is not None and collection.origin == origin
            if (
                collection is None
                or not is_current
                or collection.labels.contents.watch.has_changed()
            ):
                collection = self.read(origin)
                self._save(collection, unless_changed_from=origin)
            self._remember(collection)
        collection.labels.refresh()
        return collection

    def read(self, origin: Origin) -> Collection:
        """If its folder has been renamed, it is read there. Nothing is saved until `keep`."""
        if renamed := origin.renamed_path():
            with suppress(UserError):
                if (collection := self._read_in_place(origin.at(renamed))).is_in_place:
                    return collection
        return self._read_in_place(origin)

    def read_path(
        self, path: Path, folder_labels: bool, current: str, columns: ChosenColumns | None = None
    ) -> Collection:
        """The collection of the photos at `path`, with the uploads that it had at any place.

        With no `current` collection a new one was asked for, so one that is still at this path
        keeps its uploads to itself.
        """

        def read(origin: Origin) -> Collection:
            return self._read_in_place(origin.with_columns(*columns) if columns else origin)

        origins = sorted(self.origins(), key=lambda origin: origin.id != current)
        here = [o for o in origins if o.path == str(path) and (current or not o.uploads)]
        for origin in here:
            with suppress(UserError):
                collection = read(replace(origin, folder_labels=folder_labels))
                if collection.is_in_place:
                    break
        else:
            collection = read(Origin.new(path.name, folder_labels, str(path)))
        hashes = _hashes(collection.labels.contents)
        alike = [o for o in origins if o.id != collection.id and o.share_in(hashes) > _MOST]
        moved = [o for o in alike if _has_moved(o, path)]
        collection = self._joined(collection, alike, moved)
        if any(set(o.uploads) - set(collection.origin.uploads) for o in alike):
            collection.labels.contents.notes.append(
                "An earlier collection of these photos also has uploads. To see them, choose it "
                "under “Your collections”."
            )
        return collection

    def every_field(self, collection: Collection) -> list[CollectionLabels]:
        """The labels in each of a catalogue's fields."""
        origin = collection.origin
        return [
            collection.labels
            if field == origin.field
            else self._read_in_place(replace(origin, field=field)).labels
            for field in origin.fields
        ]

    def keep(self, collection: Collection) -> None:
        with self._lock:
            self._save(collection)
            self._remember(collection)

    def upload_folder(self, origin: Origin) -> Path:
        return self.home / "uploaded" / origin.id

    def _joined(self, opened: Collection, alike: list[Origin], moved: list[Origin]) -> Collection:
        """The collections that have `moved` here become one with it, as a copy may outlast them.

        A new collection also learns which photos the rows mean from those that are `alike`.
        """
        is_new = self.origin(opened.id) is None
        known = moved if is_new else [opened.origin, *moved]
        memory: RowMemory = {}
        for each in reversed([*known, *alike] if is_new else known):
            memory |= self._store.get("rows", each.id) or {}
        if not moved:
            return self._read_in_place(opened.origin, memory) if is_new and memory else opened
        uploads = dict.fromkeys(upload for each in reversed(known) for upload in each.uploads)
        origin = replace(opened.origin, id=known[0].id, uploads=tuple(uploads))
        joined = self._read_in_place(origin, memory)
        joined.replaces = [each.id for each in known[1:]]
        return joined

    def _read_in_place(self, origin: Origin, memory: RowMemory | None = None) -> Collection:
        uploads = []
        for upload in (self.home / each for each in origin.uploads):
            # A lone table may name any photo that the collection already has.
            within = upload if upload.is_dir() else None if origin.path else self.home
            uploads.append(Location(upload, within, is_upload=True))
        locations = [Location(Path(origin.path)), *uploads] if origin.path else uploads
        memory = memory or self._store.get("rows", origin.id)
        read = partial(
            read_contents,
            folder_labels=origin.folder_labels,
            row_memory=memory,
            columns=origin.columns,
        )
        contents = read(locations)
        if origin.marks and contents.own_hashes and not origin.share_in(_hashes(contents)):
            # Other photos have taken its path, and must not take its identity.
            gone = (
                f"'{origin.path}' now holds other photos. Enter that path to open them, or the "
                "path that this collection has moved to."
            )
            if not uploads:
                raise UserError(gone)
            contents = read(uploads)
            contents.notes.append(gone)
            contents.watch.add_file(locations[0].path)
        format_1.carry_over(self.home, self._store, contents)
        labels = CollectionLabels(contents, self._store, origin.id, origin.field)
        return Collection(origin.marked(contents.own_hashes), locations, labels)

    def _save(self, collection: Collection, unless_changed_from: Origin | None = None) -> None:
        """Another app may have added an upload while this one was reading, and that must stay."""
        id_, memory = collection.id, collection.labels.contents.row_memory
        has_new_rows = memory != (self._store.get("rows", id_) or {})
        if collection.origin == unless_changed_from and not has_new_rows:
            return
        with self._store.writing() as changes:
            if unless_changed_from not in (None, self.origin(id_)):
                return
            changes["collection", id_] = asdict(collection.origin)
            if has_new_rows:
                changes["rows", id_] = memory
            for replaced in collection.replaces:
                changes["collection", replaced] = changes["rows", replaced] = None

    def _remember(self, collection: Collection) -> None:
        old = self._loaded.pop(collection.id, None)
        if old and old.origin.field == collection.origin.field:
            collection.labels.history = old.labels.history
        self._loaded = dict([*self._loaded.items(), (collection.id, collection)][-_IN_MEMORY:])


def _has_moved(origin: Origin, path: Path) -> bool:
    """Whether a collection whose photos are at `path` has left its own folder."""
    if origin.path == str(path):
        return False
    own_path = origin.renamed_path() or Path(origin.path or "")
    return own_path == path or origin.share_in(_hashes_at(own_path, origin)) <= _MOST


def _hashes(contents: Contents) -> set[str]:
    """Those of the photos at its path. The marks of format 2 may also be those of boxes."""
    boxes = {item.content for photo, item in contents.items.items() if "#box=" in photo.name}
    return contents.own_hashes | boxes


def _hashes_at(path: Path, origin: Origin) -> set[str]:
    try:
        return _hashes(read_contents([Location(path)], columns=origin.columns))
    except UserError:
        return set()
