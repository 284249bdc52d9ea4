"""Finding a table's photos, and the split that paths and names give."""

import pytest

from czsl_core.data.loading import Columns, load_dataset, read_listing
from czsl_core.errors import UserError


@pytest.fixture
def listed(tmp_path, photo, table):
    """Write the photos and a table of the cells. Give each entry's path and split."""

    def read(photos, cells, name="labels.csv", **options):
        for file in photos:
            photo(file)
        path = table("image,attr,obj\n" + "".join(f"{cell},red,cap\n" for cell in cells), name)
        entries = read_listing(path, **options).entries
        return {e.path.relative_to(tmp_path).as_posix(): e.split for e in entries}

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "007.jpg",
        "007",
        "7",
        "007.JPG",
        "shop/007",
        r"C:\Users\me\shop\007.jpg",
        "/content/drive/007.jpg",
        "https://example.com/a/007.jpg?size=2",
        "/data/local-files/?d=shop%2F007.jpg",
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "annotations/labels.csv"])
def test_a_photo_near_by_is_found_by_its_name(listed, cell, name):
    assert [*listed(["images/shop/007.jpg", "images/8.jpg"], [cell], name)] == [
        "images/shop/007.jpg"
    ]


def test_a_name_that_two_photos_have_needs_their_folder(tmp_path, listed):
    photos = ["small/1.jpg", "large/1.jpg"]
    with pytest.raises(UserError, match=r"could be large/1\.jpg or small/1\.jpg") as caught:
        listed(photos, ["1"])
    assert "--photo-folder" in caught.value.hint
    for folder in ("large", tmp_path / "large"):
        assert [*listed(photos, ["1"], columns=Columns(photo_folder=folder))] == ["large/1.jpg"]


@pytest.mark.parametrize("folder", ["", "images/"])
def test_a_missing_photo_is_not_taken_for_another_of_its_name(listed, folder):
    photos = [f"{folder}{name}.jpg" for name in ("a/1", "a/2", "b/3")]
    assert [*listed(photos, ["a/1.jpg", "a/2.jpg", "a/3.jpg"])] == [*photos[:2], "a/3.jpg"]


def test_two_cells_cannot_share_one_photo(listed):
    with pytest.raises(UserError, match="another row means"):
        listed(["1.jpg"], ["/a/1.jpg", "/b/1.jpg"])


def test_an_upload_is_not_searched_beyond(tmp_path, listed):
    found = listed(["images/1.jpg"], ["1.jpg"], "up/l.csv", confine_to=tmp_path / "up")
    assert [*found] == ["up/1.jpg"]
    with pytest.raises(UserError, match="no folder of photos"):
        listed(
            [], ["1"], "up/l.csv", confine_to=tmp_path / "up", columns=Columns(photo_folder="..")
        )


@pytest.mark.parametrize("form", ["{}/1.jpg", "images/{}2017/1.jpg", "cap/shop_{}/1.jpg"])
def test_the_split_in_the_paths_is_kept(listed, form):
    expected = {form.format(split): split for split in ("train", "val", "test")}
    assert listed(expected, expected) == expected


def test_photos_uploaded_without_their_folders_keep_their_split(tmp_path, photo, listed):
    cells = [photo("train/1.jpg"), photo("test/2.jpg")]
    found = listed(["up/1.jpg", "up/2.jpg"], cells, "up/l.csv", confine_to=tmp_path / "up")
    assert found == {"up/1.jpg": "train", "up/2.jpg": "test"}


def test_one_folder_called_test_or_train_is_no_split(listed):
    photos = ["test/train/1.jpg", "test/car/2.jpg"]
    assert listed(photos, photos) == dict.fromkeys(photos)


@pytest.mark.parametrize(
    ("name", "split"),
    [("test.csv", "test"), ("Valid_labels.tsv", "val"), ("train.csv", None), ("my test.csv", None)],
)
def test_a_table_named_after_a_split_is_that_split(listed, name, split):
    assert listed(["1.jpg"], ["1.jpg"], name) == {"1.jpg": split}


@pytest.mark.parametrize(
    ("tables", "photos"),
    [
        ("{}.csv", "{}_images/1.jpg"),
        ("shop_{}.csv", "images/{}/1.jpg"),
        ("{}/metadata.csv", "{}/1.jpg"),
        ("data/labels/{}.csv", "data/{}/1.jpg"),
    ],
)
def test_each_split_may_have_its_own_table(tmp_path, photo, table, tables, photos):
    expected = {photo(photos.format(split)): split for split in ("train", "val", "test")}
    paths = [
        table("file_name,attr,obj\n1.jpg,red,cap", tables.format(s)) for s in expected.values()
    ]
    for source in (tmp_path, paths):
        assert {s.path: s.split for s in load_dataset(source).samples} == expected
    assert [sample.split for sample in load_dataset(paths[-1]).samples] == ["test"]


def test_a_competition_download_reads_its_labelled_part(tmp_path, photo, table):
    for name in ("train/1.jpg", "test/1.jpg"):
        photo(name)
    table("image_id,attr,obj\n1,red,cap", "train.csv")
    table("image_id\n1", "test.csv")
    table("image_id,attr,obj\n1,x,y", "sample_submission.csv")
    listing = read_listing(tmp_path)
    assert [(e.path, e.split) for e in listing.entries] == [(tmp_path / "train/1.jpg", None)]
    assert listing.unlabelled == (tmp_path / "test/1.jpg",)
    assert all(name in str(listing.notes) for name in ("test.csv", "sample_submission.csv"))
