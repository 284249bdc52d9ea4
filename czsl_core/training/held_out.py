"""What held-out photos say of a model: its answers for them, and when it should not be sure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from czsl_core.data.images import content_hash
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.predictions import answer_each, predict_each
from czsl_core.models.answers import Answer, Tally
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind, Thresholds
from czsl_core.scoring.confidence import has_several_right_answers
from czsl_core.scoring.pair_grid import PairGrid

# The share of held-out photos that are called unlike the training photos. A model of the broad
# vocabulary answers for much that it had no photo of, so it refuses only the strangest.
_TOO_FAR, _TOO_FAR_FOR_BROAD_WORDS = 0.06, 0.01
# An answer is doubted when its chance is below this share of the model's accuracy, but no more
# than _MOST_DOUBTED of the answers are.
_USUAL_CHANCE, _MOST_DOUBTED = 2 / 3, 0.2


def with_validation_answers(evaluator: Evaluator) -> Model:
    """The model with its thresholds for being sure, and its answers for these validation photos."""
    model = evaluator.model
    if not PairGrid(model, model.method.vocabulary).needs_no_text_tower:
        return model  # Every photo's shortlist would have to pass through the text tower.
    evaluator = evaluator.with_calibration(max_distance=fit_max_distance([evaluator]))
    evaluator = evaluator.with_calibration(thresholds=fit_thresholds([evaluator]))
    answers = answers_by_digest([evaluator])
    record = replace(evaluator.model.record, held_out=Tally.of([*answers.values()]))
    return replace(model, record=record, photos=replace(model.photos, answers={"none": answers}))


def fit_max_distance(folds: Sequence[Evaluator]) -> float | None:
    """How far from the nearest trained pair a photo may lie, and still be like the others."""
    if folds[0].model.statistics is None:
        return None
    distances = np.concatenate([f.model.distance(f.embeddings).cpu().numpy() for f in folds])
    is_broad = folds[0].model.record.settings.vocabulary == "broad"
    share = _TOO_FAR_FOR_BROAD_WORDS if is_broad else _TOO_FAR
    # These positions leave that share of new photos outside, however few photos they come from.
    return float(np.quantile(distances, 1 - share, method="weibull"))


def fit_thresholds(folds: Sequence[Evaluator]) -> Thresholds:
    """The score below which an answer is not sure."""
    by_object = has_several_right_answers(folds[0].model.method.vocabulary)
    scores, right = [], []
    for fold in folds:
        for photo, said in zip(fold.samples, predict_each(fold), strict=True):
            pair, object_ = said.pairs[0], said.objects[0]
            scores.append(object_.score if by_object else pair.score)
            if by_object:
                right.append(any(object_.name == labelled for _, labelled in photo.pairs))
            else:
                right.append((pair.attribute, pair.object) in photo.pairs)
    least = round(float(min(_USUAL_CHANCE * np.mean(right), np.quantile(scores, _MOST_DOUBTED))), 3)
    return Thresholds(object=least) if by_object else Thresholds(pair=least)


def answers_by_digest(
    folds: Sequence[Evaluator], filter: FilterKind = "none", *, zero_shot: bool = True
) -> dict[str, Answer]:
    """Each photo's answer from the model that held it out, as a checkpoint keeps them."""
    answers = {
        content_hash(photo.path): replace(answer, score=round(answer.score, 4), path=None)
        for fold in folds
        for photo, answer in zip(
            fold.samples, answer_each(fold, filter, zero_shot=zero_shot), strict=True
        )
    }
    return dict(sorted(answers.items()))
