"""`czsl adapt`, `model.adapt` and `czsl evaluate --adapt`, as a user meets them."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import czsl_core
from czsl_core.errors import UserError
from czsl_core.predictor import Predictor
from czsl_core.training.trainer import train

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = sorted(path.parent for path in FIXTURES.glob("format-[123]/*/config.json"))


@pytest.fixture(scope="module")
def model(trained):
    return czsl_core.load(trained("baseline"))


@pytest.fixture(scope="module")
def photos(tiny_dataset):
    return [photo.path for photo in tiny_dataset.photos("val")]


@pytest.fixture(scope="module")
def adapted(model, photos):
    return model.adapt(photos)


def test_the_command_saves_a_model_and_lists_its_unseen_pairs(czsl, trained, photos, tmp_path):
    (broken := tmp_path / "broken.png").write_bytes(b"no photo")
    command = "adapt", *photos, broken, "--model", trained("baseline"), "--out", tmp_path / "new"
    said = czsl(*command)
    assert said.status == 0 and "Skipping 1 photo that cannot be read" in said.err
    report = json.loads(czsl(*command, "--overwrite", "--json").out)
    assert report["photos"] + report["out_of_distribution"] == len(photos)

    saved = czsl_core.load(tmp_path / "new")
    rankings = (saved.rank(photo, vocabulary="model") for photo in photos)
    best = Counter(
        ranking.best_pair
        for ranking in rankings
        if ranking.decisions.criteria.in_distribution.as_unseen_pair
    )
    seen = saved.model.record.seen_pairs
    expected = {pair: count for pair, count in best.items() if pair not in seen and count > 1}
    listed = {(e["attribute"], e["object"]): e["photos"] for e in report["unseen_pairs"]}
    assert listed == expected != {}
    assert all(" ".join(pair) in said.out for pair in listed)
    assert "czsl adapt" in (tmp_path / "new/README.md").read_text()
    assert not any(str(tmp_path).encode() in f.read_bytes() for f in (tmp_path / "new").iterdir())


def test_the_prior_is_one_term_of_the_score(model, adapted, photos):
    adaptation = adapted.model.record.adaptation
    offsets = {" ".join(each.pair): each.offset for each in adaptation.estimates}
    before, after = (each.scores(photos[0]).iloc[0] for each in (model, adapted))
    expected = (
        before * np.exp([offsets.get(name, 0) for name in before.index])
    ) ** adaptation.sharpness
    assert after.tolist() == pytest.approx((expected / expected.sum()).tolist(), rel=1e-3)
    assert after.tolist() != pytest.approx(before.tolist(), rel=0.1)
    assert "adaptation" in adapted.predict(photos[0], vocabulary="model").pairs[0].terms
    assert model.model.record.adaptation is None


def test_adapting_again_starts_from_the_original_prior(model, adapted, photos):
    again, once = (each.adapt(photos[:9]).model.record for each in (adapted, model))
    assert again == once != adapted.model.record


def test_photos_that_are_out_of_distribution_are_left_out(model, adapted, photos):
    others = [Image.new("RGB", (32, 32), shade) for shade in ("black", "white")]
    mixed, clean = model.adapt([*photos, *others]).model.record, adapted.model.record
    assert mixed.adaptation.out_of_distribution == clean.adaptation.out_of_distribution + 2
    assert mixed.adaptation.estimates == clean.adaptation.estimates
    with pytest.raises(UserError, match="All the photos are out of distribution"):
        model.adapt(others)
    with pytest.raises(UserError, match="no photo that can be read"):
        model.adapt([])


def test_the_frequency_filter_keeps_the_unseen_pairs_with_enough_photos(model, adapted, photos):
    record = adapted.model.record
    for low in (None, 3, 99):
        pairs = adapted.predict(
            photos[0], 99, vocabulary="model", filter="frequency", low=low
        ).pairs
        enough = {each.pair for each in record.adaptation.estimates if each.photos >= (low or 1)}
        assert {(p.attribute, p.object) for p in pairs} == enough | set(record.seen_pairs)
    typed = {"attributes": "red, mauve", "objects": "ladder", "filter": "frequency", "low": 99}
    assert [pair.name for pair in adapted.predict(photos[0], **typed).pairs] == ["mauve ladder"]
    with pytest.raises(UserError, match="adapt it to some photos"):
        model.predict(photos[0], filter="frequency")


def test_out_replaces_only_an_adapted_model_and_only_if_asked(trained, model, photos, tmp_path):
    original = shutil.copytree(trained("baseline"), tmp_path / "original")
    (tmp_path / "README.md").write_text("mine")
    model.adapt(photos, tmp_path / "adapted")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for out in (original, tmp_path, tmp_path / "README.md"):
        with pytest.raises(UserError, match="folder"):
            model.adapt(photos[:9], out, overwrite=True)
    with pytest.raises(UserError, match="already holds"):
        model.adapt(photos[:9], tmp_path / "adapted")
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_model_adapts_or_says_what_it_needs(folder, tiny_data, tmp_path):
    model = czsl_core.load(folder)
    record = model.model.record
    photos = sorted((FIXTURES / "format-2/photos").iterdir())[::3] + sorted(
        tiny_data.parent.glob("*-0.png")
    )
    if record.task == "fields" or not record.finished:
        with pytest.raises(UserError, match=r"one column of attributes|finish its training"):
            model.adapt(photos)
        return
    in_memory, saved = model.adapt(photos, tmp_path), czsl_core.load(tmp_path)
    np.testing.assert_allclose(saved.scores(photos[0]), in_memory.scores(photos[0]), atol=1e-5)
    restored = Predictor(saved.model.with_record(adaptation=None))
    np.testing.assert_allclose(restored.scores(photos[0]), model.scores(photos[0]), atol=1e-5)


def test_a_larger_model_needs_its_mean_prediction_which_training_stores(
    czsl, trained, tiny_data, tiny_dataset, tiny_settings, photos, tmp_path, monkeypatch
):
    without = trained("baseline")
    monkeypatch.setattr("czsl_core.adaptation.mean_prediction._MIN_TRAINING_PHOTOS", 60)
    stored = train(tiny_dataset, tiny_settings("baseline"), tmp_path / "new").mean_prediction
    # Every seen pair has five training photos, so a plain mean counts the pairs equally.
    training_photos = [photo.path for photo in tiny_dataset.photos("train")]
    expected = czsl_core.load(tmp_path / "new").scores(training_photos).mean().to_dict()
    expected = pytest.approx(expected, rel=0.02, abs=1e-5)
    assert {" ".join(pair): share for pair, share in stored} == expected

    command = "adapt", *photos, "--model", without, "--out", tmp_path / "adapted"
    refused = czsl(*command)
    assert refused.status == 1 and "--training-data" in refused.err
    assert (
        "0 of the 12 pairs"
        in czsl(*command, "--training-data", FIXTURES / "format-2/whole.csv").err
    )
    assert czsl(*command, "--training-data", tiny_data).status == 0
    adapted = czsl_core.load(tmp_path / "adapted")
    assert {
        " ".join(pair): share for pair, share in adapted.model.record.mean_prediction
    } == expected
    evaluated = czsl_core.evaluate(without, tiny_data, split="val", adapt=True)
    assert evaluated.ece == pytest.approx(
        czsl_core.evaluate(adapted, tiny_data, split="val").ece, abs=1e-3
    )


def test_a_model_that_is_not_calibrated_says_so(model, photos):
    uncalibrated = model.model.with_calibration(temperature=1.0, thresholds=None)
    for each in (uncalibrated, model.model.untrained()):
        with pytest.raises(UserError, match="not calibrated"):
            Predictor(each).adapt(photos)


def test_evaluate_reports_the_adapted_model_as_transductive(
    czsl, trained, model, adapted, tiny_data
):
    command = "evaluate", "--model", trained("baseline"), "--data", tiny_data, "--world", "open"
    command += "--split", "val"
    result = json.loads(czsl(*command, "--adapt", "--json").out)
    plain = json.loads(czsl(*command, "--json").out)
    before, halves = result["rivals"].values()
    assert (result["adapted_to"], halves["adapted_to"]) == ("all", "other-half")
    assert "adapted_to" not in plain and "transductive" in result["model"]
    assert before == plain | {"title": ""}
    by_hand = czsl_core.evaluate(adapted, tiny_data, split="val", world="open")
    assert (result["auc"], result["accuracy"]) == (by_hand.auc, by_hand.accuracy)
    assert result["ece"] == pytest.approx(by_hand.ece, abs=1e-3)
    assert any("transductive" in note for note in by_hand.notes)
    assert "transductive" in czsl(*command, "--adapt", "--filter", "frequency").out


def test_each_half_is_scored_by_a_model_that_saw_only_the_other(model, photos, tiny_data):
    answers = czsl_core.evaluate(model, tiny_data, split="val", adapt=True).rivals[-1].answers
    assert [answer.path for answer in answers] == photos
    first, second = np.array_split(np.random.default_rng(0).permutation(len(photos)), 2)
    for scored, observed in ((first, second), (second, first)):
        other = model.adapt([photos[row] for row in observed])
        expected = [other.predict(photos[row]).pairs[0].score for row in scored]
        assert [answers[row].score for row in scored] == pytest.approx(expected, abs=2e-3)


def test_evaluate_refuses_to_adapt_to_the_photos_that_a_model_learned():
    with pytest.raises(UserError, match="evaluate it on others"):
        czsl_core.evaluate(FIXTURES / "format-3/cams", FIXTURES / "format-2/whole.csv", adapt=True)
