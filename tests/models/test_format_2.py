"""A checkpoint of format version 2 must keep loading, and keep its answers."""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_it_gives_the_answers_that_it_gave():
    predictor = czsl_core.load(FIXTURES / "format-2" / "cams")
    answer = predictor.predict(FIXTURES / "format-1" / "photo.png", top_k=99, vocabulary="model")
    expected = json.loads((FIXTURES / "format-2" / "answers.json").read_text())
    scores = {pair.name: pair.score for pair in answer.pairs}
    assert scores == pytest.approx(expected, rel=0.02, abs=1e-6)
    assert predictor.model.photos.trained_on and predictor.model.method.vocabulary.groups
