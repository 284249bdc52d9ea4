"""`predict`'s own answers for the photos of an evaluation, from their embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.answers import Answer
from czsl_core.models.model import FROZEN
from czsl_core.models.record import FilterKind
from czsl_core.prediction import Prediction
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.scoring.confidence import UNFAMILIAR
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair


def predict_each(evaluator: Evaluator, **options: Any) -> Iterator[Prediction]:
    """The options are those of `Predictor.rank`."""
    predictor = Predictor(evaluator.model)
    with progress.stage("naming photos", len(evaluator.samples), "photo") as advance:
        for row in range(len(evaluator.samples)):
            photo = {name: values[row : row + 1] for name, values in evaluator.embeddings.items()}
            yield predictor.predict(photo, 1, **options)
            advance(1)


def answer_each(
    evaluator: Evaluator,
    filter: FilterKind = "none",
    low: float | None = None,
    high: float | None = None,
    *,
    zero_shot: bool = True,
) -> list[Answer]:
    """A trained model's answers beside zero-shot's. With no filter given, it uses its own."""
    options: dict = {"filter": "auto" if filter == "none" else filter, "low": low, "high": high}
    own = evaluator.model.method.vocabulary
    kept = own.pairs(np.flatnonzero(Predictor(evaluator.model).kept("model", own, **options)))
    predictions = predict_each(evaluator, **options)
    untrained = zero_shot_pairs(evaluator, kept) if zero_shot else [None] * len(evaluator.samples)
    return [
        Answer(
            photo.pairs,
            (said.pairs[0].attribute, said.pairs[0].object),
            said.pairs[0].score,
            said.sure,
            said.doubt != UNFAMILIAR,
            other,
            photo.path,
        )
        for photo, said, other in zip(evaluator.samples, predictions, untrained, strict=True)
    ]


def zero_shot_pairs(evaluator: Evaluator, candidates: list[Pair]) -> list[Pair | None]:
    """Its choices among the candidates or, if embedding those would take long, the closed world."""
    if FROZEN not in evaluator.embeddings:
        return [None] * len(evaluator.samples)
    if evaluator.model.record.settings.vocabulary == "broad":
        best = (said.pairs[0] for said in predict_each(evaluator.zero_shot()))
        return [(pair.attribute, pair.object) for pair in best]
    words = evaluator.grid.vocabulary
    ids = words.ids(pair for pair in candidates if pair in words)
    if not len(ids) or len(candidates) > MAX_SAVED_PAIRS:
        ids = evaluator.closed_world()
    return [pair for pair, _ in evaluator.zero_shot().among(ids).answers]
