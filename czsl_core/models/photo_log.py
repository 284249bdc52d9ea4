"""Which photos a model was trained on, and what was measured before it learned them."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.splits import record_split
from czsl_core.metrics import Metrics
from czsl_core.models.answers import Answer
from czsl_core.models.record import FORMAT_1_SPLIT_FILE, FilterKind


@dataclass(frozen=True)
class StoredFigures:
    metrics: Metrics
    pairs: int
    ece: float


def figures_key(world: str, filter: FilterKind = "none") -> str:
    return world if filter == "none" else f"{world}, {filter} filter"


@dataclass(frozen=True)
class PhotoLog:
    """A photo is named by a digest of its bytes, from which nothing of it can be recovered."""

    splits: dict[str, Split] = field(default_factory=dict)
    """The training photos and, if the split was made for this model, all the others."""
    answers: dict[FilterKind, dict[str, Answer]] = field(default_factory=dict)
    """Each held-out photo's answer under each filter. "none" stands for the model's own."""
    figures: dict[str, StoredFigures] = field(default_factory=dict)
    """The field's metrics by `figures_key`, if the model has since learned those photos."""

    @classmethod
    def of(cls, dataset: Dataset) -> "PhotoLog":
        splits = sorted(record_split(dataset).items())
        return cls({d: split for d, split in splits if dataset.split_was_made or split == "train"})

    @classmethod
    def from_json(cls, content: bytes) -> "PhotoLog":
        return TypeAdapter(cls).validate_json(content)

    @classmethod
    def of_format_1(cls, folder: Path) -> "PhotoLog":
        """Format 1 kept only a split that was made, and kept it with the run."""
        path = folder / FORMAT_1_SPLIT_FILE
        if not path.is_file():
            return cls()
        return cls(TypeAdapter(dict[str, Split]).validate_json(path.read_bytes()))

    def to_json(self) -> bytes:
        return TypeAdapter(PhotoLog).dump_json(self, exclude_defaults=True)

    @property
    def trained_on(self) -> set[str]:
        return {digest for digest, split in self.splits.items() if split == "train"}

    @property
    def cross_validated(self) -> set[str]:
        """The training photos that have an answer from before they were learned."""
        return self.trained_on & self.answers.get("none", {}).keys()

    @property
    def made_split(self) -> dict[str, Split] | None:
        """What `load_dataset` takes as `saved_split`."""
        return self.splits if set(self.splits.values()) - {"train"} else None
