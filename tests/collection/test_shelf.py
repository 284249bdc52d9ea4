"""What the app keeps of collections: uploads, restarts, visitors, and files of earlier releases."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest

from czsl_core.collection.download import label_table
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


@pytest.fixture
def start(tmp_path):
    return lambda: Visitors(tmp_path, tmp_path / "runs", 10).admit(None)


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
    assert list(map(labels.name_of, labels.photos)) == ["a.png", "b.png", "c.png", "upload-3/a.png"]
    assert _shown(labels) == {"a.png": (("a", "b"),), "b.png": (("green", "cap"),)}
    assert b'"b.png","green","cap","7"' in label_table(labels, {}, collection.locations)
    assert len(_upload(workspace, "", c).labels.photos) == 1


def test_uploads_stay_with_a_folder_that_moves_until_a_new_collection_is_asked_for(
    start, shop, tmp_path
):
    workspace, extra = start(), (shop / "d.png").replace(tmp_path / "extra.png")
    opened = intake.open_path(workspace, OWNER, "", str(shop), False)
    _upload(workspace, opened.id, extra)
    moved = str(shop.rename(tmp_path / "moved"))
    assert len(intake.open_path(workspace, OWNER, opened.id, moved, False).labels.photos) == 4
    assert len(intake.open_path(workspace, OWNER, "", moved, False).labels.photos) == 3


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


@pytest.mark.parametrize("version", [1, 2])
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
    assert not unpacked.exists()
    monkeypatch.setattr(intake, "PUBLIC_PHOTOS", 3)
    with pytest.raises(UserError, match="limit of 3"):
        _upload(first, new.id, photos[3], limits=PUBLIC)
    assert sorted(first.kept.rglob("*.png")) == _latest(first).photos
