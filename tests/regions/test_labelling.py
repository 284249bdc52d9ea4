"""`scripts/label_regions.py`, with a detector and a teacher that give set answers."""

import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from czsl_core.data.loading import load_dataset
from czsl_core.regions.detection import Detection


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return import_module("label_regions")


@pytest.fixture
def data(tmp_path):
    """`copy.png` is the test photo under another name."""
    (tmp_path / "images" / "unlabelled").mkdir(parents=True)
    shades = {"train": 0, "test": 1, "unlabelled/copy": 1, "unlabelled/crowd": 2, "unlabelled/a": 3}
    for name, shade in shades.items():
        Image.new("L", (100, 100), shade).save(tmp_path / "images" / f"{name}.png")
    rows = "image,split\nimages/train.png,train\nimages/test.png,test\n"
    (tmp_path / "scenes.csv").write_text(rows)
    (tmp_path / "crowd-labels.csv").write_text("image\nunlabelled/crowd.png\n")
    return tmp_path


def test_no_validation_or_test_photo_is_labelled(script, data, monkeypatch):
    monkeypatch.setattr(script, "SHARE_OF_SCENES", 1)
    assert {path.stem for path in script.photos_to_label(data, 9)} == {"train", "a"}


def test_only_sure_answers_about_an_unmistakable_thing_become_crops(script, data):
    found = [
        Detection((0, 0, 50, 50), "bus", 0.9),
        Detection((60, 0, 80, 40), "person", 0.9),
        Detection((0, 60, 30, 90), "dog", 0.9),
        Detection((35, 60, 65, 90), "dog", 0.9),
        Detection((70, 60, 100, 90), "cake", 0.9),
    ]
    answers = {
        "is there a bus?": ("yes", 0.9),
        "what color is the bus?": ("gray", 0.8),
        "is the bus parked or moving?": ("parked", 0.5),
        "is the person a man, woman, boy or girl?": ("girl", 0.7),
        "what is the person doing?": ("skiing", 0.9),
        "is the person standing or sitting?": ("standing", 0.9),
        "is there a cake?": ("no", 0.9),
        "what color is the cake?": ("pink", 0.9),
    }
    teacher = SimpleNamespace(ask=lambda _, questions: [answers[each] for each in questions])
    things = script.ask_about(Image.new("RGB", (100, 100)), lambda *_: found, teacher)
    (log := data / "answers.jsonl").write_text(json.dumps(["images/unlabelled/a.png", things]))
    script.write_table(log, data, data / "regions.csv")
    samples = load_dataset(data / "regions.csv", keep_whole=True).samples
    assert {(sample.path.name, *sample.pair) for sample in samples} == {
        ("a.png", "grey", "bus"),
        ("a.png#box=0,0,50,50", "grey", "bus"),
        ("a.png#box=60,0,80,40", "standing", "girl"),
    }
