import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from czsl_core.cli import main
from czsl_core.cli.data_options import DataOptions
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError


@pytest.fixture
def faulty(photo, table):
    for name in "abcde":
        photo(f"{name}.png")
    cut = photo("cut.png")
    cut.write_bytes(cut.read_bytes()[:45])
    table(photo("a.png").read_bytes(), "copy.png")
    return table(
        """image,attribute,object,split
        a.png,red,hat,train
        gone.png,red,hat,train
        cut.png,wet,hat,train
        copy.png,red,hat,test
        b.png,old,car,train
        b.png,old,car,train
        c.png,red,car,val
        d.png,red,car,test
        d.png,old,car,test
        e.png,old,cup,test"""
    )


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("unreadable", "row 3 (gone.png): there is no such file"),
        ("unreadable", "row 4 (cut.png): the file is damaged or cut short"),
        ("leak", "row 2 (a.png), row 5 (copy.png): the same photo is in train and test"),
        ("leak", "val and test share 1 unseen pair"),
        ("duplicate", "row 6 (b.png), row 7 (b.png)"),
        ("untrained-word", "row 11 (e.png): the object 'cup'"),
        ("rare-pair", "row 11 (e.png): 'old cup' has only 1 photo"),
    ],
)
def test_problems_are_reported_by_row(faulty, kind, message):
    problems = inspect_dataset(load_dataset(faulty)).problems
    assert any(p.kind == kind and p.message.startswith(message) for p in problems)


def test_warnings_leave_the_exit_status_alone(faulty, capsys):
    assert main(["inspect", "--data", str(faulty), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("images", "attributes", "objects", "pairs")] == [8, 3, 3, 5]
    assert report["splits"]["test"] == {"images": 3, "seen_pairs": 2, "unseen_pairs": 2}
    assert {"attribute": "red", "object": "hat", "train": 2, "val": 0, "test": 1} in report["grid"]
    assert main(["inspect", "--data", str(faulty)]) == 0
    text = capsys.readouterr().out
    assert ["car", "3", "2*", "."] in [line.split() for line in text.splitlines()]
    assert "gone.png" in text


def test_bad_photos_stop_training_with_the_list(faulty):
    with pytest.raises(UserError, match=r"(?s)2 photos.*row 3.*row 4"):
        DataOptions(data=[[faulty]]).load()


def test_bad_photos_can_be_skipped_and_are_still_named(faulty, caplog):
    dataset = DataOptions(data=[[faulty]], skip_bad_photos=True).load()
    assert len(dataset.samples) == 8
    assert "row 4 (cut.png)" in caplog.text


def test_only_the_splits_in_use_are_checked(faulty):
    assert len(DataOptions(data=[[faulty]]).load(splits=("test",)).split("test")) == 4


def test_skipping_cannot_leave_nothing(table):
    with pytest.raises(UserError, match=r"No photo in labels\.csv can be read"):
        DataOptions(data=[[table("image,attr,obj\nx.png,red,hat")]], skip_bad_photos=True).load()


@pytest.mark.slow
def test_inspecting_imports_no_model_library(grid):
    script = (
        "import sys; from czsl_core.cli import main; main(['inspect', '--data', sys.argv[1]]);"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, grid], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "96 images, 4 attributes, 4 objects, 16 pairs" in done.stdout


def test_labels_that_are_numbers_are_warned_of(photo, table, caplog):
    path = table(f"image,attr,obj\n{photo('a.png')},3,sku-114")
    (problem,) = (p for p in inspect_dataset(load_dataset(path)).problems if p.kind == "numbers")
    assert problem.message.startswith("Some attributes are numbers (3)")
    DataOptions(data=[[path]]).load()
    assert problem.message in caplog.text


def test_skipping_warns_of_a_word_that_loses_its_last_photo(faulty, caplog):
    faulty.write_text(faulty.read_text().replace("e.png,old,cup", "e.png,wet,car"))
    DataOptions(data=[[faulty]], skip_bad_photos=True).load()
    assert "no training photo of the attribute 'wet'" in caplog.text


def test_photos_that_were_left_out_are_a_problem_and_are_named_once(grid, photo, table, czsl):
    assert "No problems found" in czsl("inspect", "--data", grid).out
    photo("grid/unsorted/1.png")
    report = czsl("inspect", "--data", grid).out
    assert "No problems found" not in report and "Warning, left-out (1)" in report
    assert report.count("unsorted/1.png") == 1
    other = table(f"image,attr,obj\n{photo('a.png')},red,cap")
    assert czsl("inspect", "--data", grid, other).out.count("grid: Left out 1 photo") == 1


def test_samples_and_the_sheet_show_what_was_read(tmp_path, table, czsl):
    Image.new("RGB", (1024, 512), "blue").save(photo := tmp_path / "1.png")
    path = table("image,attr,obj,bbox\n1.png,red,cap,.5 .5 .5 .5\n1.png,wet,cup,")
    sheet = tmp_path / "out/sheet.png"
    flags = "--box-format", "cxcywh-fraction", "--samples", "--sheet", sheet
    assert list(map(json.loads, czsl("inspect", "--data", path, *flags).out.splitlines())) == [
        {"image": str(photo), "box": [256, 128, 768, 384], "attribute": "red", "object": "cap"},
        {"image": str(photo), "box": None, "attribute": "wet", "object": "cup"},
    ]
    rows, columns = np.nonzero((np.asarray(Image.open(sheet)) == (255, 255, 0)).all(axis=2))
    assert (np.ptp(columns), np.ptp(rows)) == (128, 64)  # The photo is drawn at a quarter size.


def test_the_sheet_never_replaces_a_photo_of_the_dataset(grid, capsys):
    before = (photo := grid / "red car/0.png").read_bytes()
    assert main(["inspect", "--data", str(grid), "--sheet", str(photo)]) == 1
    assert photo.read_bytes() == before and "another name" in capsys.readouterr().err
