"""Checkpoints of format version 3 must keep their answers. Mend the code, not the fixtures."""

import json
from pathlib import Path

import pytest

import czsl_core

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = json.loads((FIXTURES / "format-3/answers.json").read_text())
KINDS = json.loads((FIXTURES / "format-3/kinds.json").read_text())


@pytest.mark.parametrize("kind", ANSWERS)
def test_it_gives_the_answers_that_it_gave(kind):
    model, expected = czsl_core.load(FIXTURES / "format-3" / kind), ANSWERS[kind]
    answer = model.predict(FIXTURES / "format-2/photos/0-0.png", 4, vocabulary="model")
    scores = {pair.name: pair.score for pair in answer.pairs}
    assert scores == pytest.approx(expected["pairs"], rel=0.02, abs=1e-6)
    assert answer.sure == expected["sure"]
    assert {name: said.value for name, said in answer.fields.items()} == expected["fields"]


def test_its_held_out_answers_are_read_back():
    model = czsl_core.load(FIXTURES / "format-3/cams")
    result = czsl_core.evaluate(model, FIXTURES / "format-2/whole.csv")
    assert result.first_answers == model.model.record.first_answers


@pytest.mark.parametrize("kind", KINDS["answers"])
def test_each_kind_of_model_keeps_its_predictions_under_any_request(kind):
    model = czsl_core.load(FIXTURES / "format-3" / kind)
    for photo, answers in KINDS["answers"][kind].items():
        encoded = model.encode(FIXTURES / "format-2/photos" / photo)
        for request, expected in answers.items():
            answer = model.predict(encoded, 4, **KINDS["requests"][request])
            assert {
                "pairs": {pair.name: pair.score for pair in answer.pairs},
                "vocabulary": answer.vocabulary,
                "sure": answer.sure,
                "filled": {name: said.value for name, said in answer.fields.items() if said.sure},
            } == expected | {"pairs": pytest.approx(expected["pairs"], rel=0.02, abs=1e-6)}
