"""A collection's photos and their confirmed labels. The collection itself is only ever read."""

import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from czsl_core.collection.index import list_folder
from czsl_core.data.listing import Entry, Listing
from czsl_core.data.loading import Columns, read_listing
from czsl_core.errors import UserError
from czsl_core.runtime.files import write_atomically
from czsl_core.vocabulary import Pair

_UNDO_STEPS = 50
# Training leaves out the photos with no label, and says so. Here they are the work.
_LEFT_OUT_OF_TRAINING = re.compile(r"Left out [\d,]+ (photo|other file)")


class _Saved(BaseModel, frozen=True):
    """The file of someone's work. A photo's name is its path from the collection's folder."""

    format_version: Literal[1] = 1
    attributes: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    labels: dict[str, tuple[Pair, ...]] = {}
    """They replace the collection's own. No pairs means that its label was removed."""
    reviewed: frozenset[str] = frozenset()


class Labels:
    """The labels that a folder or a table came with, and the changes since, saved in `file`.

    Folders named like "sliced apple" count as labels only with `folder_labels`. With `confine_to`,
    a table may name no photo outside that folder.
    """

    def __init__(
        self,
        source: Path,
        file: Path,
        *,
        folder_labels: bool = False,
        confine_to: Path | None = None,
    ) -> None:
        self.folder, self._file = source if source.is_dir() else source.parent, file
        listing = _read(source, folder_labels, confine_to)
        self.notes = [note for note in listing.notes if not _LEFT_OUT_OF_TRAINING.match(note)]
        self.photos = sorted({*(entry.path for entry in listing.entries), *listing.unlabelled})
        self.given: dict[Path, tuple[Pair, ...]] = {}
        for entry in listing.entries:
            self.given[entry.path] = (*self.given.get(entry.path, ()), entry.pair)
        self._splits = {entry.path: entry.split for entry in listing.entries if entry.split}
        self._names = {photo: self.name_of(photo) for photo in self.photos}
        self._history: list[_Saved] = []
        self._lock = threading.Lock()
        self.revision = 0
        """Counts the changes, so that what was computed from the labels is known to be old."""
        self._use(_load(file))

    def name_of(self, photo: Path) -> str:
        name = photo.relative_to(self.folder) if photo.is_relative_to(self.folder) else photo
        return name.as_posix().encode(errors="backslashreplace").decode()

    @property
    def words(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The attributes and the objects that the user asked for. Either may be empty."""
        return self._saved.attributes, self._saved.objects

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def is_reviewed(self, photo: Path) -> bool:
        return self._names[photo] in self._saved.reviewed

    def split_of(self, photo: Path) -> str | None:
        """Where the collection has a split, a newly labelled photo joins its training photos."""
        return self._splits.get(photo, "train") if self._splits else None

    def entries(self) -> list[Entry]:
        return [
            Entry(photo, *pair, self.split_of(photo), self._names[photo])  # type: ignore[arg-type]
            for photo, pairs in self.confirmed.items()
            for pair in pairs
        ]

    def confirm(self, labels: Mapping[Path, tuple[Pair, ...]], *, reviewed: bool = False) -> None:
        """Give each photo these pairs, or with none remove its label. It is saved at once."""
        changes = {self._names[photo]: pairs for photo, pairs in labels.items()}
        with self._lock:
            old = self._saved
            checked = old.reviewed.union(changes) if reviewed else old.reviewed.difference(changes)
            self._save(old.model_copy(update={"labels": old.labels | changes, "reviewed": checked}))
            self._history = [*self._history, old][-_UNDO_STEPS:]

    def undo(self) -> None:
        """Take back the last `confirm`."""
        with self._lock:
            if not self._history:
                raise UserError("There is nothing to undo.")
            old = self._history[-1]
            self._save(
                self._saved.model_copy(update={"labels": old.labels, "reviewed": old.reviewed})
            )
            self._history.pop()

    def use_words(self, attributes: tuple[str, ...], objects: tuple[str, ...]) -> None:
        with self._lock:
            self._save(
                self._saved.model_copy(update={"attributes": attributes, "objects": objects})
            )

    def _save(self, saved: _Saved) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._file, saved.model_dump_json())
        self._use(saved)

    def _use(self, saved: _Saved) -> None:
        """A label whose photo has gone stays in the file, in case the photo comes back."""
        current = (
            (p, saved.labels.get(name, self.given.get(p))) for p, name in self._names.items()
        )
        self._saved, self.confirmed = saved, {photo: pairs for photo, pairs in current if pairs}
        self.revision += 1


def _read(source: Path, folder_labels: bool, confine_to: Path | None) -> Listing:
    columns = Columns(folder_labels=folder_labels, skip_bad_rows=True)
    try:
        listing = read_listing(source, columns=columns, confine_to=confine_to)
    except UserError as error:
        if not source.is_dir():
            raise
        return Listing(
            [], notes=(f"No labels were read. {error}",), unlabelled=(*list_folder(source),)
        )
    if not listing.entries and not listing.unlabelled:
        raise UserError(f"'{source.name}' holds no photos: give another.")
    return listing


def _load(file: Path) -> _Saved:
    try:
        return _Saved.model_validate_json(file.read_bytes()) if file.exists() else _Saved()
    except ValidationError as error:
        raise UserError(
            f"The saved labels '{file}' are damaged, or from a newer czsl. They are left as they "
            "are: upgrade, or move the file away to start again."
        ) from error
