"""A table's rows stay with their photos when files and folders are moved."""

import csv
import io
import shutil

import pytest
from PIL import Image

from czsl_core.collection.download import label_table
from czsl_core.collection.labels import Edit
from czsl_core.ui.options import Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.tabs.collection import intake
from czsl_core.ui.tabs.collection.shelf import Shelf

HEADER = "image,attribute,object,sku\n"
TABLE = f"{HEADER}a.png,red,cap,1\nb.png,blue,belt,2\n"


@pytest.fixture
def open_path(start):
    return lambda path: intake.open_path(start(), Limits(), "any", str(path), False)


def _shown(collection):
    labels = collection.labels
    assert all(photo.exists() or "#box" in photo.name for photo in labels.photos)
    return {labels.name_of(photo): " ".join(pair) for photo, (pair,) in labels.confirmed.items()}


def _download(collection):
    return label_table(collection.labels, {}, collection.locations)


def _rows(collection):
    return list(csv.reader(io.StringIO(_download(collection).decode("utf-8-sig"))))[1:]


def _swap(shop):
    for old, new in (("a", "spare"), ("b", "a"), ("spare", "b")):
        (shop / f"{old}.png").rename(shop / f"{new}.png")


@pytest.mark.parametrize("opened", ["", "shop.csv"], ids=["folder", "table"])
def test_a_moved_photo_keeps_its_row_and_its_correction(shop, open_path, opened):
    (shop / "shop.csv").write_text(TABLE)
    open_path(shop / opened).labels.apply([Edit("set", shop / "a.png", typed=("old", "cap"))])
    (shop / "inner").mkdir()
    for old, new in (("a.png", "inner/y.png"), ("b.png", "inner/z.png")):
        (shop / old).rename(shop / new)
    again = open_path(shop / opened)
    assert _shown(again) == {"inner/y.png": "old cap", "inner/z.png": "blue belt"}
    assert "old path for 2 photos" in again.labels.contents.notes[0]
    assert [row[:4] for row in _rows(again) if row[1]] == [
        ["inner/y.png", "old", "cap", "1"],
        ["inner/z.png", "blue", "belt", "2"],
    ]


def test_the_older_table_in_a_copy_of_the_folder_undoes_no_correction(shop, open_path, tmp_path):
    (shop / "shop.csv").write_text(TABLE)
    backup = shutil.copytree(shop, tmp_path / "backup")
    (shop / "shop.csv").write_text(TABLE.replace("red", "pink"))
    open_path(shop).labels.apply([Edit("set", shop / "a.png", typed=("old", "cap"))])
    open_path(backup)
    assert _shown(open_path(shop))["a.png"] == "old cap"


def test_boxes_move_with_their_photo(shop, open_path):
    (shop / "shop.csv").write_text('image,attribute,object,box\na.png,red,cap,"0,0,8,8"\n')
    open_path(shop)
    (shop / "a.png").rename(shop / "z.png")
    assert _shown(open_path(shop)) == {"z.png#box=0,0,8,8": "red cap"}


@pytest.mark.parametrize("table", [TABLE, f"{HEADER}b.png,red,cap,1\na.png,blue,belt,2\n"])
def test_swapped_names_keep_their_labels_whether_or_not_the_table_is_told(shop, open_path, table):
    (shop / "shop.csv").write_text(TABLE)
    open_path(shop)
    _swap(shop)
    (shop / "shop.csv").write_text(table)
    assert _shown(open_path(shop)) == {"b.png": "red cap", "a.png": "blue belt"}


@pytest.mark.parametrize("name", ["nul\0.png", "long" * 100 + ".png", "https://shop.example/9.png"])
def test_a_row_that_can_name_no_file_stops_no_other(shop, open_path, name):
    (shop / "shop.csv").write_text(f"{TABLE}{name},old,hat,3\n")
    open_path(shop)
    (shop / "a.png").rename(shop / "z.png")
    assert open_path(shop).labels.confirmed[shop / "z.png"] == (("red", "cap"),)


def test_a_retouched_photo_keeps_its_row(shop, open_path):
    (shop / "shop.csv").write_text(TABLE)
    open_path(shop)
    Image.new("RGB", (16, 16), "pink").save(shop / "a.png")
    assert _shown(open_path(shop)) == {"a.png": "red cap", "b.png": "blue belt"}


def test_a_photo_that_takes_a_deleted_ones_name_does_not_take_its_label(shop, open_path):
    (shop / "shop.csv").write_text(TABLE)
    open_path(shop)
    (shop / "b.png").replace(shop / "a.png")
    assert open_path(shop).labels.confirmed[shop / "a.png"] == (("blue", "belt"),)


def test_a_row_of_a_download_whose_path_was_edited_means_that_path(shop, open_path):
    (shop / "shop.csv").write_text(TABLE)
    lines = _download(open_path(shop)).splitlines(keepends=True)
    (shop / "shop.csv").write_bytes(lines[0] + lines[1].replace(b"a.png", b"d.png"))
    assert _shown(open_path(shop)) == {"d.png": "red cap"}


def test_a_download_finds_its_photos_with_nothing_stored(shop, open_path, tmp_path):
    (shop / "shop.csv").write_text(TABLE)
    (shop / "shop.csv").write_bytes(_download(open_path(shop)))
    shutil.rmtree(tmp_path / "runs")
    _swap(shop)
    assert _shown(open_path(shop)) == {"b.png": "red cap", "a.png": "blue belt"}


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_download_of_format_2_with_absolute_paths_doubles_nothing(
    start, shop, open_path, tmp_path, move
):
    extra = Upload((shop / "d.png").replace(tmp_path / "extra.png"), "extra.png")
    photos = intake.add_upload(start(), Limits(), open_path(shop).id, [extra], False).labels.photos
    rows = "".join(f"{photo},red,cap,confirmed,,,\n" for photo in photos)
    header = "image,attribute,object,status,proposed_attribute,proposed_object,score\n"
    (shop / "shop-labels.csv").write_text(header + rows)
    again = open_path(move(shop, tmp_path / "renamed"))
    names = ["a.png", "b.png", "c.png", "extra.png"]
    assert len(again.labels.photos) == 4
    assert sorted(_shown(again).values()) == ["red cap"] * 4
    assert [row[0] for row in _rows(again)][:3] == names[:3]
    if move is shutil.move:
        assert [row[0] for row in _rows(again)] == names


def test_an_uploaded_table_whose_photo_was_deleted_stops_nothing(start, shop, open_path, tmp_path):
    (table := tmp_path / "more.csv").write_text(f"{HEADER}a.png,red,cap,1\n")
    id_ = intake.add_upload(
        start(), Limits(), open_path(shop).id, [Upload(table, "m.csv")], False
    ).id
    (shop / "a.png").unlink()
    assert len(Shelf.of(start()).get(id_).labels.photos) == 3
