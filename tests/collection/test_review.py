import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import czsl_core

TINY = "--backbone", "tiny-siglip"
SWAPS = {
    "red-fence-0.png": ("blue", "fence", "attribute"),
    "green-net-1.png": ("green", "board", "object"),
    "yellow-board-2.png": ("blue", "ladder", "both"),
}


@pytest.fixture
def table(tiny_data, folder):
    rows = pd.read_csv(tiny_data)
    for image, (attribute, object_, _) in SWAPS.items():
        rows.loc[rows.image == image, ["attribute", "object"]] = attribute, object_
    rows.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def _add(table, row):
    table.write_text(f"{table.read_text()}{row}\n")


def test_swapped_labels_come_first_with_the_right_suggestion(czsl, table, snapshot):
    before = snapshot(table.parent)
    result = czsl("review", "--data", table, *TINY, "--json")
    lines = [json.loads(line) for line in result.out.splitlines()]
    found = {Path(line["image"]).name: line for line in lines[:3]}
    assert {n: (f["attribute"], f["object"], f["doubt"]) for n, f in found.items()} == SWAPS
    for name, line in found.items():
        assert list(line["suggested"].values()) == name.split("-")[:2]
    assert len(lines) < 10
    assert snapshot(table.parent) == before
    assert "yellow board" in czsl("review", "--data", table, *TINY).out


def test_a_copy_cannot_vouch_for_a_wrong_label_and_is_reported(czsl, table):
    with Image.open(table.parent / "red-fence-0.png") as photo:
        for number in range(8):
            photo.resize((64 + number, 64)).save(table.parent / f"copy-{number}.png")
            _add(table, f"copy-{number}.png,blue,fence,test")
    _add(table, "red-net-0.png,,,")
    frame = czsl_core.review(table, backbone="tiny-siglip")
    copies = frame[frame.image.str.contains("copy-")]
    assert list(copies.suggested_attribute) == ["red"] * 8

    result = czsl("review", "--data", table, *TINY, "--duplicates", "--json")
    groups = [json.loads(line) for line in result.out.splitlines()]
    assert groups == frame.attrs["duplicates"]
    (group,) = (g for g in groups if str(table.parent / "copy-0.png") in g["images"])
    assert str(table.parent / "red-fence-0.png") in group["images"]
    assert group["splits"] == ["test", "train"]
    assert "the splits share" in result.err


def test_a_photos_other_label_is_never_the_suggestion(table):
    _add(table, "red-fence-0.png,red,fence,train")
    frame = czsl_core.review(table, backbone="tiny-siglip", all=True)
    both = frame[frame.image.str.endswith("red-fence-0.png")]
    assert len(frame) == 97
    assert not {"red fence", "blue fence"} & {
        *both.suggested_attribute + " " + both.suggested_object
    }


def test_one_pair_is_refused_and_two_photos_are_not(czsl, folder):
    (table := folder / "few.csv").write_text("image,attribute,object\nred-net-0.png,red,net\n")
    assert "at least two pairs" in czsl("review", "--data", table, *TINY).err
    _add(table, "blue-net-0.png,blue,net")
    assert "of 2 labels" in czsl("review", "--data", table, *TINY).out
