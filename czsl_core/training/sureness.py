"""Choosing, on held-out photos, when an answer is sure and when a field is filled."""

import math
from collections.abc import Sequence
from itertools import product
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.field_figures import by_field
from czsl_core.models.protocol import Protocol
from czsl_core.models.record import SureThresholds
from czsl_core.prediction import Prediction
from czsl_core.scoring.confidence import has_several_right_answers

# The share of held-out photos that are called unlike the training photos. A model of the broad
# vocabulary answers for much that it had no photo of, so it refuses only the strangest.
_TOO_FAR, _TOO_FAR_FOR_BROAD_WORDS = 0.06, 0.01
# An answer is doubted when its chance is below this share of the model's accuracy, but for that
# reason no more than _MOST_DOUBTED of the answers are.
_USUAL_CHANCE, _MOST_DOUBTED = 2 / 3, 0.2
_SURE_ACCURACY, _THRESHOLD_STEP = 0.7, 0.025
_FILLED_ACCURACY, _NEVER = 0.9, 2.0


def fit_max_distances(folds: Sequence[Evaluator]) -> tuple[float | None, float | None]:
    """How far from the nearest trained pair a photo of such a pair may lie, and of a new one."""
    if any(fold.model.statistics is None for fold in folds):
        return None, None
    distances = np.concatenate([f.model.distance(f.embeddings).cpu().numpy() for f in folds])
    is_new = np.concatenate([fold.shows_new_pair for fold in folds])

    def limit(own: NDArray, share: float = _TOO_FAR) -> float:
        # These positions leave that share of later photos outside, however few they come from.
        return float(np.quantile(own, 1 - share, method="weibull"))

    if folds[0].model.record.protocol is Protocol.GENERAL:
        return limit(distances, _TOO_FAR_FOR_BROAD_WORDS), None
    if is_new.all() or not is_new.any():
        return limit(distances), None
    return limit(distances[~is_new]), limit(distances[is_new])


def fit_sure_thresholds(
    folds: Sequence[Evaluator], answers: Sequence[Prediction]
) -> SureThresholds:
    """The scores below which an answer is not sure."""
    labels = [photo.pairs for fold in folds for photo in fold.samples]
    if has_several_right_answers(folds[0].model.method.vocabulary):
        objects = [said.objects[0] for said in answers]
        right = [
            any(best.name == o for _, o in own) for best, own in zip(objects, labels, strict=True)
        ]
        return SureThresholds(
            object=_usual_threshold(np.array([best.score for best in objects]), np.array(right))
        )
    pairs = [said.pairs[0] for said in answers]
    right = [(p.attribute, p.object) in own for p, own in zip(pairs, labels, strict=True)]
    return pair_thresholds(
        np.array([pair.score for pair in pairs]),
        np.array(right),
        names_seen_pair=np.array([pair.seen for pair in pairs]),
        shows_new_pair=np.concatenate([fold.shows_new_pair for fold in folds]),
    )


def fit_fields(folds: Sequence[Evaluator], answers: Sequence[Prediction]) -> dict[str, float]:
    """For each field, the score from which it is filled."""
    judge, photos = folds[0].model.record.field_judge, (p for fold in folds for p in fold.samples)
    judged = (judge.judge(p.pairs, said.fields) for p, said in zip(photos, answers, strict=True))
    return {
        name: fill_threshold(
            np.array([each.said.score for each in own]), np.array([each.is_right for each in own])
        )
        for name, own in by_field(judged).items()
    }


def fill_threshold(scores: NDArray, right: NDArray) -> float:
    """The lowest score above which the answers beat `_FILLED_ACCURACY`, with 95% confidence.

    It is at least that accuracy, since an average that rests on easy photos fails on harder ones.
    """
    order = np.argsort(-scores, kind="stable")
    scores, filled = scores[order], np.arange(1, len(scores) + 1)
    error = 1.645 * np.sqrt(filled * _FILLED_ACCURACY * (1 - _FILLED_ACCURACY))
    is_enough = right[order].cumsum() >= _FILLED_ACCURACY * filled + error
    is_enough &= np.diff(scores, append=-1) < 0  # Equal scores are filled together.
    return max(float(scores[is_enough][-1]), _FILLED_ACCURACY) if is_enough.any() else _NEVER


def pair_thresholds(
    scores: NDArray, right: NDArray, *, names_seen_pair: NDArray, shows_new_pair: NDArray
) -> SureThresholds:
    """Those that leave the most answers sure, while the sure ones hold on both kinds of photo.

    A wrong answer for a new pair is often a trained one with a high score, so the two kinds of
    answer each have a threshold.
    """
    usual = _usual_threshold(scores, right)
    if not shows_new_pair.any():
        return SureThresholds(usual)
    options, steps = [(0, 1.0, 1.0)], np.arange(usual, 1, _THRESHOLD_STEP).round(3).tolist()
    for seen, unseen in product([*steps, 1.0], repeat=2):
        sure = scores >= np.where(names_seen_pair, seen, unseen)
        kinds = sure & shows_new_pair, sure & ~shows_new_pair
        if all(right[kind].sum() >= _SURE_ACCURACY * kind.sum() for kind in kinds):
            options.append((int(sure.sum()), seen, unseen))
    _, seen, unseen = max(options, key=itemgetter(0))
    return SureThresholds(seen, new_pair=unseen)


def _usual_threshold(scores: NDArray, right: NDArray) -> float:
    least = min(_USUAL_CHANCE * np.mean(right), np.quantile(scores, _MOST_DOUBTED))
    return math.floor(1_000 * least) / 1_000
