"""`czsl_core.evaluate`: which photos it scores, and what it says of them."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import czsl_core
from czsl_core.data.images import content_hash
from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError
from czsl_core.evaluation import evaluator
from czsl_core.models.record import checkpoint_files
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.training import trainer


@pytest.fixture(scope="module")
def frame(tiny_data):
    table = pd.read_csv(tiny_data)
    return table.assign(image=[str(tiny_data.parent / name) for name in table.image])


@pytest.fixture(scope="module")
def unsplit(frame):
    return frame.drop(columns="split")


@pytest.fixture(scope="module")
def on_made_split(tmp_path_factory, unsplit, tiny_settings):
    """`on_made_split[seed]`: a model's folder, and the dataset as it was split for it."""
    runs = {}
    for seed in (1, 2):
        folder, dataset = tmp_path_factory.mktemp("made"), load_dataset(unsplit, seed=seed)
        trainer.train(dataset, tiny_settings("csp", seed=seed, epochs=1), folder)
        runs[seed] = folder, dataset
    return runs


def scored(result):
    return {answer.path for answer in result.answers}


def paths(dataset, split):
    return {sample.path for sample in dataset.split(split)}


def test_a_downloaded_model_keeps_its_split(on_made_split, unsplit, tmp_path):
    folder, dataset = on_made_split[1]
    for file in checkpoint_files(folder):
        shutil.copy(file, tmp_path)
    fewer = unsplit[unsplit.image != str(dataset.split("train")[0].path)]
    assert scored(czsl_core.evaluate(tmp_path, fewer)) == paths(dataset, "test")


def test_a_format_1_run_keeps_its_split(on_made_split, unsplit, tmp_path):
    folder, dataset = on_made_split[1]
    folder = shutil.copytree(folder, tmp_path / "old")
    config = json.loads((folder / "config.json").read_text())
    del config["files"]["photos"]
    config["settings"]["seed"] = 5
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 1}))
    split = {content_hash(sample.path): sample.split for sample in dataset.samples}
    (folder / "run" / "split.json").write_text(json.dumps(split))
    assert scored(czsl_core.evaluate(folder, unsplit)) == paths(dataset, "test")


def test_rivals_share_the_photos_that_none_of_them_trained_on(on_made_split, unsplit):
    (first, its_data), (second, other_data) = on_made_split.values()
    result = czsl_core.evaluate(first, unsplit, compare_with=[second, "zero-shot"])
    honest = paths(its_data, "test") - paths(other_data, "train")
    assert [scored(each) for each in (result, *result.rivals)] == [honest] * 3
    left_out = len(paths(its_data, "test") - honest)
    assert left_out and f"Left out {left_out} photos that {second.name}" in " ".join(result.notes)
    twice = czsl_core.evaluate(first, unsplit, compare_with=[second, second])
    assert " ".join(twice.notes).count("Left out") == 1


def test_another_seed_cannot_bring_training_photos_in(on_made_split, unsplit):
    folder, dataset = on_made_split[1]
    assert not scored(czsl_core.evaluate(folder, unsplit, seed=2)) & paths(dataset, "train")


def test_an_interrupted_overwrite_leaves_the_old_model_with_its_own_split(
    on_made_split, unsplit, tiny_settings, tmp_path
):
    def stop(now):
        if now.stage == "training":
            raise KeyboardInterrupt

    (folder, dataset), (_, other_data) = on_made_split.values()
    folder = shutil.copytree(folder, tmp_path / "run")
    with pytest.raises(KeyboardInterrupt), progress.watch(stop):
        trainer.train(other_data, tiny_settings("csp", seed=2), folder, overwrite=True)
    assert scored(czsl_core.evaluate(folder, unsplit)) == paths(dataset, "test")


def test_all_is_every_photo_that_the_model_did_not_train_on(trained, frame, tiny_dataset):
    result = czsl_core.evaluate(trained(), frame, split="all")
    assert scored(result) == paths(tiny_dataset, "val") | paths(tiny_dataset, "test")
    assert result.pairs == 16 and result.auc is not None
    with pytest.raises(UserError, match="was used in training"):
        czsl_core.evaluate(trained(), frame[frame.split == "train"], split="all")


def test_training_photos_that_are_asked_for_come_with_a_warning(trained, frame):
    result = czsl_core.evaluate(trained(), frame, split="train")
    assert result.images == 60 and "inflates" in result.notes[0]


@pytest.mark.parametrize("options", [{}, {"filter": "known"}], ids=str)
def test_accuracy_is_how_often_predict_is_right(trained, frame, options):
    model, test = czsl_core.load(trained("cds")), frame[frame.split == "test"]
    named = [model.predict(path, **options).pairs[0].name for path in test.image]
    right = int((test.attribute + " " + test.object == named).sum())
    result = czsl_core.evaluate(model, frame, **options)
    assert result.accuracy == right / 18 and (not options or right <= 12)
    trained_right, new_right = 12 * result.trained_accuracy, 6 * result.new_accuracy
    assert trained_right + new_right == pytest.approx(right)
    assert result.summary()[1].startswith(
        f"Unseen pairs: right on {new_right:.0f} of 6 photos; zero-"
    )


@pytest.mark.parametrize("options", [{}, {"filter": "known"}], ids=str)
def test_zero_shot_has_one_count_which_is_among_the_models_candidates(trained, frame, options):
    model, test = czsl_core.load(trained("cds")), frame[frame.split == "test"]
    zero_shot = Predictor(model.model.untrained())
    scores = zero_shot.scores(test.image, vocabulary=model.model.method.vocabulary)
    named = scores[model.scores(test.image[:1], **options).columns].idxmax(axis=1).to_numpy()
    result = czsl_core.evaluate(model, frame, compare_with=["zero-shot"], **options)
    expected = (test.attribute + " " + test.object == named).mean()
    assert result.zero_shot_accuracy == result.rivals[0].accuracy == expected


def test_a_bad_validation_photo_is_skipped_where_it_would_choose_a_threshold(frame, tmp_path):
    model = czsl_core.load("zero-shot", backbone="tiny-siglip")
    (tmp_path / "bad.png").write_text("not a photo")
    bad = frame[frame.split == "val"].head(1).assign(image=str(tmp_path / "bad.png"))
    data, options = pd.concat([frame, bad]), {"world": "open", "filter": "similarity"}
    with pytest.raises(UserError, match=r"1 photo .* cannot be read"):
        czsl_core.evaluate(model, data, **options)
    assert czsl_core.evaluate(model, data, skip_bad_photos=True, **options).images == 18


def test_a_result_shows_as_a_table_in_which_names_stay_text(trained, frame):
    result = replace(czsl_core.evaluate(trained(), frame), model="<b>")
    assert len(repr(result)) < 80 and "&lt;b&gt;" in result._repr_html_()


@pytest.mark.parametrize("typo", [{"world": "opne"}, {"split": "tset"}, {"filter": "simlar"}])
def test_a_mistyped_choice_is_refused(trained, frame, typo):
    with pytest.raises(UserError, match=f"There is no {next(iter(typo))}"):
        czsl_core.evaluate(trained(), frame, **typo)


def test_rivals_of_a_fast_model_are_fast_too(trained, frame, monkeypatch):
    model, rival = czsl_core.load(trained(), fast=True), trained("cds")
    runtimes, embed = set(), evaluator.embed_photos
    monkeypatch.setattr(
        evaluator, "embed_photos", lambda m, a: runtimes.add(id(m.backbone)) or embed(m, a)
    )
    czsl_core.evaluate(model, frame, compare_with=[rival])
    assert runtimes == {id(model.model.backbone)}
