"""What every reader of a dataset returns: labelled photos that may have no split yet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from czsl_core.data.dataset import Sample, Split
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise

MAX_PHOTOS = 500_000

_SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Entry:
    """A sample as it was listed, where the split is optional."""

    path: Path
    attribute: str
    object: str
    split: Split | None
    origin: str

    @property
    def pair(self) -> Pair:
        return self.attribute, self.object

    def placed(self, split: Split) -> Sample:
        return Sample(self.path, self.attribute, self.object, split, self.origin)


@dataclass(frozen=True)
class Listing:
    """Either every entry has a split, or none has. A photo has an entry for each of its pairs."""

    entries: Sequence[Entry]
    listed_pairs: Mapping[Split, frozenset[Pair]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unlabelled: tuple[Path, ...] = ()


def parse_split(name: str) -> Split | None:
    """The split that a name such as "Training" or "dev_set" stands for, if any."""
    return _SPLIT_SPELLINGS.get(normalise(name).removesuffix(" set"))


def count_photos(labels: Iterable[Sample | Entry]) -> int:
    """A photo with several pairs counts once."""
    return len({label.path for label in labels})


def check_photo_count(count: int) -> None:
    if count > MAX_PHOTOS:
        raise UserError(
            f"The dataset is past the limit of {MAX_PHOTOS:,} photos: use a part of it."
        )
