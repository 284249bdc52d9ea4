"""Measuring a model on a dataset's split, streaming over photos so that memory stays flat."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.calibration.filter_thresholds import choose_thresholds
from czsl_core.classifier import Classifier
from czsl_core.data.dataset import Dataset, Sample, Split
from czsl_core.errors import UserError
from czsl_core.evaluation.scored import Evaluation
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import World
from czsl_core.models.answers import Answer
from czsl_core.models.model import (
    FROZEN,
    TOWER,
    Embeddings,
    Model,
    WithPatches,
    collect_embeddings,
    select_photos,
)
from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import autocast
from czsl_core.scoring.candidates import FilterChoice, Request, Resolver
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.filters import make_filter
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.tasks import task_of
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary


def cached_activations(
    model: Model,
    photos: Sequence[Sample],
    name: str,
    *,
    with_frozen: bool = False,
    only_frozen: bool = False,
) -> Activations:
    """What the model reads of these photos, or just their embeddings, with the cache filled."""
    method, paths = model.method, [photo.path for photo in photos]
    reads = {POOLED} if only_frozen else {*model.reads, *([POOLED] if with_frozen else [])}
    # A method that learns from the tokens of only a sample never caches more of them.
    is_too_large = reads != {POOLED} and 0 < method.token_photos < len(paths)
    activations = Activations.for_scoring(
        method.backbone,
        paths,
        reads,
        # Zero-shot is the reference that others check a pipeline against, so it is not rounded.
        precision=method.settings.precision if model.trained else "fp32",
        cached=method.settings.cache and not is_too_large,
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
    whole = {name: torch.cat([part[name] for part in parts]).to(device) for name in parts[0]}
    return WithPatches(whole, activations.read)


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
    with_frozen: bool = True
    """Compute the frozen tower's embeddings even if the grid needs none, for `zero_shot`."""

    def __post_init__(self) -> None:
        self.samples = self.dataset.photos(self.split)
        if not self.samples:
            raise UserError(
                f"'{self.dataset.name}' has no {self.split} photos: choose another split.",
                hint="--split all scores every photo.",
            )
        self.task, self.grid = task_of(self.model), PairGrid(self.model, self._vocabulary())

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
            yield (
                f"{name} was trained on {len(leaked)} of these unseen pairs, which inflates its "
                "results."
            )
        if self.model.record.adaptation:
            yield (
                f"{name} is an adapted model. If it was adapted to these photos, its results are "
                "transductive."
            )
        if self.grid.has_new_words:
            yield f"{name} never trained on some of these words, and scores them as zero-shot does."

    @cached_property
    def embeddings(self) -> Embeddings:
        with_frozen, name = self.with_frozen or self.grid.needs_frozen, f"{self.split} photos"
        activations = cached_activations(self.model, self.samples, name, with_frozen=with_frozen)
        return embed_photos(self.model, activations)

    @property
    def shows_unseen_pair(self) -> NDArray[np.bool_]:
        """For each photo, whether the model was trained on none of its pairs."""
        seen = self.model.method.vocabulary.seen
        pairs = (photo.pairs for photo in self.samples)
        return np.array([bool(own) and seen.isdisjoint(own) for own in pairs], dtype=bool)

    def in_own_vocabulary(self) -> "Evaluator":
        """The same photos among the model's words, which must hold their labels."""
        other = copy(self)
        other.grid = PairGrid(self.model, self.model.method.vocabulary)
        return other

    def only(self, rows: Sequence[int]) -> "Evaluator":
        """Some of the photos, among the same pairs."""
        other = copy(self)
        other.samples = [self.samples[row] for row in rows]
        other.embeddings = select_photos(self.embeddings, list(rows))
        return other

    def zero_shot(self, name: str = ZERO_SHOT) -> "Evaluator":
        """The same photos and pair ids, scored by the untrained backbone."""
        other, frozen = self.with_model(self.model.untrained(name)), self.embeddings[FROZEN]
        other.embeddings = dict.fromkeys([*other.model.method.branches, TOWER, FROZEN], frozen)
        return other

    def with_model(self, model: Model) -> "Evaluator":
        """The same photos, scored by a model that gives them the same embeddings."""
        other = copy(self)
        other.model, other.task, other.embeddings = model, task_of(model), self.embeddings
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
        pairs = EmbeddedPairs(self.grid, candidates)
        raw, calibrated = (
            partial(self._blocks, make, pairs)
            for make in (self.task.standard_scorer, self.task.scorer)
        )
        return Evaluation(self.grid.vocabulary, self.samples, candidates, raw, calibrated)

    def _blocks(
        self, make_scorer: Callable[[EmbeddedPairs], Scorer], pairs: EmbeddedPairs
    ) -> Iterator[NDArray[np.float32]]:
        scorer = make_scorer(pairs)
        with progress.stage("ranking pairs", len(self.samples), "photo") as advance:
            for embeddings in scorer.in_blocks(self.embeddings):
                yield scorer.score(embeddings).logits.cpu().numpy()
                advance(len(embeddings[TOWER]))

    @property
    def can_predict_labels(self) -> bool:
        """Whether the model has the data's words. If not, it predicts among a world's pairs."""
        return self.dataset.is_catalogue or (self.model.trained and not self.grid.has_new_words)

    def predictions(self, **options: Any) -> Iterator[Prediction]:
        """What `predict` gives for each photo with these options, without the score's terms."""
        return (ranking.top(1) for ranking in self._rankings(Request(**options)))

    def answers(self, with_zero_shot: bool = True, **options: Any) -> list[Answer]:
        """The model's predictions and, if it is trained, zero-shot's among the same candidates."""
        request = Request(vocabulary=self.task.vocabulary_for(self.dataset), **options)
        judge = self.task.field_judge(self.model, self.dataset)
        has_fields = self.task.is_judged_by_field(self.dataset)
        rows = self.samples, self._rankings(request), self.shows_unseen_pair.tolist()
        answers = []
        for photo, ranking, is_unseen in zip(*rows, strict=True):
            prediction = ranking.top(1)
            answers.append(
                Answer(
                    photo.labels,
                    ranking.best_pair,
                    prediction.pairs[0].score,
                    sure=prediction.sure,
                    familiar=bool(ranking.checks.is_in_distribution),
                    path=photo.path,
                    of_new_pair=is_unseen,
                    fields=judge.fields_of(prediction) if has_fields else None,
                )
            )
        if not (with_zero_shot and self.model.trained):
            return answers
        among = Request(among=Resolver(self.model).choose(request))
        return [
            # With fields, zero-shot predicts the same field as the model's own top-1 pair.
            replace(answer, zero_shot=ranking.best_pair_in(judge.field_of(answer)))
            for answer, ranking in zip(answers, self.zero_shot()._rankings(among), strict=True)
        ]

    def _rankings(self, request: Request) -> Iterator[Ranking]:
        with progress.stage("predicting", len(self.samples), "photo") as advance:
            for ranking in Classifier(self.model).rankings(self.embeddings, request):
                yield ranking
                advance(1)

    def choose_thresholds(self, kind: FilterKind) -> FilterRecord:
        scored = self.among(self.affordable_world())
        filter = make_filter(kind, self.model, self.grid.vocabulary)
        return choose_thresholds(filter, scored.raw(), scored.columns, scored.labels, scored.pairs)

    def resolve(self, choice: FilterChoice) -> FilterChoice:
        """The filter with the model's thresholds or, if it has none, with thresholds that are
        chosen on validation now.
        """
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
