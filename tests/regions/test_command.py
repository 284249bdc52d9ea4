import csv
import json
import shutil
import subprocess
import sys

import pytest

from czsl_core.data.images import load_photo
from czsl_core.data.loading import load_dataset
from czsl_core.regions import owl_vit
from tests.regions.shelf import ON_THE_SHELF, find_on_the_shelf


@pytest.fixture
def predict(czsl, trained, monkeypatch):
    monkeypatch.setattr(owl_vit, "load_detector", lambda _: find_on_the_shelf)
    return lambda *arguments: czsl("predict", "--model", trained("cams"), *arguments)


def test_a_box_is_answered_and_a_photo_that_lacks_it_is_named(predict, shelf, tiny_data):
    small = tiny_data.with_name("red-fence-6.png")
    result = predict(small, shelf, "--box", "70,40,102,72", "--json")
    refusal, answer = map(json.loads, result.out.splitlines())
    assert result.status == 1 and "outside its 32 x 32 pixels" in refusal["error"]
    assert (answer["pairs"][0]["object"], answer["box"]) == ("net", [70, 40, 102, 72])
    assert "box 70,40,102,72: blue net" in predict(shelf, "--box", "70,40,102,72").out
    assert "four numbers" in predict(shelf, "--box", "70,40").err


def test_detect_adds_regions_that_each_have_the_fields_of_an_answer(predict, shelf):
    plain = json.loads(predict(shelf, "--json").out)
    answer = json.loads(predict(shelf, "--detect", "--json").out)
    regions = answer.pop("regions")
    assert answer["pairs"][0]["score"] == pytest.approx(plain["pairs"][0]["score"], rel=1e-3)
    assert [tuple(region["box"]) for region in regions] == list(ON_THE_SHELF.values())
    assert all(region.keys() == {*plain, "box"} for region in regions)
    text = predict(shelf, "--detect", "--max-regions", 1).out
    assert "10,20,42,52" in text and "70,40,102,72" not in text


def test_the_table_has_a_row_a_box_and_reads_back_as_crops(predict, shelf, tmp_path):
    table = tmp_path / "things.csv"
    result = predict(shutil.copy(shelf, tmp_path), "--detect", "--csv", table)
    assert "Wrote 2 rows" in result.err
    heading, *_ = csv.reader(table.read_text("utf-8-sig").splitlines())
    assert heading[6:] == ["error", "left", "top", "right", "bottom"]
    crops = {" ".join(each.pair): load_photo(each.path) for each in load_dataset(table).samples}
    assert crops == {name: load_photo(shelf, box=box) for name, box in ON_THE_SHELF.items()}


@pytest.mark.slow
def test_only_a_detection_imports_transformers():
    check = "import sys, czsl_core.regions.naming; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
