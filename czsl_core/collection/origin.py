"""A collection's stored identity: where its photos are, and how to know them at another place."""

import heapq
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from czsl_core.data.readers.columns import Columns

_MARKS = 256


@dataclass(frozen=True)
class Origin:
    id: str
    name: str
    folder_labels: bool
    path: str | None = None
    """The folder or the table on this machine, if it began with one."""
    uploads: tuple[str, ...] = ()
    """Folders and lone tables, by their paths inside the app's folder of collections."""
    marks: tuple[str, ...] = ()
    """The lowest hashes of the photos at `path`, which are a uniform sample of them."""
    inode: int = 0
    """The inode of the folder at or around `path`. Renaming a folder does not change it."""
    archive: str | None = None
    """The zip on this machine that its first upload was unpacked from."""
    fields: tuple[str, ...] = ()
    """The columns of attributes, if they were chosen."""
    field: str = ""
    """The one of those that is being labelled."""
    object_column: str = ""

    @property
    def columns(self) -> Columns:
        return Columns(attribute=self.field or None, object=self.object_column or None)

    @classmethod
    def new(cls, name: str, folder_labels: bool, path: str | None = None) -> "Origin":
        return cls(secrets.token_hex(8), name, folder_labels, path)

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Origin":
        # Format 2 also took the paths of missing photos for marks.
        marks = tuple(filter(str.isalnum, saved.get("marks", ())))
        return replace(cls(**saved), uploads=tuple(saved["uploads"]), marks=marks).with_columns(
            saved.get("fields", ()), saved.get("object_column", "")
        )

    def with_columns(self, fields: Sequence[str], object_column: str) -> "Origin":
        """A copy with these columns. The current field is kept if it is still among them."""
        field = self.field if self.field in fields else next(iter(fields), "")
        return replace(self, fields=tuple(fields), field=field, object_column=object_column)

    def with_upload(self, upload: str) -> "Origin":
        """A copy with this upload.

        An upload that is sent again counts as the latest, unless the others were added to it.
        """
        if not self.path and self.uploads[:1] == (upload,):
            return self
        return replace(self, uploads=(*(each for each in self.uploads if each != upload), upload))

    def at(self, path: Path) -> "Origin":
        return replace(self, name=path.name, path=str(path))

    def marked(self, hashes: Collection[str]) -> "Origin":
        """A copy that records a sample of the photos that are at its path now."""
        if not self.path or not hashes:
            return self
        marks = tuple(heapq.nsmallest(_MARKS, hashes))
        return replace(self, marks=marks, inode=_inode(Path(self.path)))

    def share_in(self, hashes: Collection[str]) -> float:
        """An estimate of the share of its photos that are among these."""
        return sum(mark in hashes for mark in self.marks) / max(1, len(self.marks))

    def renamed_path(self) -> Path | None:
        """Where its path leads now, if a folder on the way to it has been renamed."""
        path = Path(self.path or "")
        if not self.inode or _inode(path) == self.inode:
            return None
        with suppress(OSError):
            gone = next((each for each in reversed(path.parents) if not each.exists()), path)
            for sibling in gone.parent.iterdir():
                candidate = sibling / path.relative_to(gone)
                is_same_kind = gone != path or sibling.is_dir()
                if is_same_kind and not sibling.is_symlink() and _inode(candidate) == self.inode:
                    return candidate
        return None


def _inode(path: Path) -> int:
    """A table is known by its folder, since saving a file often gives it another inode."""
    with suppress(OSError):
        return (path.parent if path.is_file() else path).stat().st_ino
    return 0
