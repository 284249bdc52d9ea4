"""Frames, several sources at once, and photos with several pairs or with none."""

import json
import shutil

import pandas as pd
import pytest

from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import load_dataset, read_listing
from czsl_core.data.splits import record_split
from czsl_core.errors import UserError


@pytest.fixture
def labels(photo, table):
    """Write a table of "image,attribute,object,split" rows, with its photos."""

    def write(name, *rows):
        for row in rows:
            photo(row.split(",")[0])
        return table("\n".join(["image,attribute,object,split", *rows]), name)

    return write


def rows(dataset):
    return [(s.path.name, *s.pair, s.split) for s in dataset.samples]


def test_a_frame_reads_as_its_table_does(tmp_path, labels, monkeypatch):
    path = labels("a.csv", "1.png,red,hat,train", "2.png,,hat,val", "3.png,old,car,val")
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(path)
    assert rows(load_dataset(frame)) == rows(load_dataset(path))
    assert rows(load_dataset(frame.set_index("image"))) == rows(load_dataset(path))
    with pytest.raises(UserError, match="dict is not a dataset"):
        load_dataset({})


def test_no_source_trains_on_what_another_holds_out(labels):
    one = labels("a.csv", "1.png,red,hat,train", "2.png,old,hat,val", "3.png,red,hat,test")
    other = labels(
        "b.csv", "4.png,old,hat,train", "3.png,red,hat,train", "5.png,old,car,train",
        "6.png,old,car,val",
    )  # fmt: skip
    dataset = load_dataset([one, other])
    trained = [(s.source, s.path.name) for s in dataset.split("train")]
    assert trained == [("a.csv", "1.png"), ("b.csv", "5.png")]
    assert "holds out as unseen: old hat" in dataset.notes[0]
    assert "another source's val or test" in dataset.notes[1]


def test_a_source_of_test_photos_holds_no_pair_out(labels):
    one = labels("a.csv", "1.png,red,hat,train", "2.png,red,hat,val")
    assert len(load_dataset([one, labels("b.csv", "3.png,red,hat,test")]).samples) == 3


def test_a_source_with_several_pairs_a_photo_holds_no_pair_out(labels):
    one = labels("a.csv", "1.png,red,hat,train", "2.png,red;old,hat,val")
    other = labels("b.csv", "3.png,old,hat,train", "4.png,old,hat,val")
    assert ("old", "hat") in load_dataset([one, other]).pairs("train")


def test_data_that_lacks_a_split_can_be_kept_whole(grid, labels):
    other = labels("a.csv", "1.png,blue,cup,train")
    whole = load_dataset([grid, other], keep_whole=True)
    assert len(whole.split("train")) == 97 and not whole.split_was_made
    tested = labels("b.csv", "2.png,blue,cup,test")
    whole = load_dataset([grid, tested], keep_whole=True)
    assert [len(whole.split(split)) for split in ("train", "val", "test")] == [96, 0, 1]
    validated = labels("c.csv", "2.png,blue,cup,val")
    whole = load_dataset([grid, validated], keep_whole=True)
    assert [len(whole.split(split)) for split in ("train", "val", "test")] == [96, 1, 0]


def test_each_source_makes_its_own_split_and_gets_it_back(grid, labels):
    other = labels("a.csv", "1.png,blue,cup,train", "2.png,blue,cup,val")
    dataset = load_dataset([grid, other], seed=2)
    assert rows(dataset)[:-2] == rows(load_dataset(grid, seed=2))
    restored = load_dataset([grid, other], saved_split=record_split(dataset))
    assert restored.samples == dataset.samples
    assert restored.notes[-1] == "grid: Using the split saved with the model."


@pytest.mark.parametrize("between", [[], ["--data"]])
def test_the_flag_takes_several_paths_or_is_repeated(czsl, labels, between):
    one, other = labels("a.csv", "1.png,red,hat,test"), labels("b.csv", "2.png,old,car,test")
    assert json.loads(czsl("inspect", "--data", one, *between, other, "--json").out)["images"] == 2


def test_a_photo_may_have_several_pairs(tmp_path, labels):
    path = labels("a.csv", "1.png,Red; loose;,hat,test", "1.png,old,car,test")
    dataset = load_dataset(path)
    assert [s.pair for s in dataset.samples] == [("red", "hat"), ("loose", "hat"), ("old", "car")]
    found = inspect_dataset(dataset)
    assert found.images == found.splits["test"].images == 1
    assert not {"conflict", "duplicate"} & {problem.kind for problem in found.problems}

    path = labels("a.csv", "1.png,red,hat,test", "2.png,old,hat,test")
    shutil.copy(tmp_path / "1.png", tmp_path / "2.png")
    assert inspect_dataset(load_dataset(path)).problems[0].kind == "conflict"


def test_corrected_predictions_are_training_data(tmp_path, photo, table):
    for name in ("-1.png", "2.png", "3.png"):
        photo(name)
    path = table(
        '\ufeff"image","attribute","object","score","sure","model","error"\r\n'
        '"\'-1.png","\'+size","hat",0.9,True,"cams",""\r\n'
        '"2.png","","","","","cams","it is damaged"\r\n'
        '"3.png","\'tis","hat",0.2,False,"cams",""\r\n'
    )
    listing = read_listing(path)
    assert [(e.path.name, e.attribute) for e in listing.entries] == [
        ("-1.png", "+size"),
        ("3.png", "'tis"),
    ]
    assert listing.unlabelled == (tmp_path / "2.png",)
    assert "row 3 (2.png)" in listing.notes[0]
