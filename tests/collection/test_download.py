import csv
import io
import os
import shutil

import pytest

from czsl_core.collection.contents import Location
from czsl_core.collection.download import label_table, training_table
from czsl_core.collection.labelling import Proposal
from czsl_core.collection.labels import Edit
from czsl_core.data.loading import Columns, read_listing

TABLE = """sku,File,state,object,status,change,set
007,./a.png,Pink,cap,sold,-5,testing
008,b.png,green;woven,Cap,new,+1.5,training
009,c.png,,belt,new,=1+1,
010,,,,no photo yet,,
"""


def _download(labels, path, proposals=None):
    return label_table(labels, proposals or {}, [Location(path)])


def _rows(content):
    """Without the last column, of fingerprints, which test_relinking.py is about."""
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))
    assert rows[0][-1] == "czsl_fingerprint"
    return [",".join(row[:-1]) for row in rows]


def test_the_download_can_replace_the_users_table(shop, open_labels):
    (shop / "shop.csv").write_text(TABLE)
    labels = open_labels(shop)
    labels.apply([Edit("set", shop / "a.png", ("pink", "cap"), ("=red", ""))])
    labels.apply([Edit("set", shop / "d.png", typed=("yellow", "belt"))])
    proposals = {shop / "c.png": Proposal(("blue", "belt"), 0.5)}
    content = _download(labels, shop, proposals)
    assert _rows(content) == [
        "sku,File,state,object,status,change,set,czsl_status,proposed_attribute,proposed_object,score",
        "007,./a.png,'=red,cap,sold,-5,testing,confirmed,,,",
        "008,b.png,green;woven,Cap,new,+1.5,training,confirmed,,,",
        "009,c.png,,belt,new,'=1+1,,proposed,blue,belt,0.5000",
        "010,,,,no photo yet,,,unlabelled,,,",
        ",d.png,yellow,belt,,,training,confirmed,,,",
    ]
    (shop / "shop.csv").write_bytes(content)
    assert read_listing(shop).entries[0].pair == ("=red", "cap")
    assert _download(open_labels(shop), shop, proposals) == content


@pytest.mark.parametrize("newer", ["shop.csv", "shop-labels.csv"])
def test_a_download_saved_beside_the_table_hides_nothing(shop, open_labels, newer):
    (shop / "shop.csv").write_text(TABLE)
    labels = open_labels(shop)
    labels.apply([Edit("set", shop / name, typed=("old", "hat")) for name in ("a.png", "d.png")])
    (shop / "shop-labels.csv").write_bytes(_download(labels, shop))
    os.utime(shop / newer, (4e9, 4e9))
    again = open_labels(shop)
    assert (again.confirmed, again.halves) == (labels.confirmed, labels.halves)
    assert sorted(_rows(_download(again, shop))) == sorted(_rows(_download(labels, shop)))


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("image,object\na.png,cap\nb.png,belt", ["a.png,cap,old", "b.png,belt,"]),
        (
            "image,label\na.png,red cap\nb.png,blue belt",
            ["a.png,old cap,old,cap", "b.png,blue belt,blue,belt"],
        ),
    ],
)
def test_other_layouts_keep_their_columns(shop, open_labels, table, rows):
    (shop / "shop.csv").write_text(table)
    labels = open_labels(shop)
    labels.apply([Edit("set", shop / "a.png", typed=("old", "cap"))])
    content = _download(labels, shop)
    assert [row.rsplit(",", 4)[0] for row in _rows(content)[1:3]] == rows
    (shop / "shop.csv").write_bytes(content)
    assert read_listing(shop).entries[0].pair == ("old", "cap")


def test_a_folder_with_no_table_gives_one_that_trains_after_a_rename(shop, open_labels, tmp_path):
    labels = open_labels(shop)
    labels.apply([Edit("set", shop / "a.png", typed=("red", "cap"))])
    (shop / "labels.csv").write_bytes(content := _download(labels, shop))
    assert _rows(content)[:2] == [
        "image,attribute,object,status,proposed_attribute,proposed_object,score",
        "a.png,red,cap,confirmed,,,",
    ]
    moved = shop.rename(tmp_path / "moved")
    elsewhere = shutil.copy(moved / "labels.csv", tmp_path / "elsewhere.csv")
    beside = read_listing(moved)
    apart = read_listing(elsewhere, columns=Columns(photo_folder=moved))
    for listing in (beside, apart):
        assert [(entry.path, entry.pair) for entry in listing.entries] == [
            (moved / "a.png", ("red", "cap"))
        ]
        assert len(listing.unlabelled) == 3


@pytest.mark.parametrize(
    ("listed", "images"), [("abcd", "{}"), ("ab", "images/{}.png")], ids=["all", "some"]
)
def test_ids_stay_ids_unless_other_rows_need_paths(shop, open_labels, listed, images):
    (shop / "images").mkdir()
    for photo in shop.glob("*.png"):
        photo.rename(shop / "images" / photo.name)
    rows = "".join(f"{stem},red,cap\n" for stem in listed)
    (shop / "shop.csv").write_text(f"image,attribute,object\n{rows}")
    (shop / "shop.csv").write_bytes(content := _download(open_labels(shop), shop))
    assert [row.split(",")[0] for row in _rows(content)[1:]] == list(map(images.format, "abcd"))
    expected = [shop / "images" / f"{stem}.png" for stem in listed]
    assert [entry.path for entry in read_listing(shop).entries] == expected


def test_boxes_and_rows_of_several_photos_are_labelled_one_by_one(shop, open_labels, tmp_path):
    (shop / "shop.csv").write_text(
        'image,attribute,object,box\na.png,red,cap,"0,0,8,8"\na.png,red,cap,"8,8,16,16"\n'
        "b.png;c.png,blue,belt,\n"
    )
    labels = open_labels(shop)
    changed = shop / "a.png#box=8,8,16,16", shop / "c.png"
    labels.apply([Edit("set", photo, typed=("old, worn", "")) for photo in changed])
    assert len(labels.photos) == 5
    (tmp_path / "train.csv").write_bytes(training_table(labels))
    (shop / "shop.csv").write_bytes(_download(labels, shop))
    for table in (shop, tmp_path / "train.csv"):
        assert [(entry.path.name, entry.attribute) for entry in read_listing(table).entries] == [
            ("a.png#box=0,0,8,8", "red"),
            ("a.png#box=8,8,16,16", "old, worn"),
            ("b.png", "blue"),
            ("c.png", "old, worn"),
        ]


def test_a_corrected_attribute_stays_in_its_field(shop, open_labels):
    (shop / "shop.csv").write_text(
        "image,object,score,colour,colour_score,material,material_score\na.png,cap,1,red,1,wool,1"
    )
    labels = open_labels(shop)
    labels.apply([Edit("set", shop / "a.png", ("wool", "cap"), ("felt", ""))])
    assert _rows(_download(labels, shop))[1].startswith("a.png,cap,1,red,1,felt,1,confirmed")
