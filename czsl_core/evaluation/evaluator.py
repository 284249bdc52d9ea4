"""Measuring a model on a dataset's split, streaming over photos so that memory stays flat."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.data.dataset import Dataset, Sample, Split
from czsl_core.errors import UserError
from czsl_core.evaluation.result import Result
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import (
    Finalists,
    Metrics,
    calibration_error,
    evaluate_finalists,
    find_finalists,
)
from czsl_core.models.answers import Answer
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model, collect_embeddings
from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import autocast
from czsl_core.scoring.filters import (
    WITHOUT_THRESHOLDS,
    check_filter,
    known_pairs,
    make_filter,
    resolve_thresholds,
)
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.scoring.thresholds import choose_thresholds
from czsl_core.vocabulary import Pair, Vocabulary

World = Literal["closed", "open"]


@torch.no_grad()
def embed_photos(model: Model, activations: Activations) -> Embeddings:
    """Every photo's embeddings, in order. Processes share the work, and each gets all of it."""
    views = processes.share([View(index) for index in range(len(activations.paths))])
    device, own, done = model.backbone.device, Embeddings(), 0
    with progress.stage("scoring photos", len(views), "photo") as advance:
        for features in activations.batches(activations.chunks(views)):
            with autocast(device, activations.dtype):
                embeddings = collect_embeddings(model.method(features), features)
            # Filled in place: many small results would pin several times their size in the heap.
            own = own or {n: torch.empty(len(views), e.shape[1]) for n, e in embeddings.items()}
            count = len(embeddings[TOWER])
            for name, values in embeddings.items():
                own[name][done : done + count] = values
            done += count
            advance(count)
    parts = processes.gather([own] if own else [])
    return {name: torch.cat([part[name] for part in parts]).to(device) for name in parts[0]}


class Evaluation:
    """The scores of some photos among some candidates. Each result is computed on demand."""

    def __init__(
        self, grid: PairGrid, samples: Sequence[Sample], embeddings: Embeddings, candidates: Ids
    ) -> None:
        self.vocabulary, self.samples, self.embeddings = grid.vocabulary, samples, embeddings
        self.scorer = Scorer(grid, candidates)
        most = max(len(sample.pairs) for sample in samples)
        # (photos, most): a photo with fewer pairs repeats them.
        truth = np.stack([np.resize(self.vocabulary.ids(s.pairs), most) for s in samples])
        # A true pair that a filter dropped has a column after the candidates, and can never win.
        self.columns = np.concatenate([candidates, np.setdiff1d(truth, candidates)])
        order = self.columns.argsort()
        self.labels = order[self.columns.searchsorted(truth, sorter=order)]
        self.pairs = np.stack(self.vocabulary.indices(self.columns), axis=1)
        self.seen = self.vocabulary.seen_mask[self.columns]

    @property
    def candidate_count(self) -> int:
        return len(self.scorer.ids)

    def blocks(self, *, calibrated: bool = False) -> Iterator[NDArray[np.float32]]:
        with progress.stage("ranking pairs", len(self.samples), "photo") as advance:
            for block in self.scorer.blocks(self.embeddings, calibrated=calibrated):
                yield block.cpu().numpy()
                advance(len(block))

    @cached_property
    def finalists(self) -> Finalists:
        return find_finalists(self.blocks(), self.seen[: self.candidate_count])

    @cached_property
    def metrics(self) -> Metrics:
        return evaluate_finalists(self.finalists, self.labels, self.pairs, self.seen)

    @cached_property
    def answers(self) -> list[tuple[Pair, float]]:
        """Each photo's best pair and its probability, as `predict` gives them."""
        answers: list[tuple[Pair, float]] = []
        for block in self.scorer.blocks(self.embeddings, calibrated=True):
            probability, column = block.softmax(-1).max(-1)
            pairs = self.vocabulary.pairs(self.columns[column.cpu().numpy()])
            answers += zip(pairs, probability.tolist(), strict=True)
        return answers

    @property
    def calibration_error(self) -> float:
        correct = [pair in s.pairs for (pair, _), s in zip(self.answers, self.samples, strict=True)]
        return calibration_error([probability for _, probability in self.answers], correct)

    def result(self) -> Result:
        """The figures, with each photo's answer among these candidates."""
        model, photos = self.scorer.grid.model, zip(self.samples, self.answers, strict=True)
        return Result(
            **vars(self.metrics),
            model=model.name,
            pairs=self.candidate_count,
            ece=self.calibration_error,
            answers=[Answer(photo.pairs, *best, path=photo.path) for photo, best in photos],
            vocabulary=self.vocabulary,
            embeddings={
                branch: self.embeddings[branch].cpu().numpy() for branch in model.method.branches
            },
        )

    def choose_thresholds(self, kind: FilterKind) -> FilterRecord:
        filter = make_filter(kind, self.scorer.grid.model, self.vocabulary)
        return choose_thresholds(filter, self.blocks(), self.columns, self.labels, self.pairs)


def check_request(world: World, filter: FilterKind, low: float | None, high: float | None) -> None:
    """Refuse a world, a filter and thresholds that make no sense together."""
    if world not in get_args(World):
        raise UserError(f"There is no world '{world}': use closed or open.")
    check_filter(filter, low, high)
    if world == "closed" and filter not in WITHOUT_THRESHOLDS:
        raise UserError(
            "Every pair of the closed world is feasible, so there is nothing to filter.",
            hint="Add --world open.",
        )


@dataclass
class Evaluator:
    """One model on one split. The photos are encoded once, for any number of worlds and filters."""

    model: Model
    dataset: Dataset
    split: Split = "test"
    activations: Activations | None = None
    with_frozen: bool = False
    """Compute the frozen tower's embeddings even if scoring needs none, as `zero_shot` does."""

    def __post_init__(self) -> None:
        self.samples = self.dataset.photos(self.split)
        if not self.samples:
            raise UserError(
                f"'{self.dataset.name}' has no {self.split} photos: choose another split.",
                hint="--split all scores every photo.",
            )
        self.grid = PairGrid(self.model, self._vocabulary())

    def _vocabulary(self) -> Vocabulary:
        """The dataset's words and seen pairs. One with no training split borrows the model's."""
        words, own = self.dataset.vocabulary, self.model.method.vocabulary
        if words.seen:
            return words
        return Vocabulary.of(
            own.attributes + words.attributes, own.objects + words.objects, own.seen
        )

    def cautions(self) -> Iterator[str]:
        """What a reader of the figures should know about this model and these photos."""
        name, own = self.model.name, self.model.method.vocabulary
        if leaked := (self.dataset.pairs(self.split) - self.grid.vocabulary.seen) & own.seen:
            yield f"{name} was trained on {len(leaked)} of these unseen pairs, which flatters it."
        if self.grid.has_new_words:
            yield f"{name} never trained on some of these words, and scores them as zero-shot does."

    @cached_property
    def embeddings(self) -> Embeddings:
        activations = self.activations
        if activations is None:
            method, paths = self.model.method, [sample.path for sample in self.samples]
            frozen = [POOLED] if self.with_frozen or self.grid.needs_frozen else []
            activations = Activations.for_scoring(
                method.backbone,
                paths,
                {*method.reads, *frozen},
                # Zero-shot is the figure that others check a pipeline by, so it is not rounded.
                precision=method.settings.precision if self.model.trained else "fp32",
                cached=method.settings.cache,
            )
            activations.fill([View(index) for index in range(len(paths))], f"{self.split} photos")
        return embed_photos(self.model, activations)

    def with_calibration(self, **changes: Any) -> "Evaluator":
        """The same photos, scored by a copy of the model with these changes to its calibration."""
        return self.with_model(self.model.with_calibration(**changes))

    def zero_shot(self, name: str = ZERO_SHOT) -> "Evaluator":
        """The same photos and pair ids, scored by the untrained backbone."""
        untrained, frozen = Model.zero_shot(self.model.backbone), self.embeddings[FROZEN]
        embeddings = dict.fromkeys([*untrained.method.branches, TOWER, FROZEN], frozen)
        other = self.with_model(replace(untrained, name=name, method=self.model.frozen))
        other.embeddings = embeddings
        return other

    def with_model(self, model: Model) -> "Evaluator":
        """The same photos, scored by a model that gives them the same embeddings."""
        other = copy(self)
        other.model, other.embeddings = model, self.embeddings
        other.grid = PairGrid(model, self.grid.vocabulary)
        return other

    def closed_world(self) -> Ids:
        vocabulary = self.grid.vocabulary
        return np.sort(vocabulary.ids(vocabulary.seen | self.dataset.pairs(self.split)))

    def among(self, candidates: Ids) -> Evaluation:
        return Evaluation(self.grid, self.samples, self.embeddings, candidates)

    def run(
        self,
        world: World = "closed",
        filter: FilterKind = "none",
        low: float | None = None,
        high: float | None = None,
    ) -> Evaluation:
        """A threshold that is not given is the model's own, or else is chosen on validation now."""
        check_request(world, filter, low, high)
        vocabulary = self.grid.vocabulary
        if filter == "known":
            return self.among(np.flatnonzero(known_pairs(self.model, vocabulary)))
        if filter == "none":
            return self.among(
                np.arange(len(vocabulary)) if world == "open" else self.closed_world()
            )
        values = make_filter(filter, self.model, vocabulary)
        stored = self.model.record.filters.get(filter)
        if stored is None and low is None and high is None:
            stored = (
                Evaluator(self.model, self.dataset, "val").run("open").choose_thresholds(filter)
            )
        return self.among(np.flatnonzero(values.keep(*resolve_thresholds(stored, low, high))))
