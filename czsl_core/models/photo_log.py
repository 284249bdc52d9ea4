"""Which photos a model was trained on, so that no evaluation scores them by mistake."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.splits import record_split
from czsl_core.models.record import FORMAT_1_SPLIT_FILE


@dataclass(frozen=True)
class PhotoLog:
    """A photo is named by a digest of its bytes, from which nothing of it can be recovered."""

    splits: dict[str, Split] = field(default_factory=dict)
    """The training photos and, if the split was made for this model, all the others."""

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
        return TypeAdapter(PhotoLog).dump_json(self)

    @property
    def trained_on(self) -> set[str]:
        return {digest for digest, split in self.splits.items() if split == "train"}

    @property
    def made_split(self) -> dict[str, Split] | None:
        """What `load_dataset` takes as `saved_split`."""
        return self.splits if set(self.splits.values()) - {"train"} else None
