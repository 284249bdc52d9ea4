"""Checkpoints of format version 1 must keep loading, and keep their answers.

If this fails, users' models have changed their answers too. Mend the code, not the fixtures.
"""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.mark.parametrize("bundled_text", [True, False])
@pytest.mark.parametrize("method", ["csp", "baseline", "cams", "cds"])
def test_it_gives_the_answers_that_it_gave(method, bundled_text):
    predictor = czsl_core.load(FIXTURES / method)
    if not bundled_text:
        predictor.model.method.prompts.saved_text.clear()
    for case in json.loads((FIXTURES / "answers.json").read_text())[method]:
        answer = predictor.predict(FIXTURES / "photo.png", top_k=99, **case["options"])
        scores = {pair.name: pair.score for pair in answer.pairs}
        assert scores == pytest.approx(case["scores"], rel=0.02, abs=1e-6)
