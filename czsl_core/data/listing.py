"""What every reader of a dataset returns: labelled photos that may have no split yet."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from czsl_core.data.boxes import file_of
from czsl_core.data.dataset import Sample, Split
from czsl_core.data.problems import Problem
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair

MAX_PHOTOS = 500_000
MAX_FILES = 2_000_000


@dataclass(frozen=True)
class Entry:
    """A sample as it was listed, where the split is optional. An unknown word is blank."""

    path: Path
    attribute: str
    object: str
    split: Split | None
    origin: str
    field: str = ""
    """The attribute's column, where the table has a column a field."""

    @property
    def pair(self) -> Pair:
        return self.attribute, self.object

    def placed(self, split: Split) -> Sample:
        return Sample(self.path, self.attribute, self.object, split, self.origin)


@dataclass(frozen=True)
class Fault:
    """A row or a folder that cannot be understood. `hint` names a flag that would help."""

    kind: Literal["row", "annotation", "folder"]
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Listing:
    """Either every entry has a split, or none has. A photo has an entry for each of its pairs."""

    entries: Sequence[Entry]
    listed_pairs: Mapping[Split, frozenset[Pair]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unlabelled: tuple[Path, ...] = ()
    faults: tuple[Fault, ...] = ()
    fields: tuple[str, ...] = ()
    """The names of the attributes' columns, where there is a column a field."""
    object_field: str = ""
    problems: tuple[Problem, ...] = ()
    """The notes that report something wrong."""

    def noted(self, *notes: str) -> "Listing":
        return replace(self, notes=(*self.notes, *notes))

    def left_out(self, note: str) -> "Listing":
        """Add a note on photos or rows that are not used, which is also a problem."""
        return replace(self, problems=(*self.problems, Problem("left-out", note))).noted(note)

    def with_splits(self, split_of: Callable[[Entry], Split | None]) -> "Listing":
        return replace(self, entries=[replace(e, split=split_of(e)) for e in self.entries])

    def with_unlabelled(self, photos: Mapping[Path, str], why: str) -> "Listing":
        """Add the photos that have no entry, with a note that names them as `photos` does."""
        labelled = {entry.path for entry in self.entries}
        names = {path: name for path, name in photos.items() if path not in labelled}
        if not names:
            return self
        note = f"Left out {counted(len(names), 'photo')} {why}: {some_of([*names.values()], 4)}."
        return replace(self, unlabelled=(*self.unlabelled, *names)).left_out(note)


def joined(listings: Sequence[Listing]) -> Listing:
    """The parts of one dataset, such as a table for each split."""
    return Listing(
        [entry for listing in listings for entry in listing.entries],
        notes=tuple(dict.fromkeys(note for listing in listings for note in listing.notes)),
        unlabelled=tuple(path for listing in listings for path in listing.unlabelled),
        faults=tuple(fault for listing in listings for fault in listing.faults),
        fields=tuple(dict.fromkeys(name for listing in listings for name in listing.fields)),
        object_field=next((one.object_field for one in listings if one.object_field), ""),
        problems=tuple(dict.fromkeys(each for listing in listings for each in listing.problems)),
    )


def count_photos(labels: Iterable[Sample | Entry]) -> int:
    """A photo with several pairs counts once."""
    return len({label.path for label in labels})


def check_photo_count(count: int) -> None:
    if count > MAX_PHOTOS:
        raise UserError(
            f"The dataset is past the limit of {MAX_PHOTOS:,} photos: use a part of it."
        )


def limited_files(files: Iterable[Path]) -> list[Path]:
    listed = list(islice(files, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise UserError(
            f"The folder to look in for photos is past the limit of {MAX_FILES:,} files: "
            "keep the dataset in a folder of its own."
        )
    return listed


def confine(files: Iterable[tuple[Path, str]], folder: Path | None) -> None:
    """Refuse the named files if they lie outside an upload's folder."""
    if folder is None:
        return
    root = folder.resolve()
    outside = [
        name for path, name in files if root not in Path(os.path.realpath(file_of(path))).parents
    ]
    if outside:
        raise UserError(
            "These paths point outside the upload. Include the photos in it, and list them "
            f"relative to the table:{as_lines(outside)}"
        )
