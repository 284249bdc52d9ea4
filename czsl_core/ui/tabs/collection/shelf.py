"""A workspace's collections. A page names the one it shows, so each browser tab has its own."""

import secrets
import shutil
import threading
from collections.abc import Container
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from czsl_core.collection import format_1
from czsl_core.collection.contents import Location, read_contents
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.store import Store
from czsl_core.errors import UserError
from czsl_core.ui.state.workspace import Workspace
from czsl_core.ui.tabs.collection.state import Collection

_IN_MEMORY, _MARKS = 2, 32
_making = threading.Lock()


@dataclass(frozen=True)
class Origin:
    """Where a collection's photos are."""

    id: str
    name: str
    folder_labels: bool
    path: str | None = None
    """The folder or the table on this machine, if it began with one."""
    uploads: tuple[str, ...] = ()
    """Folders and lone tables, by their paths inside the shelf's folder."""
    marks: tuple[str, ...] = ()
    """The hashes of some photos at `path`, by which the folder is known once it has moved."""

    @classmethod
    def new(cls, name: str, folder_labels: bool, path: str | None = None) -> "Origin":
        return cls(secrets.token_hex(8), name, folder_labels, path)

    def with_upload(self, upload: str) -> "Origin":
        return replace(self, uploads=(*(each for each in self.uploads if each != upload), upload))


class Shelf:
    """All that it keeps is in `home`, and outlasts a restart."""

    def __init__(self, home: Path) -> None:
        self.home, self._store = home, Store(home / "labels.sqlite")
        self._loaded: dict[Origin, Collection] = {}
        self._lock = threading.RLock()

    @classmethod
    def of(cls, workspace: Workspace) -> "Shelf":
        with _making:
            if workspace.collection is None:
                workspace.collection = cls(workspace.kept / "collection")
            return workspace.collection

    def latest(self) -> Origin | None:
        """The collection that was last opened or added to."""
        if ids := [id_ for id_, saved in self._store.read("collection").items() if saved]:
            return self.origin(ids[-1])
        if (old := format_1.last_opened(self.home)) is None:
            return None
        if old.unpacked:
            origin = Origin.new(old.name, old.folder_labels).with_upload(f"uploads/{old.path.name}")
        else:
            origin = Origin.new(old.name, old.folder_labels, str(old.path))
        self._save(origin)
        return origin

    def origin(self, id_: str) -> Origin | None:
        if (saved := self._store.read("collection").get(id_)) is None:
            return None
        return Origin(**saved | {name: tuple(saved.get(name, ())) for name in ("uploads", "marks")})

    def get(self, id_: str) -> Collection:
        """With the labels that any app has saved by now, and its tables as they are now."""
        with self._lock:
            if (origin := self.origin(id_)) is None:
                raise UserError("That collection is no longer here: upload its photos again.")
            collection = self._loaded.get(origin)
            if collection is None or collection.labels.contents.is_outdated:
                collection = self.read(origin)
            self._remember(origin, collection)
        collection.labels.refresh()
        return collection

    def read(self, origin: Origin) -> Collection:
        locations = [Location(Path(origin.path))] if origin.path else []
        for upload in (self.home / each for each in origin.uploads):
            if upload.is_dir():
                locations.append(Location(upload, upload))
            else:  # A lone table may name any photo that the collection already has.
                locations.append(Location(upload, None if origin.path else self.home))
        contents = read_contents(locations, folder_labels=origin.folder_labels)
        format_1.carry_over(self.home, self._store, contents)
        return Collection(
            origin.id, origin.name, locations, CollectionLabels(contents, self._store)
        )

    def keep(self, origin: Origin, collection: Collection) -> None:
        origin = replace(origin, marks=tuple(sorted(self._own_photos(collection))[:_MARKS]))
        with self._lock:
            self._save(origin)
            self._remember(origin, collection)

    def with_earlier_uploads(self, new: Origin) -> Origin:
        """The latest collection of these same photos, if it has uploads, at their new place."""
        ids = [id_ for id_, saved in self._store.read("collection").items() if saved]
        earlier = [origin for origin in map(self.origin, reversed(ids)) if origin]
        if not any(origin.marks and origin.uploads for origin in earlier):
            return new
        photos = self._own_photos(self.read(new))
        same = next((origin for origin in earlier if photos.intersection(origin.marks)), None)
        return replace(new, id=same.id, uploads=same.uploads) if same else new

    def _own_photos(self, collection: Collection) -> set[str]:
        items = collection.labels.contents.items
        return {item.content for photo, item in items.items() if self.home not in photo.parents}

    def upload_folder(self, origin: Origin) -> Path:
        return self.home / "uploaded" / origin.id

    def delete_others(self, ids: Container[str]) -> None:
        """Remove the uploads of all but these collections. Their photos' labels stay."""
        with self._lock, self._store.writing() as changes:
            for id_, saved in self._store.read("collection").items():
                if saved and id_ not in ids:
                    changes["collection", id_] = None
                    shutil.rmtree(self.home / "uploaded" / id_, ignore_errors=True)
            self._loaded = {o: each for o, each in self._loaded.items() if o.id in ids}

    def _save(self, origin: Origin) -> None:
        with self._store.writing() as changes:
            changes["collection", origin.id] = asdict(origin)

    def _remember(self, origin: Origin, collection: Collection) -> None:
        others = []
        for old_origin, old in self._loaded.items():
            if old.id == collection.id:
                collection.labels.history = old.labels.history
            else:
                others.append((old_origin, old))
        self._loaded = dict([*others, (origin, collection)][-_IN_MEMORY:])
