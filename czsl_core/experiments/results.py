"""What a benchmark keeps on disk: a folder a run, named by everything that decides it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.splits import hash_photos
from czsl_core.experiments.plan import Recipe, Row
from czsl_core.models.record import Figures
from czsl_core.runtime.files import write_atomically


@dataclass(frozen=True)
class Measurement:
    """One run, measured on one split, in one world, with one filter."""

    figures: Figures
    """As in `czsl evaluate --json`: the six standard metrics, the two top-1 accuracies, `ece` and
    `pairs`.
    """
    resampled_aucs: list[float]
    device: str
    tuned: dict[str, float] = field(default_factory=dict)
    """The settings that were chosen on validation for this run."""


class Results:
    """Changed data or settings get new folders, so an old result is never taken for a new one."""

    def __init__(self, out: Path, dataset: Dataset, split: Split) -> None:
        self.out, self.split = out, split
        hashes = hash_photos(sample.path for sample in dataset.samples)
        photos = [(hashes.get(s.path), s.pair, s.split) for s in dataset.samples]
        self.data_digest = _digest(
            [photos, {s: sorted(p) for s, p in dataset.listed_pairs.items()}]
        )

    def folder(self, recipe: Recipe) -> Path:
        photos = f"-{recipe.photos_per_pair}-photos" if recipe.photos_per_pair else ""
        digest = _digest([self.data_digest, asdict(recipe)])
        return self.out / "runs" / f"{recipe.method}{photos}-seed-{recipe.seed}-{digest}"

    def get(self, recipe: Recipe, row: Row) -> Measurement | None:
        return read_result(self._file(recipe, row))

    def put(self, recipe: Recipe, row: Row, result: Measurement) -> None:
        write_atomically(self._file(recipe, row), json.dumps(asdict(result)))

    def _file(self, recipe: Recipe, row: Row) -> Path:
        return self.folder(recipe) / result_name(self.split, row.world, row.filter, row.adapted_to)


def result_name(split: str, world: str, filter: str, adapted_to: str | None) -> str:
    adapted = f"-adapted-to-{adapted_to}" if adapted_to else ""
    return f"{split}-{world}-{filter}{adapted}.json"


def read_result(path: Path) -> Measurement | None:
    """None if it was never measured, or if its file is damaged."""
    try:
        return TypeAdapter(Measurement).validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
