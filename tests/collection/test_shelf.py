"""What the app keeps of collections: uploads, restarts, visitors, and files of earlier releases."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from czsl_core.collection.download import label_table
from czsl_core.collection.labels import Edit
from czsl_core.errors import UserError
from czsl_core.ui.options import Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Visitors
from czsl_core.ui.tabs.collection import commands, intake
from czsl_core.ui.tabs.collection.shelf import Shelf

FIXTURES = Path(__file__).parents[1] / "fixtures"
OWNER, PUBLIC = Limits(), Limits(public=True)
STORED = {
    "a.png": (("red", "cap"),),
    "c.png": (("blue", "cap"),),
    "d.png": (("woven", "belt"), ("yellow", "belt")),
}


def _upload(workspace, current, *files, limits=OWNER):
    uploads = [Upload(file, file.name) for file in files]
    return intake.add_upload(workspace, limits, current, uploads, False)


def _set_first(collection, photo_id=None):
    selected = [[photo_id or collection.id_of[collection.labels.photos[0]], None]]
    sent = {"name": "set", "collection": collection.id, "selected": selected}
    commands.apply(collection, commands.Click.of(sent | {"attribute": "a", "object": "b"}))


def _latest(workspace):
    shelf = Shelf.of(workspace)
    return shelf.get(shelf.latest().id).labels


def _shown(labels):
    return {labels.name_of(photo): pairs for photo, pairs in labels.confirmed.items()}


def test_uploads_add_up_and_outlast_a_restart(start, shop, tmp_path):
    workspace, (a, b, c, d) = start(), sorted(shop.iterdir())
    first = _upload(workspace, "", a, b)
    _set_first(first)
    (tmp_path / "more.csv").write_text("image,attribute,object,sku\nb.png,green,cap,7\n")
    for files in ([a, b, c], [d.replace(a)], [tmp_path / "more.csv"]):
        collection = _upload(workspace, first.id, *files)
    assert len(collection.labels.history) == 1
    with pytest.raises(UserError, match="no folder or file"):
        intake.open_path(workspace, OWNER, first.id, str(tmp_path / "nowhere"), False)

    labels = _latest(start())
    assert list(map(labels.name_of, labels.photos)) == ["a.png", "b.png", "c.png", "upload-2/a.png"]
    assert _shown(labels) == {"a.png": (("a", "b"),), "b.png": (("green", "cap"),)}
    assert b'"b.png","green","cap","7"' in label_table(labels, {}, collection.locations)
    assert len(_upload(workspace, "", c).labels.photos) == 1


def test_photos_that_are_sent_again_keep_the_table_that_came_after_them(start, shop, tmp_path):
    workspace, photos = start(), sorted(shop.iterdir())
    (tmp_path / "more.csv").write_text("image,attribute,object\nb.png,green,cap\n")
    first = _upload(workspace, "", *photos)
    for files in ([tmp_path / "more.csv"], photos):
        _upload(workspace, first.id, *files)
    assert _shown(_latest(start())) == {"b.png": (("green", "cap"),)}


def test_uploads_stay_with_a_folder_that_moves_until_a_new_collection_is_asked_for(
    start, shop, tmp_path
):
    workspace, extra = start(), (shop / "d.png").replace(tmp_path / "extra.png")
    opened = intake.open_path(workspace, OWNER, "", str(shop), False)
    _upload(workspace, opened.id, extra)
    moved = str(shop.rename(tmp_path / "moved"))
    assert len(intake.open_path(workspace, OWNER, opened.id, moved, False).labels.photos) == 4
    assert len(intake.open_path(workspace, OWNER, "", moved, False).labels.photos) == 3


@pytest.fixture
def with_upload(start, shop, tmp_path):
    """The id of a collection of a.png to c.png in the shop, and of one upload."""
    workspace, extra = start(), (shop / "d.png").replace(tmp_path / "extra.png")
    opened = intake.open_path(workspace, OWNER, "", str(shop), False)
    return _upload(workspace, opened.id, extra).id


def _names(collection):
    return list(map(collection.labels.name_of, collection.labels.photos))


@pytest.mark.parametrize("pressed_new", [False, True])
def test_a_folder_that_moved_far_is_known_by_its_photos(
    start, shop, tmp_path, with_upload, pressed_new
):
    moved = shutil.copytree(shop, tmp_path / "other disk" / "photos")
    shutil.rmtree(shop)
    left = Shelf.of(start()).get(with_upload)
    assert _names(left) == ["extra.png"]
    assert "is no longer there" in left.labels.contents.notes[0]

    found = intake.open_path(start(), OWNER, "" if pressed_new else with_upload, str(moved), False)
    assert (found.id, _names(found)) == (with_upload, ["a.png", "b.png", "c.png", "extra.png"])


@pytest.mark.parametrize(("copied", "is_away"), [("a", False), ("a", True), ("abc", False)])
def test_a_folder_of_copies_is_another_collection(
    start, shop, tmp_path, with_upload, copied, is_away
):
    (copies := tmp_path / "copies").mkdir()
    for name in copied:
        shutil.copy(shop / f"{name}.png", copies)
    if is_away:
        shop.rename(tmp_path / "renamed")
    Shelf.of(start()).get(with_upload).labels.use_words(["mine"], [])
    other = intake.open_path(start(), OWNER, with_upload, str(copies), False)
    other.labels.use_words(["theirs"], [])
    assert Shelf.of(start()).get(with_upload).labels.words == (("mine",), ())
    assert _names(other) == [f"{name}.png" for name in copied]
    assert _names(Shelf.of(start()).get(with_upload)) == ["a.png", "b.png", "c.png", "extra.png"]


def test_other_photos_at_a_collections_path_do_not_take_its_uploads(
    start, shop, tmp_path, with_upload
):
    (tmp_path / "archive").mkdir()
    moved = shop.rename(tmp_path / "archive" / "shop")
    shop.mkdir()
    Image.new("RGB", (16, 16), "black").save(shop / "a.png")
    assert "now holds other photos" in _latest(start()).contents.notes[0]
    assert _names(intake.open_path(start(), OWNER, with_upload, str(shop), False)) == ["a.png"]
    assert intake.open_path(start(), OWNER, with_upload, str(moved), False).id == with_upload


def test_a_table_that_is_edited_while_it_is_open_is_read_again(start, shop):
    (shop / "shop.csv").write_text("image,attribute,object\na.png,red,cap\n")
    workspace = start()
    intake.open_path(workspace, OWNER, "", str(shop), False)
    (shop / "shop.csv").write_text("image,attribute,object\na.png,old,cap\n")
    assert _shown(_latest(workspace)) == {"a.png": (("old", "cap"),)}


def test_a_click_on_a_photo_that_has_since_been_replaced_changes_nothing(start, shop):
    workspace = start()
    old = intake.open_path(workspace, OWNER, "", str(shop), False)
    (shop / "b.png").replace(shop / "a.png")
    new = intake.reopen(workspace, OWNER, old.id, False)
    with pytest.raises(UserError, match="had changed"):
        _set_first(new, old.id_of[shop / "a.png"])
    assert not new.labels.confirmed


@pytest.mark.parametrize("version", [1, 2, 3])
def test_what_each_release_stored_opens_whole(start, tmp_path, version):
    shutil.copytree(FIXTURES / f"labels-format-{version}", tmp_path / "runs/.app/collection")
    labels = _latest(start())
    assert _shown(labels) == STORED
    assert labels.words == (("red", "yellow"), ("cap", "belt"))
    assert [photo.name for photo in labels.photos if labels.is_reviewed(photo)] == ["a.png"]


def test_a_folders_labels_of_format_1_are_carried_over_once(start, tmp_path):
    shop = shutil.copytree(next(FIXTURES.glob("labels-format-1/uploads/*")), tmp_path / "shop")
    name = hashlib.sha256(f"['{shop / 'shop.csv'}']".encode()).hexdigest()[:16]
    old = tmp_path / f"runs/.app/collection/labels/{name}.json"
    old.parent.mkdir(parents=True)
    old.write_bytes(saved := next(FIXTURES.glob("labels-format-1/labels/*")).read_bytes())

    def open_it(path):
        return intake.open_path(start(), OWNER, "", str(path), False)

    (shop / "d.png").rename(tmp_path / "away.png")
    _set_first(open_it(shop))
    (tmp_path / "away.png").rename(shop / "d.png")
    open_it(shop)
    moved = open_it(shop.rename(tmp_path / "moved"))
    assert _shown(moved.labels) == STORED | {"a.png": (("a", "b"),)}
    assert old.read_bytes() == saved

    old.write_bytes(saved[:20])
    with pytest.raises(UserError, match="damaged"):
        open_it((tmp_path / "moved").rename(shop))


def _save_format_1(tmp_path, folder, labels):
    name = hashlib.sha256(f"['{folder}']".encode()).hexdigest()[:16]
    file = tmp_path / f"runs/.app/collection/labels/{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"format_version": 1, "labels": labels}))


@pytest.mark.parametrize("from_table", [False, True])
def test_copies_with_different_labels_in_format_1_keep_both(start, shop, tmp_path, from_table):
    shutil.copy(shop / "a.png", shop / "copy.png")
    both = {"a.png": (("red", "cap"),), "copy.png": (("old", "hat"),)}
    if from_table:
        (shop / "shop.csv").write_text("image,attribute,object\ncopy.png,old,hat\n")
    _save_format_1(tmp_path, shop, {"a.png": both["a.png"]} if from_table else both)
    intake.open_path(start(), OWNER, "", str(shop), False)
    moved = shop.rename(tmp_path / "moved")
    labels = _latest(start())
    assert _shown(labels) == both
    assert labels.conflicts() == {moved / "a.png": list(both.values())}

    labels.apply([Edit("set", moved / "a.png", ("red", "cap"))])
    labels = _latest(start())
    assert (_shown(labels), labels.conflicts()) == (dict.fromkeys(both, both["a.png"]), {})


def test_two_folders_that_disagreed_in_format_1_keep_their_own_labels(start, shop, tmp_path):
    said = {shop: (("red", "cap"),), shutil.copytree(shop, tmp_path / "other"): (("old", "hat"),)}
    for folder, label in said.items():
        _save_format_1(tmp_path, folder, {"a.png": label})
    for folder, label in [*said.items()] * 2:
        labels = intake.open_path(start(), OWNER, "", str(folder), False).labels
        assert _shown(labels) == {"a.png": label}
    assert list(labels.conflicts().values()) == [list(said.values())]


def test_in_public_a_collection_past_the_limit_is_refused_and_none_is_deleted(
    shop, tmp_path, monkeypatch
):
    monkeypatch.setattr(intake, "PUBLIC_COLLECTIONS", 2)
    guest, (a, b, c, _) = Visitors(tmp_path, None, 10).admit("a" * 32), sorted(shop.iterdir())
    first, _ = (_upload(guest, "", photo, limits=PUBLIC) for photo in (a, b))
    with pytest.raises(UserError, match="keeps 2 collections"):
        _upload(guest, "", c, limits=PUBLIC)
    assert sorted(photo.name for photo in guest.kept.rglob("*.png")) == ["a.png", "b.png"]
    assert [each.name for each in Shelf.of(guest).origins()] == ["Your photos 2", "Your photos"]
    assert len(_upload(guest, first.id, c, limits=PUBLIC).labels.photos) == 2


def test_in_public_a_visitor_has_only_their_own_uploads(shop, tmp_path, monkeypatch):
    visitors, photos = Visitors(tmp_path, None, 10), sorted(shop.iterdir())
    first, second = visitors.admit("a" * 32), visitors.admit("b" * 32)
    with pytest.raises(UserError, match="reads no folder"):
        intake.open_path(first, PUBLIC, "", str(shop), False)
    with zipfile.ZipFile(tmp_path / "mine.zip", "w") as zipped:
        zipped.write(photos[0], "mine.png")
        zipped.writestr("labels.csv", f"image,attribute,object\n{photos[1]},red,net\n")
    mine = _upload(first, "", tmp_path / "mine.zip", limits=PUBLIC)
    (unpacked,) = mine.labels.photos
    assert unpacked.name == "mine.png"
    assert unpacked.is_relative_to(first.kept)
    with pytest.raises(UserError, match="no longer here"):
        Shelf.of(second).get(mine.id)

    new = _upload(first, "", *photos[:3], limits=PUBLIC)
    assert Shelf.of(first).get(mine.id).labels.photos == [unpacked]
    monkeypatch.setattr(intake, "PUBLIC_PHOTOS", 3)
    with pytest.raises(UserError, match="limit of 3"):
        _upload(first, new.id, photos[3], limits=PUBLIC)
    assert sorted(first.kept.rglob("*.png")) == sorted([unpacked, *_latest(first).photos])
