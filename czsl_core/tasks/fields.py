"""What is the value of each column of a catalogue?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mean
from typing import TYPE_CHECKING

from czsl_core.calibration.confidence import fit_confidence, fit_field_thresholds, fit_max_distances
from czsl_core.calibration.folds import Folds
from czsl_core.calibration.probabilities import fit_branch_weights, fit_temperature
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.data.readers.cells import heading
from czsl_core.methods import FEW_SHOT, PROBE
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import ClosedFormSettings, Settings
from czsl_core.models.answers import Answer
from czsl_core.models.model import Model
from czsl_core.models.record import Record
from czsl_core.scoring.fields import FieldReader
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.tasks.base import Task
from czsl_core.tasks.folds import deal_folds

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

# few-shot counts every pair equally, where a field's values are far from equally common. So it is
# only tried on fewer photos than this.
_MANY_PHOTOS = 1_000
_PROBE_SETTINGS: dict = {"inverse_penalty": 10.0, "zero_shot_weight": 0.25}
_ENOUGH_VALIDATION_PHOTOS = 300


class Fields(Task):
    name = "fields"
    cannot_adapt = (
        "it fills each field of a catalogue separately, and a pair prior needs a model that was "
        "trained on one column of attributes"
    )

    def auto_methods(self, photos: Sequence[Sample], shared: dict) -> list[Settings]:
        probe = make_settings(PROBE, **shared, **_PROBE_SETTINGS)
        if len(photos) >= _MANY_PHOTOS:
            return [probe]
        return [make_settings(FEW_SHOT, **shared), probe]

    def adjust(self, settings: Settings, dataset: Dataset) -> Settings:
        is_closed_form = isinstance(settings, ClosedFormSettings)
        return replace(settings, words="summed") if is_closed_form else settings

    def initial_record(self, record: Record, dataset: Dataset) -> Record:
        return replace(super().initial_record(record, dataset), object_field=dataset.object_field)

    def folds(
        self, dataset: Dataset, seed: int, validation: "Evaluator | None"
    ) -> Iterator[Dataset]:
        if validation is None or len(validation.samples) < _ENOUGH_VALIDATION_PHOTOS:
            # A photo has a pair for each field, so withholding pairs would lose most photos.
            yield from deal_folds(dataset, seed, withhold_pairs=False)

    def calibrate(self, model: Model, folds: Folds) -> Model:
        model = fit_branch_weights(model, folds)
        model = fit_temperature(model, folds, within_groups=True)
        model = fit_max_distances(model, folds)
        model = fit_confidence(model, folds)
        return fit_field_thresholds(model, folds)

    def field_reader(self, grid: PairGrid, *, is_own_vocabulary: bool) -> FieldReader:
        record = grid.model.record
        return FieldReader(
            grid.groups,
            is_broad=grid.groups.groups == grid.model.broad_vocabulary.groups,
            object_field=record.object_field,
            thresholds=record.calibration.field_thresholds if is_own_vocabulary else None,
        )

    def field_names(self, model: Model) -> tuple[list[str], list[str]]:
        names, _ = super().field_names(model)
        if heading(model.record.object_field) != "object":  # That one has a column already.
            names.append(model.record.object_field)
        return names, names

    def is_judged_by_field(self, dataset: Dataset) -> bool:
        return True

    def accuracy(self, record: Record, answers: Sequence[Answer]) -> float:
        return mean(map(record.field_judge.credit, answers))
