"""`predict`'s own answers for the photos of an evaluation, from their embeddings."""

from collections.abc import Iterator
from typing import Any

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.answers import Answer
from czsl_core.prediction import Prediction
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.scoring.candidates import Request, Resolver
from czsl_core.scoring.confidence import UNFAMILIAR
from czsl_core.vocabulary import Pair


def predict_each(evaluator: Evaluator, **options: Any) -> Iterator[Prediction]:
    """The options are those of `Predictor.predict`."""
    predictor = Predictor(evaluator.model)
    with progress.stage("naming photos", len(evaluator.samples), "photo") as advance:
        for row in range(len(evaluator.samples)):
            photo = {name: values[row : row + 1] for name, values in evaluator.embeddings.items()}
            yield predictor.predict(photo, 1, **options)
            advance(1)


def answer_each(evaluator: Evaluator, **options: Any) -> list[Answer]:
    """A trained model's answers, beside zero-shot's among the same candidates."""
    candidates = Resolver(evaluator.model).choose(Request(**options))
    untrained = [_best(said) for said in predict_each(evaluator.zero_shot(), among=candidates)]
    has_fields = evaluator.model.record.is_catalogue or evaluator.dataset.is_catalogue
    rows = zip(
        evaluator.samples,
        predict_each(evaluator, **options),
        untrained,
        evaluator.shows_new_pair.tolist(),
        strict=True,
    )
    return [
        Answer(
            photo.pairs,
            _best(said),
            said.pairs[0].score,
            sure=said.sure,
            familiar=said.doubt != UNFAMILIAR,
            zero_shot=zero_shot,
            path=photo.path,
            of_new_pair=is_new,
            fields=said.fields if has_fields else None,
        )
        for photo, said, zero_shot, is_new in rows
    ]


def can_ask_predict(evaluator: Evaluator) -> bool:
    """Otherwise the model lacks the data's words, and its answers are the best of a world's."""
    lacks_words = evaluator.grid.has_new_words and not evaluator.dataset.is_catalogue
    return evaluator.model.trained and not lacks_words


def _best(prediction: Prediction) -> Pair:
    return prediction.pairs[0].attribute, prediction.pairs[0].object
