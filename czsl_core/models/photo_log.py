"""Which photos a model was trained on, and what was measured before it learned them."""

import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.splits import record_split
from czsl_core.models.answers import Answer
from czsl_core.models.record import FilterKind
from czsl_core.older_formats.upgrade import upgrade_photo_log
from czsl_core.vocabulary import Pair, Vocabulary

BestScores = dict[str, dict[int, float]]
"""For each photo, the standard scores of its best seen and best unseen pairs, by their ids."""


@dataclass(frozen=True)
class StoredFold:
    """What the standard metrics read of a fold's scores, so that corrected labels can be used."""

    attributes: tuple[str, ...]
    objects: tuple[str, ...]
    withheld: tuple[Pair, ...]
    """The model's seen pairs that this fold had no photo of."""
    scores: BestScores
    zero_shot: BestScores = field(default_factory=dict)

    def vocabulary(self, trained: frozenset[Pair]) -> Vocabulary:
        return Vocabulary(self.attributes, self.objects).with_seen(trained - set(self.withheld))


@dataclass(frozen=True)
class HeldOutPredictions:
    held_out: dict[str, Answer] = field(default_factory=dict)
    """Each photo's prediction by a model that was not trained on that photo."""
    withheld: dict[str, Answer] = field(default_factory=dict)
    """The same for training photos, from a model for which their pair was unseen."""


@dataclass(frozen=True, kw_only=True)
class PhotoLog(HeldOutPredictions):
    """A photo is named by a digest of its bytes, from which nothing of it can be recovered."""

    splits: dict[str, Split] = field(default_factory=dict)
    """The training photos and, if the split was made for this model, all the others."""
    folds: tuple[StoredFold, ...] = ()
    filtered: dict[FilterKind, HeldOutPredictions] = field(default_factory=dict)
    """The predictions under other filters than the model's own."""

    @classmethod
    def of(cls, dataset: Dataset) -> "PhotoLog":
        splits = sorted(record_split(dataset).items())
        kept = {d: split for d, split in splits if dataset.split_was_made or split == "train"}
        return cls(splits=kept)

    @classmethod
    def from_json(cls, content: bytes) -> "PhotoLog":
        return TypeAdapter(cls).validate_python(upgrade_photo_log(json.loads(content)))

    def to_json(self) -> bytes:
        return TypeAdapter(PhotoLog).dump_json(self, exclude_defaults=True)

    @property
    def answers(self) -> list[Answer]:
        return [*self.held_out.values(), *self.withheld.values()]

    @property
    def trained_on(self) -> set[str]:
        return {digest for digest, split in self.splits.items() if split == "train"}

    @property
    def cross_validated(self) -> set[str]:
        """The training photos that have a held-out prediction."""
        return self.trained_on & (self.held_out.keys() | self.withheld.keys())

    @property
    def made_split(self) -> dict[str, Split] | None:
        """What `load_dataset` takes as `saved_split`."""
        return self.splits if set(self.splits.values()) - {"train"} else None
