"""Checkpoints of format version 2 must keep loading, and keep their answers.

If this fails, users' models have changed their answers too. Mend the code, not the fixtures.
"""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_2 = FIXTURES / "format-2"
KINDS = json.loads((FORMAT_2 / "kinds.json").read_text())


def test_it_gives_the_answers_that_it_gave():
    predictor = czsl_core.load(FORMAT_2 / "cams")
    answer = predictor.predict(FIXTURES / "format-1" / "photo.png", top_k=99, vocabulary="model")
    expected = json.loads((FORMAT_2 / "answers.json").read_text())
    scores = {pair.name: pair.score for pair in answer.pairs}
    assert scores == pytest.approx(expected, rel=0.02, abs=1e-6)
    assert predictor.model.photos.trained_on and predictor.model.method.vocabulary.groups


@pytest.mark.parametrize("kind", KINDS["answers"])
def test_each_kind_of_model_keeps_its_scores_under_any_words(kind):
    predictor = czsl_core.load(FORMAT_2 / kind)
    for photo, answers in KINDS["answers"][kind].items():
        encoded = predictor.encode(FORMAT_2 / "photos" / photo)
        for request, expected in answers.items():
            answer = predictor.predict(encoded, 4, **KINDS["requests"][request])
            scores = {pair.name: pair.score for pair in answer.pairs}
            assert scores == pytest.approx(expected, rel=0.02, abs=1e-6), (photo, request)
