"""The Collection tab: a path through it in a browser, and what the server keeps."""

import shutil
import zipfile

import pandas as pd
import pytest
from playwright.sync_api import expect

from czsl_core.errors import UserError
from czsl_core.ui.options import Limits
from czsl_core.ui.state.workspace import Visitors
from czsl_core.ui.tabs.collection import commands, state
from tests.ui.gestures import wait_until_ready

PUBLIC = Limits(public=True)


@pytest.fixture
def folder(tiny_data, tmp_path):
    photos = shutil.copytree(tiny_data.parent, tmp_path / "photos")
    (photos / tiny_data.name).unlink()
    return photos


def _open_tab(page):
    page.get_by_role("tab", name="Collection").click()
    return page.locator("#collection")


def _enter(box, text):
    box.fill(str(text))
    box.press("Enter")


def _press(tab, name):
    tab.get_by_role("button", name=name).first.click()


def test_search_label_reload_download_and_train(page, folder):
    tab = _open_tab(page)
    _enter(tab.locator("#collection-path input"), folder)
    expect(tab).to_contain_text("photos: 96 photos")
    _press(tab, "Next")
    expect(tab).to_contain_text("Page 2 of 2")
    _enter(tab.locator("#collection-query input"), "red fence")
    expect(tab).to_contain_text("Ranked by the attribute 'red' and the object 'fence'")
    expect(tab).to_contain_text("Page 1 of 2")

    tiles = tab.locator(".tile input")
    tiles.nth(0).click()
    tiles.nth(6).click(modifiers=["Shift"])
    expect(tab.locator(".selection")).to_contain_text("7 selected")
    expect(tab.locator(".selection")).to_be_in_viewport()
    _enter(tab.get_by_label("New attribute"), "<b>Crimson</b>")
    expect(tab.locator("#collection-message")).to_contain_text("needs both words")
    _enter(tab.get_by_label("New object"), "fence")
    expect(tab.locator(".given")).to_have_text(["✓ <b>crimson</b> fence"] * 7)
    expect(tab.locator(".tile input:checked")).to_have_count(0)
    expect(tab.get_by_label("New object")).to_have_value("")

    tab.get_by_role("radio", name="Label").check()
    _press(tab, "Accept all 24 shown")
    expect(tab).to_contain_text("Confirmed (31)")
    _press(tab, "Undo")
    expect(tab).to_contain_text("Confirmed (7)")
    _press(tab, "Proposed (89)")
    _press(tab, "Accept all 48 shown")
    expect(tab).to_contain_text("Confirmed (55)")

    page.reload()
    wait_until_ready(page)
    tab = _open_tab(page)
    expect(tab.locator(".tile")).to_have_count(48)
    with page.expect_download() as download:
        _press(tab, "Download the labels")
    table = pd.read_csv(download.value.path())
    assert table.status.value_counts().to_dict() == {"confirmed": 55, "proposed": 41}
    assert list(table.attribute[table.image.str.contains("red-fence")]) == ["<b>crimson</b>"] * 7
    _press(tab, "Train on them")
    expect(page.locator("#train")).to_be_visible()
    expect(page.locator("#dataset-message")).to_contain_text("55 photos")
    assert len(list(folder.iterdir())) == 96


def test_a_wrong_label_in_an_upload_is_fixed_on_a_phone(page, tiny_data, folder, tmp_path):
    wrong = tiny_data.read_text().replace("red-fence-0.png,red", "red-fence-0.png,blue")
    (folder / "labels.csv").write_text(wrong)
    page.set_viewport_size({"width": 390, "height": 800})
    tab = _open_tab(page)
    with page.expect_file_chooser() as chooser:
        _press(tab, "Upload a zip or photos")
    chooser.value.set_files(shutil.make_archive(tmp_path / "shop", "zip", folder))
    expect(tab).to_contain_text("shop.zip: 96 photos, of which 96 came with a label")
    tab.get_by_role("radio", name="Review").check()
    suspect = tab.locator(".suspects .tile").first
    expect(suspect.get_by_role("img")).to_have_attribute("alt", "red-fence-0.png")
    expect(suspect).to_contain_text("The attribute is in doubt")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    _press(suspect, "Change to red fence")
    expect(tab.get_by_alt_text("red-fence-0.png")).to_have_count(0)
    with page.expect_download() as download:
        _press(tab, "Download the labels")
    assert (
        pd.read_csv(download.value.path(), index_col="image").attribute["red-fence-0.png"] == "red"
    )


def _set_first(collection, /, **click):
    sent = {"name": "set", "collection": collection.key, "photos": [[0, None]]}
    commands.apply(collection, commands.Click.of(sent | {"attribute": "a", "object": "b"} | click))


def test_the_collection_and_its_labels_outlast_a_restart(folder, tmp_path):
    def start():
        return Visitors(tmp_path, tmp_path / "runs").admit(None)

    workspace = start()
    state.open_path(workspace, Limits(), shutil.make_archive(tmp_path / "z", "zip", folder), False)
    _set_first(workspace.collection)
    with pytest.raises(UserError, match="no folder or file"):
        state.open_path(workspace, Limits(), str(tmp_path / "nowhere"), False)
    (tmp_path / "z.zip").unlink()
    ((photo, pairs),) = state.current(start()).labels.confirmed.items()
    assert (photo.name, photo.is_file(), pairs) == ("blue-board-0.png", True, (("a", "b"),))


def test_a_click_on_a_page_of_another_collection_changes_nothing(folder, tmp_path):
    workspace = Visitors(tmp_path, tmp_path / "runs").admit(None)
    state.open_path(workspace, Limits(), str(folder), False)
    old_key = workspace.collection.key
    (folder / "blue-board-0.png").unlink()
    state.reopen(workspace, Limits(), False)
    with pytest.raises(UserError, match="has changed"):
        _set_first(workspace.collection, collection=old_key)
    assert not workspace.collection.labels.confirmed


def test_in_public_a_visitor_has_only_their_own_uploads(folder, tmp_path, monkeypatch):
    visitors, photos = Visitors(tmp_path, None), sorted(folder.iterdir())
    first, second = visitors.admit("a" * 32), visitors.admit("b" * 32)

    def upload(*files):
        state.open_upload(first, PUBLIC, [state.Upload(file, file.name) for file in files], False)
        return first.collection.labels

    with pytest.raises(UserError, match="reads no folder"):
        state.open_path(first, PUBLIC, str(folder), False)
    with zipfile.ZipFile(tmp_path / "mine.zip", "w") as zipped:
        zipped.write(photos[0], "mine.png")
        zipped.writestr("labels.csv", f"image,attribute,object\n{photos[1]},red,net\n")
    (unpacked,) = upload(tmp_path / "mine.zip").photos
    assert unpacked.name == "mine.png"
    assert state.current(second) is None

    assert len(upload(*photos[:3]).photos) == 3
    assert not unpacked.exists()
    monkeypatch.setattr(state, "PUBLIC_PHOTOS", 3)
    with pytest.raises(UserError, match="limit of 3"):
        upload(*photos[:4])
    assert all(photo.exists() for photo in first.collection.labels.photos)
