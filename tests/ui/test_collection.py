"""The Collection tab in a browser."""

import shutil

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from czsl_core.ui.options import Limits
from czsl_core.ui.tabs.collection import intake
from czsl_core.ui.tabs.collection.shelf import Shelf
from tests.ui.gestures import choose, send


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


def _hold_requests(page):
    """No request reaches the server, and so no reply comes, until the result is called."""
    page.evaluate("""() => {
        const fetch = window.fetch, released = new Promise((done) => { window.release = done; });
        window.fetch = (...request) => released.then(() => fetch(...request));
    }""")
    return lambda: page.evaluate("release()")


def test_search_label_reload_download_and_train(page, folder):
    tab = _open_tab(page)
    _enter(tab.locator("#collection-path input"), folder / "nowhere")
    expect(tab).to_contain_text("There is no folder")
    tab.locator("#collection-path input").fill(str(folder))
    expect(tab).not_to_contain_text("There is no folder")
    tab.locator("#collection-path input").press("Enter")
    expect(tab).to_contain_text("photos: 96 photos")
    _press(tab, "Next")
    expect(tab).to_contain_text("Page 2 of 2")
    send(page, "By a photo", shutil.copy(folder / "green-net-1.png", folder.parent / "outside.png"))
    expect(tab).to_contain_text("Ranked by similarity to your photo")
    expect(tab.locator(".tile img").first).to_have_attribute("alt", "green-net-1.png")
    _enter(tab.locator("#collection-query input"), "red fence")
    expect(tab).to_contain_text("Ranked by the attribute 'red' and the object 'fence'")
    expect(tab).to_contain_text("Page 1 of 2")

    tiles = tab.locator(".tile input")
    tiles.nth(0).click()
    tiles.nth(6).click(modifiers=["Shift"])
    expect(tab.locator(".selection")).to_contain_text("7 selected")
    expect(tab.locator(".selection")).to_be_in_viewport()
    page.keyboard.type("<b>Crimson</b>\n")
    expect(tab.get_by_label("New object")).to_be_focused()  # It needs both words.
    page.keyboard.type("fence\n")
    expect(tab.locator(".given")).to_have_text(["✓ <b>crimson</b> fence"] * 7)
    expect(tab.locator(".tile input:checked")).to_have_count(0)
    expect(tab.get_by_label("New object")).to_have_value("")

    tab.get_by_role("radio", name="Label").check()
    tab.get_by_role("button", name="Accept all 24 shown").dblclick()
    expect(tab).to_contain_text("Confirmed (31)")
    _press(tab, "Undo")
    expect(tab).to_contain_text("Confirmed (7)")
    _press(tab, "Proposed (89)")
    _press(tab, "Accept all 48 shown")
    expect(tab).to_contain_text("Confirmed (55)")

    page.reload()
    expect(tab.get_by_role("radio", name="Label")).to_be_checked()
    expect(tab.locator("#collection-path input")).to_have_value(str(folder))
    expect(tab.get_by_role("button", name="Confirmed (55)")).to_be_visible()
    with page.expect_download() as download:
        _press(tab, "Download the labels")
    table = pd.read_csv(download.value.path())
    assert table.status.value_counts().to_dict() == {"confirmed": 55, "proposed": 41}
    assert list(table.attribute[table.image.str.contains("red-fence")]) == ["<b>crimson</b>"] * 7
    _press(tab, "Train on them")
    expect(page.locator("#train")).to_be_visible()
    expect(page.locator("#dataset-message")).to_contain_text("55 photos")
    assert len(list(folder.iterdir())) == 96


def test_a_wrong_label_in_an_upload_is_fixed_on_a_phone(
    app, visit, regular_visitor, tiny_data, folder, tmp_path
):
    wrong = tiny_data.read_text().replace("red-fence-0.png,red", "red-fence-0.png,blue")
    (folder / "labels.csv").write_text(wrong)
    for photo in folder.glob("*.png"):  # Other bytes than those that another test has labelled.
        photo.write_bytes(photo.read_bytes() + b"shop")
    shutil.make_archive(tmp_path / "shop", "zip", folder)
    workspace = app.service.visitors.find(None)
    intake.open_path(workspace, Limits(), "", str(tiny_data), False)
    page = visit(390, regular_visitor)
    page.set_viewport_size({"width": 390, "height": 740})
    tab = _open_tab(page)
    tab.get_by_label("Options").check()
    _press(tab, "New collection")
    expect(tab).to_contain_text("Start with some photos")
    send(page, "Upload a zip or photos", tmp_path / "shop.zip")
    expect(tab).to_contain_text("shop.zip: 96 photos, of which 96 came with a label")
    page.evaluate("scrollTo(0, 0)")
    expect(tab.locator(".tile img").first).to_be_in_viewport(ratio=1)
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


def _plain_photos(folder, blue):
    folder.mkdir()
    for red in range(12):
        Image.new("RGB", (32, 32), (20 * red, 9, blue)).save(folder / f"{red}.png")
    return folder


def test_a_ticked_photo_is_not_accepted_and_its_word_finds_it(page, tmp_path):
    tab = _open_tab(page)
    _enter(tab.locator("#collection-path input"), _plain_photos(tmp_path / "ticked", 50))
    expect(tab).to_contain_text("ticked: 12 photos")
    tab.get_by_role("radio", name="Label").check()
    tab.get_by_label("Your attributes").fill("red")
    _enter(tab.get_by_label("Your objects"), "net")
    expect(tab.locator(".group h3")).to_have_text(["red net"])
    tab.get_by_alt_text("7.png").click()
    tab.locator(".group").get_by_role("button", name="Accept").click()
    expect(tab).to_contain_text("Confirmed (11)")
    expect(tab.locator(".tile.proposed:has(:checked) img")).to_have_attribute("alt", "7.png")
    _enter(tab.get_by_label("New object"), "sku-114")
    expect(tab).to_contain_text("Confirmed (12)")
    tab.get_by_role("radio", name="Search").check()
    _enter(tab.locator("#collection-query input"), "sku-114")
    expect(tab).to_contain_text("Ranked by the object")
    expect(tab.locator(".tile img").first).to_have_attribute("alt", "7.png")


def test_a_renamed_folder_is_followed_and_each_browser_tab_keeps_its_own(
    visit, regular_visitor, tmp_path
):
    pages = {name: visit(visitor=regular_visitor) for name in ("first", "second")}
    for blue, (name, page) in enumerate(pages.items(), start=100):
        tab = _open_tab(page)
        _enter(tab.locator("#collection-path input"), _plain_photos(tmp_path / name, blue))
        expect(tab).to_contain_text(f"{name}: 12 photos")
    page, renamed = pages["first"], (tmp_path / "first").rename(tmp_path / "renamed")
    tab = page.locator("#collection")
    tab.get_by_role("radio", name="Label").check()
    expect(tab.locator(".tile.proposed img")).to_have_count(12)
    with page.expect_download() as download:
        _press(tab, "Download the labels")
    assert set(pd.read_csv(download.value.path()).image) == {p.name for p in renamed.iterdir()}

    pages["second"].reload()
    expect(pages["second"].locator("#collection-summary")).to_contain_text("second: 12 photos")
    choose(pages["second"], "Your collections", "renamed")
    expect(pages["second"].locator("#collection-path input")).to_have_value(str(renamed))
    expect(pages["second"].locator("#collection-summary")).to_contain_text("renamed: 12 photos")


def test_late_replies_and_a_second_tab_lose_no_label(app, visit, regular_visitor, tmp_path):
    for name, blue in (("mine", 0), ("other", 200)):
        (tmp_path / name).mkdir()
        for red in range(30):
            Image.new("RGB", (32, 32), (8 * red, 9, blue)).save(tmp_path / name / f"{red}.png")
    page = visit(visitor=regular_visitor)
    tab = _open_tab(page)
    _enter(tab.locator("#collection-path input"), tmp_path / "mine")
    expect(tab).to_contain_text("mine: 30 photos")
    tab.get_by_role("radio", name="Label").check()
    expect(tab.locator(".tile.proposed")).to_have_count(24)
    shelf = Shelf.of(app.service.visitors.find(None))
    mine = shelf.latest().id
    first, second = (tab.locator(".tile img").nth(at).get_attribute("alt") for at in (0, 1))

    # What a second tab does: it opens another collection.
    intake.open_path(app.service.visitors.find(None), Limits(), "", str(tmp_path / "other"), False)

    release = _hold_requests(page)
    tab.get_by_alt_text(first, exact=True).click()
    page.keyboard.type("entered\n")
    tab.get_by_alt_text(second, exact=True).click()
    page.keyboard.type("typed")
    release()
    expect(tab.locator(".tile.confirmed")).to_have_count(1)
    expect(tab.get_by_label("New attribute")).to_have_value("typed")
    expect(tab.get_by_label("New attribute")).to_be_focused()
    expect(tab.locator(".tile:has(:checked) img")).to_have_attribute("alt", second)
    release = _hold_requests(page)
    group = tab.locator(".group", has=page.get_by_alt_text(second, exact=True))
    group.get_by_role("button", name="Accept").click()
    tab.get_by_role("button", name="Accept all").dblclick()  # It still shows the old proposal.
    release()
    expect(tab).to_contain_text("Confirmed (24)")

    app.service.visitors.find(None).collection = None  # As after a restart.
    _press(tab, "Confirmed (24)")
    expect(tab.locator(".tile.confirmed")).to_have_count(24)
    with page.expect_download() as download:
        _press(tab, "Download the labels")
    assert download.value.suggested_filename == "mine-labels.csv"
    table = pd.read_csv(download.value.path())
    attributes = dict(zip(table.image.str.rpartition("/")[2], table.attribute, strict=True))
    assert (len(table), attributes[first], attributes[second]) == (30, "entered", "typed")
    assert len(shelf.get(mine).labels.confirmed) == 24
