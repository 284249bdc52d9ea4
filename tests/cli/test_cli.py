"""The public commands, as a script would call them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from czsl_core.cli import COMMANDS
from czsl_core.models.record import read_record

ROOT = Path(__file__).parents[2]
FIGURES = ("seen", "unseen", "hm", "auc", "attr_acc", "obj_acc")
TINY = ("--backbone", "tiny-siglip", "--epochs", 2, "--precision", "fp32")

WITHOUT_TORCH = """
import contextlib, sys
from czsl_core.cli import COMMANDS, main

for arguments in (["--help"], *([name, "--help"] for name in COMMANDS)):
    with contextlib.suppress(SystemExit):
        main(arguments)
    assert "torch" not in sys.modules, arguments
assert main(["inspect", "--data", sys.argv[1]]) == 0
import czsl_core.metrics
assert "torch" not in sys.modules
assert callable(czsl_core.heatmaps.explain)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)


def test_help_and_inspect_import_no_torch(tiny_data):
    result = python("-c", WITHOUT_TORCH, tiny_data)
    assert result.returncode == 0, result.stderr
    assert all(f"czsl {command}" in result.stdout for command in COMMANDS)


def test_the_module_and_train_py_are_the_same_command_line():
    assert "usage: czsl COMMAND" in python("-m", "czsl_core").stdout
    failed = python("train.py", "--data", "missing.csv", "--out", "nowhere")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("czsl: There is no file or folder 'missing.csv'")


def test_a_table_with_no_split_is_trained_evaluated_and_used(czsl, tiny_data, tmp_path):
    rows = [line.rpartition(",")[0] for line in tiny_data.read_text().splitlines()]
    data, out = tmp_path / "labels.csv", tmp_path / "model"
    data.write_text(f"\n{tiny_data.parent}/".join(rows))
    trained = czsl("train", "--data", data, "--out", out, "--seed", 3, *TINY, "--json")
    assert trained.status == 0 and "Epoch 2/2" in trained.err
    record = read_record(out)
    assert "of 96 held" in record.summary()[0] and record.auto.keys() == {"few-shot", "cams"}
    assert (record.method, record.settings.seed) == (json.loads(trained.out)["method"], 3)

    measured = czsl("evaluate", "--model", out, "--data", data, "--split", "val", "--json")
    figures = {name: json.loads(measured.out)[name] for name in FIGURES}
    assert figures == json.loads(trained.out)["validation"]["closed"]
    assert czsl("predict", tiny_data.parent / "red-fence-0.png", "--model", out).status == 0
    again = czsl("train", "--data", data, "--out", out, *TINY)
    assert again.status == 1 and "--overwrite" in again.err and read_record(out) == record


def test_a_bad_photo_stops_training_before_it_starts_unless_it_is_skipped(
    czsl, tiny_data, tmp_path
):
    data = shutil.copytree(tiny_data.parent, tmp_path / "data")
    (data / "red-fence-0.png").write_text("not a photo")
    command = "train", "--data", data, "--out", tmp_path / "model", "--method", "csp", *TINY
    refused = czsl(*command)
    assert refused.status == 1 and "red-fence-0.png" in refused.err
    assert not (tmp_path / "model").exists()
    assert czsl(*command, "--skip-bad-photos").status == 0
    assert read_record(tmp_path / "model").training_photos == 59


@pytest.mark.parametrize("method", ["baseline", "cds"])
def test_the_demo_preset_trains(czsl, tiny_data, tmp_path, method):
    arguments = "--data", tiny_data, "--out", tmp_path, "--method", method, "--preset", "demo"
    assert f"of {method} in" in czsl("train", *arguments, *TINY).out
    assert bool(read_record(tmp_path).settings.lora_rank) == (method == "baseline")


@pytest.mark.parametrize(
    ("flags", "pairs"),
    [
        ([], 14),
        (["--world", "open"], 16),
        (["--world", "open", "--filter", "similarity", "--low", 2], 12),
        (["--world", "open", "--filter", "specificity", "--low", 0, "--high", 1], 16),
    ],
)
def test_evaluate_prints_one_json_object(czsl, trained, tiny_data, flags, pairs):
    result = czsl("evaluate", "--model", trained("cds"), "--data", tiny_data, "--json", *flags)
    found = json.loads(result.out)
    assert found["pairs"] == pairs and all(0 <= found[name] <= 1 for name in FIGURES)


def test_evaluate_prints_a_table(czsl, tiny_data):
    result = czsl("evaluate", "--model", "zero-shot", *TINY[:2], "--data", tiny_data)
    assert "test, closed world" in result.out and "18 photos among 14 pairs" in result.out


def test_predict_prints_a_line_a_photo_and_goes_on_past_a_bad_one(
    czsl, trained, tiny_data, tmp_path
):
    shutil.copy(tiny_data.parent / "red-fence-6.png", tmp_path / "b.png")
    (tmp_path / "a.jpg").write_text("not a photo")
    flags = "--model", trained("cams"), "--vocabulary", "model", "--top-k", 2
    result = czsl("predict", tmp_path, tmp_path / "c.png", *flags, "--json")
    broken, good, missing = map(json.loads, result.out.splitlines())
    assert result.status == 1 and broken.keys() == missing.keys() == {"image", "error"}
    assert good["image"] == str(tmp_path / "b.png") and len(good["pairs"]) == 2
    assert good["pairs"][0].keys() >= {"attribute", "object", "score", "seen", "branches"}
    assert (good["attributes"][0]["name"], good["objects"][0]["name"]) == ("red", "fence")
    table = czsl("predict", tmp_path, *flags)
    assert "b.png: red fence" in table.out and "a.jpg" in table.err


def test_predict_takes_words_typed_or_in_a_file(czsl, trained, tiny_data, tmp_path):
    (tmp_path / "words.txt").write_text("attributes: red, teal\nobjects: fence")
    start = "predict", tiny_data.parent / "red-fence-6.png", "--model", trained("cams"), "--json"
    typed = czsl(*start, "--attributes", "Red,teal", "--objects", "fence").out
    assert czsl(*start, "--vocabulary", tmp_path / "words.txt").out == typed
    marks = {pair["attribute"]: (pair["seen"], pair["new"]) for pair in json.loads(typed)["pairs"]}
    assert marks == {"red": (True, False), "teal": (False, True)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dance", "There is no command 'dance'"),
        ("predict", "No photo was given"),
        ("predict {photo} --model best", "There is no model 'best': use zero-shot"),
        ("predict {photo} --model {empty}", "has no config.json"),
        ("predict {empty}", "holds no photos"),
        ("predict {photo} --attributes , --objects net", "list of attributes is empty"),
        ("evaluate --data {empty}/labels.csv --model zero-shot", "There is no file or folder"),
        ("train --data {data} --out {empty} --method zero-shot", "cannot be trained"),
        ("train --data {data} --out {empty} --preset best", "There is no preset 'best'"),
        ("train --data {data} --out {empty} --epochs 0", "epochs is 0"),
        ("train --data {data} --out {empty} --lr nan", "lr is nan"),
        ("train --data {data} --out {empty} --method cds --lora-rank 4", "Drop --lora-rank"),
        ("train --data {data} --out {empty} --branches xyz", "letters from 'gcao'"),
        ("train --data {data} --out {empty} --backbone ViT-Z", "There is no backbone"),
        ("train --data {data} --out {empty} --resume --overwrite", "contradict"),
        ("train --data {data} --out {photo}", "is a file"),
        ("train --data {data} --out {photo}/inside --backbone tiny-siglip", "Choose another --out"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(
    czsl, tiny_data, tmp_path, arguments, message
):
    names = {"data": tiny_data, "photo": tiny_data.parent / "red-fence-0.png", "empty": tmp_path}
    result = czsl(*(word.format(**names) for word in arguments.split()))
    assert (result.status, result.out) == (1, "")
    (line,) = result.err.splitlines()
    assert message in line and not list(tmp_path.iterdir())
