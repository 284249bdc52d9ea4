"""Fitting the confidence threshold above which each field of a catalogue is filled."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its submodules load on first use, which spares a prediction their import.
from numpy.typing import NDArray

from czsl_core.calibration.folds import Folds, with_inference_settings
from czsl_core.models.field_figures import Judged, by_field
from czsl_core.models.model import Model

PRECISION, NEVER = 0.9, 2.0
# Fewer predictions than this cannot demonstrate a precision of 90%.
_MIN_FILLED = 10
# A few cells with several values are more likely slips than a property of the field.
_MIN_SHARE_OF_SEVERAL = 0.03


def fit_field_thresholds(model: Model, folds: Folds) -> Model:
    """The thresholds of each field's best value, and of its further values."""
    judge = model.record.field_judge
    labels = by_field(judge.judge(photo.labels, {}) for fold in folds for photo in fold.samples)
    several = [
        name
        for name, own in labels.items()
        if np.mean([len(each.labels) > 1 for each in own]) >= _MIN_SHARE_OF_SEVERAL
        and name != judge.object_field
    ]
    model = model.with_calibration(other_value_thresholds=dict.fromkeys(several, NEVER))
    answers = [a for fold in with_inference_settings(model, folds) for a in fold.answers(False)]
    # An out-of-distribution photo is never filled, so it says nothing of the precision.
    judged = by_field(judge.judge(a.labels, a.fields) for a in answers if a.familiar)
    of_others = {name: _other_value_threshold(judged.get(name, [])) for name in several}
    of_best = {
        name: _best_value_threshold(judged.get(name, []), of_others.get(name, NEVER))
        for name in labels
    }
    return model.with_calibration(field_thresholds=of_best, other_value_thresholds=of_others)


def fill_threshold(scores: NDArray, right: NDArray) -> float:
    """The lowest threshold at which the predictions are expected to have the required precision.

    Counting the correct predictions would be noisy with a few hundred photos. So each one counts
    with its probability of being correct, from beta calibration: a logistic regression on log s and
    log(1 - s).
    """
    if len(scores) < _MIN_FILLED:
        return NEVER
    order = np.argsort(-scores, kind="stable")
    scores, filled = scores[order], np.arange(1, len(scores) + 1)
    is_enough = _chances(scores, right[order]).cumsum() >= PRECISION * filled
    is_enough &= filled >= _MIN_FILLED
    is_enough &= np.diff(scores, append=-1) < 0  # Equal scores are filled together.
    return float(scores[is_enough][-1]) if is_enough.any() else NEVER


def _chances(scores: NDArray, right: NDArray) -> NDArray:
    """Each prediction's probability of being correct, which rises with its score."""
    scores = scores.clip(1e-3, 1 - 1e-3)
    features = np.column_stack([np.log(scores), -np.log1p(-scores), np.ones_like(scores)])
    # As in Platt scaling, the targets stop short of 0 and 1, by less with more photos.
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / max((~right).sum() + 2, _MIN_FILLED))

    def log_loss(weights: NDArray) -> float:
        fitted = features @ weights
        return -float(
            targets @ scipy.special.log_expit(fitted)
            + (1 - targets) @ scipy.special.log_expit(-fitted)
        )

    bounds = [(0, None), (0, None), (None, None)]
    return scipy.special.expit(
        features @ scipy.optimize.minimize(log_loss, [1.0, 1.0, 0.0], bounds=bounds).x
    )


def _other_value_threshold(judged: Sequence[Judged]) -> float:
    others = [(other, each.labels) for each in judged for other in each.said.others]
    scores = np.array([other.score for other, _ in others])
    return fill_threshold(scores, np.array([other.value in labels for other, labels in others]))


def _best_value_threshold(judged: Sequence[Judged], other_threshold: float) -> float:
    """A filled cell is right only if all of its values are."""
    right = [
        each.is_right
        and all(o.value in each.labels for o in each.said.others if o.score >= other_threshold)
        for each in judged
    ]
    return fill_threshold(np.array([each.said.score for each in judged]), np.array(right))
