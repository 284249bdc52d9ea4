"""Fitting the thresholds of a confident prediction."""

import math
from itertools import product
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from czsl_core.calibration.folds import Folds, with_inference_settings
from czsl_core.models.model import TOWER, Model
from czsl_core.models.record import BALANCED, ConfidenceThresholds
from czsl_core.scoring.confidence import has_several_right_answers
from czsl_core.scoring.out_of_distribution import competing_objects

_FALSE_REJECT_RATE = 0.06
"""The share of held-out photos that are wrongly rejected as out of distribution."""
# A prediction is not confident when its probability is below this share of the model's accuracy,
# but no more than _MAX_REJECTED of the predictions are rejected for that reason.
_SHARE_OF_ACCURACY, _MAX_REJECTED = 2 / 3, 0.2
_CONFIDENT_PRECISION, _THRESHOLD_STEP = 0.7, 0.025


def fit_max_distances(
    model: Model,
    folds: Folds,
    false_reject_rate: float = _FALSE_REJECT_RATE,
    *,
    unseen_apart: bool = True,
) -> Model:
    """How far from the nearest seen pair a photo may lie and still be in distribution.

    With `unseen_apart`, photos of unseen pairs get a threshold of their own.
    """
    folds = with_inference_settings(model, folds)
    if any(fold.model.statistics is None for fold in folds):
        return model
    distances = np.concatenate([f.model.distance(f.embeddings).cpu().numpy() for f in folds])
    is_unseen = np.concatenate([fold.shows_unseen_pair for fold in folds])

    def threshold(own: NDArray) -> float:
        # These positions leave that share of later photos outside, however few they come from.
        return float(np.quantile(own, 1 - false_reject_rate, method="weibull"))

    if not unseen_apart or is_unseen.all() or not is_unseen.any():
        return model.with_calibration(max_distance=threshold(distances))
    return model.with_calibration(
        max_distance=threshold(distances[~is_unseen]),
        max_new_pair_distance=threshold(distances[is_unseen]),
    )


def loosen_object_margin(model: Model, folds: Folds, false_reject_rate: float) -> Model:
    """Allow for held-out photos, since one of an unseen combination may suit another object."""
    margins = []
    for fold in folds:
        competing = competing_objects(fold.model, fold.model.record.objects)
        allowances = fold.model.record.calibration.object_allowances
        margins += competing.margin(fold.embeddings[TOWER], allowances).tolist()
    lowest = float(np.quantile(margins, false_reject_rate, method="weibull"))
    own = model.record.calibration.min_object_margin
    return model.with_calibration(min_object_margin=min(own, lowest))


def fit_confidence(model: Model, folds: Folds) -> Model:
    """The scores below which a prediction is not confident.

    They are fitted at the share of unseen pairs that the user expects, which is stored now too.
    """
    model = model.with_calibration(new_pairs=model.record.settings.new_pairs or BALANCED)
    folds = with_inference_settings(model, folds)
    with_object = [
        (photo.labels, prediction, is_unseen)
        for fold in folds
        for photo, prediction, is_unseen in zip(
            fold.samples, fold.predictions(), fold.shows_unseen_pair, strict=True
        )
        if any(object_ for _, object_ in photo.labels)
    ]
    if not with_object:
        return model
    labels, predictions, is_unseen = zip(*with_object, strict=True)
    if has_several_right_answers(model.method.vocabulary):
        objects = [prediction.objects[0] for prediction in predictions]
        right = [
            any(best.name == o for _, o in own) for best, own in zip(objects, labels, strict=True)
        ]
        threshold = _lowest_threshold(np.array([best.score for best in objects]), np.array(right))
        return model.with_calibration(thresholds=ConfidenceThresholds(object=threshold))
    pairs = [prediction.pairs[0] for prediction in predictions]
    right = [(p.attribute, p.object) in own for p, own in zip(pairs, labels, strict=True)]
    thresholds = pair_thresholds(
        np.array([pair.score for pair in pairs]),
        np.array(right),
        names_seen_pair=np.array([pair.seen for pair in pairs]),
        shows_unseen_pair=np.array(is_unseen),
    )
    return model.with_calibration(thresholds=thresholds)


def pair_thresholds(
    scores: NDArray, right: NDArray, *, names_seen_pair: NDArray, shows_unseen_pair: NDArray
) -> ConfidenceThresholds:
    """The thresholds with the most coverage at the required precision, on both kinds of photo.

    A photo of an unseen pair is often mistaken for a seen pair with a high score, so predictions of
    seen and of unseen pairs each have a threshold.
    """
    lowest = _lowest_threshold(scores, right)
    if not shows_unseen_pair.any():
        return ConfidenceThresholds(lowest)
    options, steps = [(0, 1.0, 1.0)], np.arange(lowest, 1, _THRESHOLD_STEP).round(3).tolist()
    for seen, unseen in product([*steps, 1.0], repeat=2):
        is_confident = scores >= np.where(names_seen_pair, seen, unseen)
        kinds = is_confident & shows_unseen_pair, is_confident & ~shows_unseen_pair
        if all(right[kind].sum() >= _CONFIDENT_PRECISION * kind.sum() for kind in kinds):
            options.append((int(is_confident.sum()), seen, unseen))
    _, seen, unseen = max(options, key=itemgetter(0))
    return ConfidenceThresholds(seen, new_pair=unseen)


def _lowest_threshold(scores: NDArray, right: NDArray) -> float:
    lowest = min(_SHARE_OF_ACCURACY * np.mean(right), np.quantile(scores, _MAX_REJECTED))
    return math.floor(1_000 * lowest) / 1_000
