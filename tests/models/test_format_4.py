"""Checkpoints of format version 4 must keep their answers. Fix the code, not the fixtures."""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = json.loads((FIXTURES / "format-4/field-queries.json").read_text())


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_catalogue_model_gives_the_answers_that_it_gave(kind):
    model = czsl_core.load(FIXTURES / "format-4" / kind)
    for photo, expected in ANSWERS[kind].items():
        answer = model.predict(FIXTURES / "format-2/photos" / photo, 3)
        pairs = {pair.name: pair.score for pair in answer.pairs}
        assert pairs == pytest.approx(expected["pairs"], rel=0.02, abs=1e-6)
        scores = {name: said.score for name, said in answer.fields.items()}
        assert scores == pytest.approx(expected["scores"], rel=0.02)
        cells = {name: [said.guesses, said.filled] for name, said in answer.fields.items()}
        assert cells == expected["cells"]
