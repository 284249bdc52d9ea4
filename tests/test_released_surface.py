"""Programs written against the first release keep working.

This file uses only what that release's manual shows, and no fixture from elsewhere, so it also
passes in a checkout of that release. If it fails, mend the code and leave the file as it is.
"""

import contextlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import czsl_core
from czsl_core.cli import main
from czsl_core.data.images import PhotoError
from czsl_core.heatmaps import explain
from czsl_core.metrics import evaluate_scores

FIGURES = {"seen", "unseen", "hm", "auc", "attr_acc", "obj_acc"}
FLAGS = {
    "predict": "model backbone low high json no-json top-k vocabulary attributes objects filter "
    "exhaustive no-exhaustive heatmaps",
    "inspect": "data image-column attribute-column object-column split-column skip-bad-photos "
    "no-skip-bad-photos seed json no-json",
    "train": "data image-column attribute-column object-column split-column skip-bad-photos "
    "no-skip-bad-photos out resume no-resume overwrite no-overwrite json no-json method "
    "preset backbone seed epochs batch-size accumulation optimizer lr word-lr lora-lr "
    "weight-decay halve-every averaging label-smoothing augment patch-dropout cache "
    "no-cache precision as-published no-as-published words templates word-dropout "
    "blocks lora-rank lora-targets lora-dropout branches width residual "
    "no-residual dropout fusion primitive-weight latents heads space-heads "
    "space-expansion attention-dropout gate no-gate beta primitive-loss specificity "
    "alpha",
    "evaluate": "data image-column attribute-column object-column split-column skip-bad-photos "
    "no-skip-bad-photos model backbone low high json no-json split world filter "
    "report seed",
    "benchmark": "data image-column attribute-column object-column split-column skip-bad-photos "
    "no-skip-bad-photos out methods seeds worlds filters split ablation "
    "photos-per-pair preset backbone set split-seed json no-json",
    "sample": "seed",
    "app": "model backbone host port share no-share public no-public runs training max-photos "
    "max-minutes max-upload-mb",
    "cache": "only",
    "push": "private no-private overwrite no-overwrite dry-run model",
    "deploy": "private no-private overwrite no-overwrite dry-run model hardware",
}


def czsl(*arguments):
    """The exit status and the standard output of one command."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue()


def answer_of(*arguments):
    status, out = czsl(*arguments, "--json")
    assert status == 0
    return json.loads(out)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder with the sample `photos`, which have no split, and a `model` trained on them."""
    folder = tmp_path_factory.mktemp("released")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CZSL_CACHE", str(folder / "cache"))
        patch.setenv("CZSL_DEVICE", "cpu")
        assert czsl("sample", folder / "photos")[0] == 0
        trained = answer_of(
            "train", "--data", folder / "photos", "--out", folder / "model", "--epochs", 1,
            "--backbone", "tiny-siglip", "--precision", "fp32", "--width", 16, "--seed", 1,
            "--method", "cams",  # The default was this, and the changelog says to name it.
        )  # fmt: skip
        (folder / "trained.json").write_text(json.dumps(trained))
        yield folder


@pytest.fixture(scope="module")
def photo(run):
    return min(path for path in (run / "photos").rglob("*") if path.suffix in (".png", ".jpg"))


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_listed(command):
    status, text = czsl(command, "--help")
    assert not status
    assert not set(FLAGS[command].split()) - set(re.findall(r"--([\w-]+)", text))


def test_train_reports_its_epoch_and_figures(run):
    trained = json.loads((run / "trained.json").read_text())
    assert (Path(trained["out"]), trained["epoch"]) == (run / "model", 1)
    for world in ("closed", "open", "zero-shot closed", "zero-shot open"):
        assert all(0 <= trained["validation"][world][name] <= 1 for name in FIGURES)
    config = json.loads((run / "model" / "config.json").read_text())
    assert (config["method"], config["settings"]["preset"]) == ("cams", "quick")
    assert any((run / "cache").iterdir())


def test_inspect_counts(run):
    found = answer_of("inspect", "--data", run / "photos")
    assert (found["images"], found["attributes"], found["objects"]) == (150, 5, 5)
    assert found.keys() >= {"pairs", "splits", "problems"}


@pytest.mark.parametrize(
    "flags", ["", "--split val", "--world open", "--world open --filter similarity", "--seed 2"]
)
def test_evaluate_gives_the_standard_figures(run, flags):
    found = answer_of(
        "evaluate", "--model", run / "model", "--data", run / "photos", *flags.split()
    )
    assert found.keys() >= FIGURES and 0 < found["pairs"] <= 25 and found["images"] > 0
    required = {"ece", "attr_acc", "obj_acc"} if "seed" in flags else {"ece", *FIGURES}
    assert all(0 <= found[name] <= 1 for name in required)


def test_evaluate_writes_its_report(run):
    flags = "--model", run / "model", "--data", run / "photos", "--report", run / "report"
    printed = answer_of("evaluate", *flags)
    written = json.loads((run / "report" / "report.json").read_text())
    assert written.keys() >= {*FIGURES, "ece", "curve", "pairs", "confusions"}
    assert written["auc"] == printed["auc"] and (run / "report" / "index.html").is_file()


def test_predict_prints_a_line_a_photo(run, photo):
    flags = "--model", run / "model", "--vocabulary", "model", "--top-k", 2, "--json"
    status, out = czsl("predict", photo, "missing.jpg", *flags)
    answer, failure = map(json.loads, out.splitlines())
    assert status == 1 and failure.keys() == {"image", "error"}
    assert (answer["image"], answer["vocabulary"], answer["shortlist"]) == (
        str(photo),
        "model",
        None,
    )
    assert len(answer["pairs"]) == 2 and answer["candidates"] <= 25
    assert answer["pairs"][0].keys() >= {"attribute", "object", "score", "seen", "new", "branches"}
    assert answer["pairs"][0]["branches"].keys() >= {"global", "attribute", "object"}
    for words in (answer["attributes"], answer["objects"]):
        assert words[0].keys() >= {"name", "score", "new"}


def test_the_python_api(run, photo):
    model = czsl_core.load(run / "model", device="cpu")
    encoded, options = model.encode(photo), {"vocabulary": "model", "filter": "none"}
    answer = model.predict(encoded, top_k=25, **options)
    assert answer.candidates == 25
    assert sum(pair.score for pair in answer.pairs) == pytest.approx(1, abs=1e-4)
    best = answer.pairs[0]
    for source in (str(photo), photo.read_bytes(), Image.open(photo)):
        assert model.predict(source, **options).pairs[0].name == best.name
    (_, first), (_, second) = model.predict_many([photo, "missing.jpg"], **options)
    assert first.pairs[0].name == best.name and isinstance(second, PhotoError)
    assert explain(model, encoded, (best.attribute, best.object))


def test_typed_words_and_mistakes(run, photo):
    model = czsl_core.load("zero-shot", backbone="tiny-siglip")
    typed = model.predict(photo, attributes=["wet", "dry"], objects=["cat"], exhaustive=True)
    assert {pair.name for pair in typed.pairs} == {"wet cat", "dry cat"}
    with pytest.raises(czsl_core.UserError):
        model.predict("missing.jpg")
    with pytest.raises(czsl_core.UserError):
        czsl_core.load(run / "photos")


def test_the_metrics_take_any_scores():
    pairs, seen = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([True, False, False, True])
    labels = np.arange(8) % 4
    for scores in (np.eye(4)[labels], iter([np.eye(4), np.eye(4)])):
        result = evaluate_scores(scores, labels, pairs, seen)
        assert (result.seen, result.unseen, result.attr_acc, result.obj_acc) == (1, 1, 1, 1)
