"""Checkpoints of format version 2 must keep loading, and keep their answers.

If this fails, users' models have changed their answers too. Mend the code, not the fixtures.
"""

import json
import math
import shutil
from pathlib import Path

import pytest

import czsl_core
from czsl_core.explain.disagreement import margins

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


@pytest.mark.parametrize("kind", KINDS["answers"])
@pytest.mark.parametrize("request_name", ["own", "mixed"])
def test_the_terms_account_for_every_ratio_of_scores(kind, request_name):
    options = KINDS["requests"][request_name]
    ranking = czsl_core.load(FORMAT_2 / kind).rank(FORMAT_2 / "photos/added.png", **options)
    best, *others = ranking.top(4).pairs
    for other in others:
        lead = math.log(best.score / other.score)
        assert sum(best.terms.values()) - sum(other.terms.values()) == pytest.approx(lead, abs=1e-3)
        columns = (ranking.column((pair.attribute, pair.object)) for pair in (best, other))
        assert sum(margins(ranking, *columns).values()) == pytest.approx(lead, abs=1e-3)


@pytest.mark.parametrize("filter", ["auto", "known"])
def test_a_classifier_still_reports_its_cross_validation(filter):
    model = czsl_core.load(FORMAT_2 / "classifier")
    result = czsl_core.evaluate(model, FORMAT_2 / "whole.csv", filter=filter)
    assert result.images == 21 and "cross-validation" in result.notes[-1]
    if filter == "auto":
        assert result.tally == model.model.record.held_out
        assert result.auc == model.model.record.validation["closed"]["auc"]


def test_a_balanced_share_lets_a_classifier_name_new_pairs():
    model, photo = czsl_core.load(FORMAT_2 / "classifier"), FORMAT_2 / "photos/1-0.png"
    stored, balanced = (model.scores(photo, **o).iloc[0] for o in ({}, {"new_pairs": 0.5}))
    gain = balanced["blue bowl"] / balanced["red cup"] / (stored["blue bowl"] / stored["red cup"])
    assert gain == pytest.approx(49, rel=1e-3)


@pytest.mark.parametrize("data", ["split", "whole"])
def test_a_stopped_run_says_so_and_resumes(data, tmp_path, caplog):
    folder = shutil.copytree(FORMAT_2 / f"stopped-{data}", tmp_path / "run")
    assert not czsl_core.load(folder).model.record.finished and "is unfinished" in caplog.text
    record = czsl_core.train(FORMAT_2 / f"{data}.csv", folder, resume=True).model.record
    assert (record.finished, record.method, record.training_photos) == (True, "csp", 21)
