"""What `push` and `deploy` let out about the training photos."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import czsl_core
from czsl_core.data.images import content_hash
from czsl_core.methods.statistics import PairStatistics
from czsl_core.publishing.privacy import _exposed_pairs, _read_statistics

RED, BLUE, WOOL = ("red", "hat"), ("blue", "hat"), ("wool", "hat")


def unit_rows(count, width):
    rows = torch.randn(count, width, generator=torch.Generator().manual_seed(0)) + 2
    return torch.nn.functional.normalize(rows)


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


@pytest.mark.parametrize(("command", "inner"), [("push", ""), ("deploy", "assets/models/patterns")])
def test_no_photo_is_listed_and_the_answers_stay(czsl, own, tiny_dataset, command, inner):
    photos = [sample.path for sample in tiny_dataset.split("train")[::10]]
    digest = content_hash(photos[0]).encode()
    czsl(command, "me/x", "--model", own, "--dry-run", "dry")
    czsl(command, "me/x", "--model", own, "--dry-run", "all", "--with-photo-data")

    assert not any(digest in file.read_bytes() for file in files_in("dry"))
    assert any(digest in file.read_bytes() for file in files_in("all"))
    copy = czsl_core.load(Path("dry", inner))
    assert copy.scores(photos).equals(czsl_core.load(own).scores(photos))


@pytest.mark.parametrize(
    ("photos", "labels", "exposed"),
    [
        (range(7), [[RED]] * 3 + [[BLUE]] * 4, []),
        (range(4), [[RED]] * 3 + [[BLUE]], [BLUE]),
        (range(5), [[RED]] * 3 + [[BLUE]] * 2, [BLUE]),
        ([0, 1, 2, 3, 3, 3], [[RED]] * 3 + [[BLUE]] * 3, [BLUE]),
        (range(4), [[RED, WOOL]] * 3 + [[WOOL]], [WOOL]),
    ],
    ids=["enough", "one photo", "two photos", "copies of one", "another pair's and one more"],
)
def test_which_means_give_away_a_photo(photos, labels, exposed):
    stored = PairStatistics.of(unit_rows(7, 768)[list(photos)], labels).to_bytes()
    assert _exposed_pairs(_read_statistics(stored)) == exposed


def test_a_model_that_answers_from_one_photo_is_refused_and_told_why(hub, refusal, own, tmp_path):
    Image.new("RGB", (32, 32), "purple").save(tmp_path / "only.png")
    (table := tmp_path / "new.csv").write_text("image,attribute,object\nonly.png,purple,net")
    czsl_core.train(table, tmp_path / "grown", start_from=own)

    for command in ("push", "deploy"):
        message = refusal(command, "me/x", "--model", tmp_path / "grown")
        assert "purple net" in message
        assert "--with-photo-data" in message
    assert hub.requests == []


def test_statistics_that_only_tell_a_foreign_photo_are_left_out(czsl, own, tiny_dataset):
    pairs = [[("red", "net")], [("red", "fence")]]
    content = PairStatistics.of(unit_rows(2, 48), pairs).to_bytes()
    config = json.loads((own / "config.json").read_bytes())
    stored = config["files"]["statistics"]
    (own / stored["name"]).write_bytes(content)
    stored["sha256"] = hashlib.sha256(content).hexdigest()
    (own / "config.json").write_text(json.dumps(config))

    assert "no longer detects" in czsl("push", "me/x", "--model", own, "--dry-run", "dry").err
    assert not list(Path("dry").glob("statistics-*"))
    photo = tiny_dataset.samples[0].path
    assert czsl_core.load("dry").scores(photo).equals(czsl_core.load(own).scores(photo))
