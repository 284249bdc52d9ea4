"""What a collection came with: its photos, and whatever its tables or folders say of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from czsl_core.collection.relinking import RowMemory
from czsl_core.collection.user_tables import UserTable
from czsl_core.collection.watch import Watch
from czsl_core.data.dataset import Split
from czsl_core.vocabulary import Pair

Label = tuple[Pair, ...]
"""All of a photo's pairs. If a label lacks its attribute or its object, that word is ""."""


@dataclass(frozen=True)
class Location:
    """A folder or a table."""

    path: Path
    within: Path | None = None
    """Its tables may name no photo outside this folder."""
    is_upload: bool = False


@dataclass
class Item:
    """One photo, as it came."""

    name: str
    """Its path from the folder or the table that was opened."""
    label: Label = ()
    labelled_by: str | None = None
    """The name of the table that lists it, even if with no label."""
    label_of_copies: Label = ()
    """What that table says of all its exact copies, even in rows that a later table replaces."""
    upload: str = ""
    """The name of the upload that this table came in, if it did."""
    split: Split | None = None
    content: str = ""
    """The hash of its bytes."""


@dataclass
class Contents:
    items: dict[Path, Item] = field(default_factory=dict)
    tables: list[UserTable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: dict[Location, str] = field(default_factory=dict)
    """The locations that gave no photo, and why."""
    fingerprints: dict[Path, str] = field(default_factory=dict)
    """The fingerprint of each photo's file, including a file that has gone missing."""
    own_hashes: set[str] = field(default_factory=set)
    """The hashes of the files that were opened by path, and not uploaded."""
    row_memory: RowMemory = field(default_factory=dict)
    watch: Watch = field(default_factory=Watch)

    def add(self, later: "Contents", identity: Callable[[Path, Item], str]) -> None:
        """Where both have a photo, the later entry is kept if it has a row and is as complete."""
        known = _most_said(self.items, identity)
        newer = _most_said(later.items, identity)
        winners = {key for key in newer if key not in known or newer[key] >= max(1, known[key])}
        self.drop({p for p, item in self.items.items() if identity(p, item) in winners})
        later.drop({p for p, item in later.items.items() if identity(p, item) not in winners})
        self.items |= later.items
        self.tables += later.tables
        self.notes += [note for note in later.notes if note not in self.notes]

    def drop(self, photos: set[Path]) -> None:
        self.items = {photo: item for photo, item in self.items.items() if photo not in photos}
        for table in self.tables:
            table.rows[:] = [(row, photo) for row, photo in table.rows if photo not in photos]
        self.tables = [table for table in self.tables if any(photo for _, photo in table.rows)]


def is_whole(label: Label) -> bool:
    return bool(label) and all(attribute and object_ for attribute, object_ in label)


def path_text(path: Path) -> str:
    """A path that can be stored and shown, even if its bytes are not UTF-8."""
    return path.as_posix().encode(errors="backslashreplace").decode()


def _most_said(items: dict[Path, Item], identity: Callable[[Path, Item], str]) -> dict[str, int]:
    """For each photo, how many of these it has: a row, at least one word, and a full label."""
    said: dict[str, int] = {}
    for photo, item in items.items():
        key = identity(photo, item)
        own = sum([item.labelled_by is not None, bool(item.label), is_whole(item.label)])
        said[key] = max(own, said.get(key, 0))
    return said
