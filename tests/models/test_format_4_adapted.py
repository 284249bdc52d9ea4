"""An adapted checkpoint of format 4 must keep its answers. Fix the code, not the fixture."""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDER = FIXTURES / "format-4/adapted"


@pytest.mark.parametrize("case", json.loads((FOLDER / "answers.json").read_text()))
def test_it_gives_the_answers_that_it_gave(case):
    photo = FIXTURES / "format-2/photos" / case["photo"]
    answer = czsl_core.load(FOLDER).predict(photo, 4, **case["request"])
    scores = {pair.name: pair.score for pair in answer.pairs}
    assert scores == pytest.approx(case["pairs"], rel=0.02, abs=1e-6)
    assert (answer.sure, answer.candidates) == (case["sure"], case["candidates"])
