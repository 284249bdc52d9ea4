"""What is the value of each column of a catalogue?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from czsl_core.calibration.confidence import fit_confidence, fit_max_distances, loosen_object_margin
from czsl_core.calibration.fields import fit_field_thresholds
from czsl_core.calibration.folds import Folds
from czsl_core.calibration.probabilities import fit_branch_weights, fit_field_temperature
from czsl_core.data.dataset import Dataset
from czsl_core.methods import FIELD_QUERIES
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import ClosedFormSettings, FieldQueriesSettings, Settings
from czsl_core.models.answers import Answer
from czsl_core.models.field_figures import FieldJudge
from czsl_core.models.model import Embeddings, Model
from czsl_core.models.photo_log import HeldOutPredictions
from czsl_core.models.record import BALANCED, Calibration, Record
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.field_terms import AddedValues, Headline, UnseenCombinations
from czsl_core.scoring.fields import FieldReader
from czsl_core.scoring.out_of_distribution import InDistribution
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.terms import Term
from czsl_core.tasks.base import Task
from czsl_core.tasks.folds import deal_combinations
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

_ENOUGH_VALIDATION_PHOTOS = 300
# An out-of-distribution photo has no field filled, and each field also has its own confidence
# threshold.
_FALSE_REJECT_RATE = 0.01
# In cross-validation on clothes and on shoes, these logits gained 10 to 29 points on withheld
# combinations, and cost under 3 otherwise. A few hundred photos are too few to fit it each time.
_UNSEEN_BIAS = 2.0


class Fields(Task):
    name = "fields"
    cannot_adapt = (
        "it fills each field of a catalogue separately, and a pair prior needs a model that was "
        "trained on one column of attributes"
    )
    is_trained_beside_zero_shot = False

    def auto_methods(self, dataset: Dataset, shared: dict) -> list[Settings]:
        return [make_settings(FIELD_QUERIES, **shared)]

    def adjust(self, settings: Settings, dataset: Dataset) -> Settings:
        is_closed_form = isinstance(settings, ClosedFormSettings)
        return replace(settings, words="summed") if is_closed_form else settings

    def initial_record(self, record: Record, dataset: Dataset) -> Record:
        trained = [name for name in dataset.fields if name in record.groups.values()]
        bias = _UNSEEN_BIAS * record.calibration.temperature
        calibration = replace(record.calibration, headline_field=next(iter(trained), ""), bias=bias)
        record = super().initial_record(record, dataset)
        return replace(record, object_field=dataset.object_field, calibration=calibration)

    def folds_of_added_photos(self, dataset: Dataset, seed: int) -> Iterator[Dataset]:
        most = FieldQueriesSettings.query_photos
        return deal_combinations(dataset, seed, withheld_share=0, max_photos=most)

    def added_values(self, base: Model, grown: Model) -> dict[str, Any]:
        old, new, added = base.record, grown.record, dict(base.record.added_values or {})
        values = [(new.groups[word], word) for word in new.attributes[len(old.attributes) :]]
        values += [(new.object_field, word) for word in new.objects[len(old.objects) :]]
        for name, word in values:
            added[name] = (*added.get(name, ()), word)
        combinations = sorted(set(new.seen_pairs) - set(old.seen_pairs))
        return {
            "added_values": added,
            "added_combinations": (*old.added_combinations, *combinations),
        }

    def folds(
        self, dataset: Dataset, settings: Settings, validation: "Evaluator | None"
    ) -> Iterator[Dataset]:
        if validation is not None and len(validation.samples) >= _ENOUGH_VALIDATION_PHOTOS:
            return
        share = BALANCED if settings.new_pairs is None else settings.new_pairs
        words = self.vocabulary(dataset, settings)
        folds = deal_combinations(
            dataset,
            settings.seed,
            withheld_share=share if len(words.seen) < len(words) else 0,
            # So the held-out photos are those whose tokens field-queries has cached.
            max_photos=FieldQueriesSettings.query_photos,
        )
        yield from (fold for fold in folds if fold.pairs("train"))

    def calibrate(self, model: Model, folds: Folds) -> Model:
        model = fit_branch_weights(model, folds)
        model = fit_field_temperature(model, folds)
        model = fit_max_distances(model, folds, _FALSE_REJECT_RATE, unseen_apart=False)
        model = loosen_object_margin(model, folds, _FALSE_REJECT_RATE)
        model = fit_confidence(model, folds)
        return fit_field_thresholds(model, folds)

    def sort_answers(self, answers: Sequence[tuple[str, Answer]]) -> HeldOutPredictions:
        """Each photo is held out once, whether or not its combination is withheld."""
        return HeldOutPredictions(held_out=dict(answers))

    def learned_terms(
        self, pairs: EmbeddedPairs, calibration: Calibration, prior: Tensor | None
    ) -> Iterator[Term]:
        record, headline = pairs.model.record, calibration.headline_field
        if headline:
            yield UnseenCombinations(pairs, headline, calibration.unseen_offset)
        else:
            yield from super().learned_terms(pairs, calibration, prior)
        # The objects come last, since a new one takes its attributes from the earlier objects.
        for name in sorted(record.added_values or (), key=lambda n: n == record.object_field):
            yield AddedValues(pairs, name)
        if headline:
            yield Headline(pairs, headline)

    def in_distribution(self, model: Model, embeddings: Embeddings) -> InDistribution:
        """An out-of-distribution photo keeps the model's words too, so every field has a guess."""
        found = super().in_distribution(model, embeddings)
        if not model.record.calibration.headline_field:
            return found
        return found._replace(suits_own_vocabulary=torch.ones_like(found.suits_own_vocabulary))

    def field_reader(self, grid: PairGrid, *, is_own_vocabulary: bool) -> FieldReader:
        record = grid.model.record
        fitted = record.calibration
        return FieldReader(
            grid.groups,
            is_broad=grid.groups.groups == grid.model.broad_vocabulary.groups,
            object_field=record.object_field,
            thresholds=fitted.field_thresholds if is_own_vocabulary else None,
            other_value_thresholds=fitted.other_value_thresholds if is_own_vocabulary else None,
            are_typed=grid.has_given_groups and not is_own_vocabulary,
        )

    def field_names(self, model: Model) -> tuple[list[str], list[str]]:
        names = [*super().field_names(model)[0], model.record.object_field]
        return names, names

    def is_judged_by_field(self, dataset: Dataset) -> bool:
        return True

    def field_judge(self, model: Model, dataset: Dataset) -> FieldJudge:
        """A word that the model never had is in the field that the data gives it."""
        return FieldJudge({**dataset.groups} | model.record.groups, model.record.object_field)

    def vocabulary_for(self, dataset: Dataset) -> Vocabulary | str:
        return "auto"

    def accuracy(self, record: Record, answers: Sequence[Answer]) -> float:
        return mean(map(record.field_judge.credit, answers))
