"""What every task does, with the behaviour that most of them share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from czsl_core.calibration.folds import Folds
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.dataset import SPLITS, Dataset
from czsl_core.methods.settings import Settings
from czsl_core.metrics import World
from czsl_core.models.answers import Answer, FirstAnswers
from czsl_core.models.field_figures import FieldJudge
from czsl_core.models.model import TOWER, Embeddings, Model
from czsl_core.models.photo_log import HeldOutPredictions
from czsl_core.models.record import BALANCED, Calibration, Record, TaskName
from czsl_core.older_formats.blends import blend_formula
from czsl_core.scoring import terms
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.fields import FieldReader
from czsl_core.scoring.focus import ObjectFocus
from czsl_core.scoring.out_of_distribution import (
    CompetingObjects,
    InDistribution,
    competing_objects,
    in_distribution,
)
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.prior import pair_prior
from czsl_core.scoring.scorer import Formula, Scorer
from czsl_core.tasks.folds import deal_folds
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

PRIVATE_PHOTOS_PER_MEAN = 3
"""The mean of fewer photos is nearly one photo's embedding, which a shared model must not hold."""


class Task(ABC):
    """A task holds no state. Its methods are grouped by the step that calls them."""

    name: ClassVar[TaskName]
    cannot_adapt: ClassVar[str] = ""
    """Why the task's models have no pair prior to estimate, if they have none."""
    keeps_best_epoch: ClassVar[bool] = True
    """Whether training keeps the best epoch on validation, and not simply the last."""
    worlds: ClassVar[tuple[World, ...]] = ("closed", "open")
    """The worlds in which training reports the standard metrics."""
    is_trained_beside_zero_shot: ClassVar[bool] = True
    """Whether training also measures zero-shot, for which it has to embed the pairs."""

    # Training

    def prepare(self, dataset: Dataset) -> Dataset:
        """The dataset as the task learns it."""
        return dataset

    def vocabulary(self, dataset: Dataset, settings: Settings) -> Vocabulary:
        """The model's words, whose pairs are its candidates."""
        words = dataset.vocabulary
        if settings.as_published:
            return words
        # A word with no training photo could only learn to lose, so it is left to the backbone.
        return Vocabulary.of(*dataset.words("train"), words.seen).with_groups(dataset.groups)

    @abstractmethod
    def auto_methods(self, dataset: Dataset, shared: dict) -> list[Settings]:
        """What `--method auto` tries on this dataset, each with the shared settings."""

    def adjust(self, settings: Settings, dataset: Dataset) -> Settings:
        """The settings that a model of this task is trained with."""
        return settings

    def initial_record(self, record: Record, dataset: Dataset) -> Record:
        """The record of a model that is about to be trained, with the task's own entries."""
        return replace(record, filter="known" if record.settings.new_pairs == 0 else "none")

    def min_photos_per_mean(self, settings: Settings) -> int:
        """A pair with fewer training photos is left out of the model's statistics."""
        return PRIVATE_PHOTOS_PER_MEAN if settings.as_published else 1

    def after_fit(self, model: Model, embeddings: Tensor) -> Model:
        """Add what the task learns beside the method, from the training photos' embeddings."""
        allowances, margin = CompetingObjects(model, model.record.objects).fit(embeddings)
        return model.with_calibration(object_allowances=allowances, min_object_margin=margin)

    def after_adding(self, model: Model, embeddings: Tensor) -> Model:
        """Update that for the embeddings of photos that were added to a trained model."""
        earlier = model.record.calibration.object_allowances
        added, _ = CompetingObjects(model, model.record.objects).fit(embeddings)
        return model.with_calibration(
            object_allowances={w: max(earlier.get(w, 0), added.get(w, 0)) for w in earlier | added}
        )

    def folds_of_added_photos(self, dataset: Dataset, seed: int) -> Iterator[Dataset]:
        return deal_folds(dataset, seed, withhold_pairs=False)

    def added_values(self, base: Model, grown: Model) -> dict[str, Any]:
        """The record's entries for the values that added photos bring, unless they bring pairs."""
        return {}

    # Validation and calibration

    @abstractmethod
    def folds(
        self, dataset: Dataset, settings: Settings, validation: "Evaluator | None"
    ) -> Iterator[Dataset]:
        """The cross-validation folds that are needed besides the validation split, if any."""

    @abstractmethod
    def calibrate(self, model: Model, folds: Folds) -> Model:
        """Fit the model's calibration on held-out photos, each step under the earlier ones."""

    def sort_answers(self, answers: Sequence[tuple[str, Answer]]) -> HeldOutPredictions:
        """Sort the folds' predictions, each with its photo's digest, into seen and unseen pairs.

        A photo may have one as a seen pair and one as an unseen pair.
        """
        return HeldOutPredictions(
            held_out={digest: answer for digest, answer in answers if not answer.of_new_pair},
            withheld={digest: answer for digest, answer in answers if answer.of_new_pair},
        )

    # Scoring

    def scorer(self, pairs: EmbeddedPairs, calibration: Calibration | None = None) -> Scorer:
        """Gives the logits of `predict`, by default under the model's own calibration."""
        calibration = calibration or pairs.model.record.calibration
        return self._scorer(pairs, calibration, self.log_prior(pairs.grid))

    def standard_scorer(self, pairs: EmbeddedPairs) -> Scorer:
        """Leaves out the temperature, the bias, the prior and the focus, as the papers do."""
        fitted = replace(pairs.model.record.calibration, focus_weight=0.0)
        neutral = replace(fitted, temperature=1.0, bias=0.0, new_pairs=BALANCED, headline_field="")
        return self._scorer(pairs, neutral, prior=None)

    def log_prior(self, grid: PairGrid) -> Tensor | None:
        """The log-prior of every pair. Attributes that a user chose have none."""
        is_built_in = grid.vocabulary.attributes == grid.model.broad_vocabulary.attributes
        return pair_prior(grid) if is_built_in else None

    def learned_terms(
        self, pairs: EmbeddedPairs, calibration: Calibration, prior: Tensor | None
    ) -> Iterator[terms.Term]:
        """The terms that follow the method's branches, on the pairs of the model's own words."""
        if calibration.unseen_offset:
            is_unseen = pairs.tensor(~pairs.grid.vocabulary.seen_mask[pairs.learned_ids])
            yield terms.Offset(terms.BALANCE, calibration.unseen_offset * is_unseen)

    def _scorer(
        self, pairs: EmbeddedPairs, calibration: Calibration, prior: Tensor | None
    ) -> Scorer:
        learned = [*self.learned_terms(pairs, calibration, prior)]
        zero_shot = pairs.learned_zero_shot.with_prior(prior)
        if (trained_words := pairs.grid.trained_words) is not None:
            masks = map(pairs.tensor, trained_words)
            weight = calibration.zero_shot_weight or 0.0
            learned.append(terms.UntrainedWords(zero_shot, *masks, zero_shot_weight=weight))
        focus_weight = calibration.focus_weight if pairs.model.has_focus else 0.0
        if focus_weight and pairs.are_all_learned:
            learned.append(ObjectFocus(zero_shot, focus_weight))
        if adaptation := pairs.model.record.adaptation:
            scale = pairs.model.record.calibration.temperature / calibration.temperature
            learned.append(terms.AdaptedPrior(pairs.grid, pairs.learned_ids, adaptation, scale))
        candidate_terms: list[terms.Term] = []
        if not pairs.are_all_learned:
            columns = None if pairs.tables is None else pairs.learned_columns
            of_candidates = pairs.zero_shot.with_prior(prior)
            candidate_terms.append(terms.NewWords(of_candidates, columns))
            if focus_weight:
                candidate_terms.append(ObjectFocus(of_candidates, focus_weight))
        candidate_terms += terms.terms_of_added_photos(pairs.grid, pairs.ids)
        formula = Formula(
            1 / calibration.temperature,
            calibration.branch_weights,
            tuple(learned),
            tuple(candidate_terms),
        )
        return Scorer(pairs, blend_formula(formula, zero_shot))

    def own_objects(self, model: Model) -> tuple[str, ...]:
        """The objects that the model is limited to. It is empty for a model of any photo."""
        return model.record.objects

    def shows_own_object(self, model: Model, embeddings: Embeddings) -> Tensor:
        """A mask (B,). It reads the model's own tower, so that no frozen block has to run too."""
        fitted, tower = model.record.calibration, embeddings[TOWER]
        if not (objects := self.own_objects(model)):
            return torch.ones_like(tower[:, 0], dtype=torch.bool)
        margin = competing_objects(model, objects).margin(tower, fitted.object_allowances)
        return margin >= fitted.min_object_margin

    def in_distribution(self, model: Model, embeddings: Embeddings) -> InDistribution:
        return in_distribution(model, embeddings, self.shows_own_object(model, embeddings))

    def field_reader(self, grid: PairGrid, *, is_own_vocabulary: bool) -> FieldReader:
        is_broad = grid.groups.groups == grid.model.broad_vocabulary.groups
        are_typed = grid.has_given_groups and not is_own_vocabulary
        return FieldReader(grid.groups, is_broad=is_broad, are_typed=are_typed)

    def field_names(self, model: Model) -> tuple[list[str], list[str]]:
        """The fields that a table of predictions can have, and those that it has by default."""
        groups = model.record.groups.values() if model.trained else broad_vocabulary().groups
        return sorted(set(groups)), []

    # Metrics

    def is_judged_by_field(self, dataset: Dataset) -> bool:
        return dataset.is_catalogue

    def field_judge(self, model: Model, dataset: Dataset) -> FieldJudge:
        return FieldJudge(dataset.groups, dataset.object_field)

    def vocabulary_for(self, dataset: Dataset) -> Vocabulary | str:
        """What the model is asked to choose among for a dataset: a catalogue's own fields."""
        if not dataset.is_catalogue:
            return "auto"
        return Vocabulary.of(*dataset.words(*SPLITS)).with_groups(dataset.groups)

    def accuracy(self, record: Record, answers: Sequence[Answer]) -> float:
        """The one figure by which `--method auto` compares models on held-out photos."""
        return FirstAnswers.of(answers).accuracy(record.calibration.new_pairs)
