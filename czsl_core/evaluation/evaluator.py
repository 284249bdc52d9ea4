"""Measuring a model on a dataset's split, streaming over photos so that memory stays flat."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.data.dataset import Dataset, Sample, Split
from czsl_core.errors import UserError
from czsl_core.evaluation.scored import Evaluation
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model, collect_embeddings
from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import autocast
from czsl_core.scoring.candidates import FilterChoice, Resolver
from czsl_core.scoring.filters import make_filter
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.scoring.thresholds import choose_thresholds
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary

World = Literal["closed", "open"]


def cached_activations(
    model: Model, photos: Sequence[Sample], name: str, *, with_frozen: bool = False
) -> Activations:
    """What the model reads of these photos, with the cache filled."""
    method, paths = model.method, [photo.path for photo in photos]
    activations = Activations.for_scoring(
        method.backbone,
        paths,
        {*method.reads, POOLED} if with_frozen else method.reads,
        # Zero-shot is the figure that others check a pipeline by, so it is not rounded.
        precision=method.settings.precision if model.trained else "fp32",
        cached=method.settings.cache,
    )
    activations.fill([View(index) for index in range(len(paths))], name)
    return activations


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


def check_world(world: World, choice: FilterChoice) -> None:
    if world not in get_args(World):
        raise UserError(f"There is no world '{world}': use closed or open.")
    if world == "closed" and (choice.has_thresholds or choice.needs_thresholds):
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
        with_frozen, name = self.with_frozen or self.grid.needs_frozen, f"{self.split} photos"
        activations = cached_activations(self.model, self.samples, name, with_frozen=with_frozen)
        return embed_photos(self.model, activations)

    @property
    def shows_new_pair(self) -> NDArray[np.bool_]:
        """For each photo, whether the model was trained on none of its pairs."""
        seen = self.model.method.vocabulary.seen
        return np.array([seen.isdisjoint(photo.pairs) for photo in self.samples], dtype=bool)

    def in_own_words(self) -> "Evaluator":
        """The same photos among the model's words, which must hold their labels."""
        other = copy(self)
        other.grid = PairGrid(self.model, self.model.method.vocabulary)
        return other

    def only(self, rows: Sequence[int]) -> "Evaluator":
        """Some of the photos, among the same pairs."""
        other = copy(self)
        other.samples = [self.samples[row] for row in rows]
        other.embeddings = {name: values[list(rows)] for name, values in self.embeddings.items()}
        return other

    def zero_shot(self, name: str = ZERO_SHOT) -> "Evaluator":
        """The same photos and pair ids, scored by the untrained backbone."""
        other, frozen = self.with_model(self.model.untrained(name)), self.embeddings[FROZEN]
        other.embeddings = dict.fromkeys([*other.model.method.branches, TOWER, FROZEN], frozen)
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

    def affordable_world(self) -> Ids:
        """Every pair or, where embedding them all would keep a CPU for hours, a seeded sample."""
        everything, closed = np.arange(len(self.grid.vocabulary)), self.closed_world()
        others = np.setdiff1d(everything, closed)
        is_cheap = self.grid.needs_no_text_tower or self.model.backbone.device.type == "cuda"
        if is_cheap or len(others) <= MAX_SAVED_PAIRS:
            return everything
        sample = np.random.default_rng(0).choice(others, MAX_SAVED_PAIRS, replace=False)
        return np.union1d(closed, sample)

    def among(self, candidates: Ids) -> Evaluation:
        scorer = Scorer(self.grid, candidates)
        raw, calibrated = (
            partial(self._blocks, scorer, f) for f in (scorer.raw, scorer.calibrated)
        )
        return Evaluation(self.grid.vocabulary, self.samples, candidates, raw, calibrated)

    def _blocks(
        self, scorer: Scorer, score: Callable[[Embeddings], torch.Tensor]
    ) -> Iterator[NDArray[np.float32]]:
        with progress.stage("ranking pairs", len(self.samples), "photo") as advance:
            for embeddings in scorer.in_blocks(self.embeddings):
                yield score(embeddings).cpu().numpy()
                advance(len(embeddings[TOWER]))

    def choose_thresholds(self, kind: FilterKind) -> FilterRecord:
        scored = self.among(self.affordable_world())
        filter = make_filter(kind, self.model, self.grid.vocabulary)
        return choose_thresholds(filter, scored.raw(), scored.columns, scored.labels, scored.pairs)

    def resolve(self, choice: FilterChoice) -> FilterChoice:
        """With the model's thresholds or, if it has none, some that validation chooses now."""
        choice = Resolver(self.model).resolve(choice, on_own_words=True)
        if not (choice.needs_thresholds and self.dataset.split("val")):
            return choice
        chosen = Evaluator(self.model, self.dataset, "val").choose_thresholds(choice.kind).chosen  # type: ignore[arg-type]
        return replace(choice, low=-np.inf if chosen.low is None else chosen.low, high=chosen.high)

    def run(
        self,
        world: World = "closed",
        filter: FilterKind | Literal["auto"] = "none",
        low: float | None = None,
        high: float | None = None,
    ) -> Evaluation:
        choice = FilterChoice(filter, low, high)
        check_world(world, choice)
        if world == "closed" and filter != "known":
            return self.among(self.closed_world())
        kept = Resolver(self.model).kept(self.grid.vocabulary, self.resolve(choice))
        return self.among(np.flatnonzero(kept))
