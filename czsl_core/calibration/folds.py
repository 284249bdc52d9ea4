"""The folds of cross-validation, as they would predict under the final model's calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from czsl_core.models.model import Model

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

Folds = Sequence["Evaluator"]
"""Each fold has some held-out photos, and a model that was trained without them."""


def predicts_unseen_pairs(model: Model) -> bool:
    words = model.method.vocabulary
    return model.record.filter != "known" and len(words.seen) < len(words)


def with_calibration_of(model: Model, folds: Folds) -> Folds:
    """The folds under the model's calibration, apart from what each fitted on its own photos."""
    found = []
    for fold in folds:
        own = fold.model.record.calibration
        calibration = replace(
            model.record.calibration,
            object_allowances=own.object_allowances,
            min_object_margin=own.min_object_margin,
        )
        found.append(fold.with_model(fold.model.with_record(calibration=calibration)))
    return found


def with_inference_settings(model: Model, folds: Folds) -> Folds:
    """The calibrated folds, without the withheld pairs if the model only predicts seen pairs."""
    found = []
    for fold in with_calibration_of(model, folds):
        if fold.model.method is not model.method and not predicts_unseen_pairs(model):
            of_seen_pairs = np.flatnonzero(~fold.shows_unseen_pair).tolist()
            fold = fold.with_model(fold.model.with_record(filter="known")).only(of_seen_pairs)
        if fold.samples:
            found.append(fold)
    return found
