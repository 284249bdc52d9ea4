"""Boxes and pasted photos, in a browser and through the API."""

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from czsl_core.errors import UserError
from czsl_core.regions import owl_vit
from czsl_core.ui.components.markup import percent
from czsl_core.ui.state.marks import Mark
from tests.regions.shelf import ON_THE_SHELF, find_on_the_shelf, make_shelf
from tests.ui.gestures import enter, open_tab, press, send_photo, use_words


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    monkeypatch.setattr(owl_vit, "load_detector", lambda _: find_on_the_shelf)


@pytest.fixture(scope="module")
def shelf(tiny_data, tmp_path_factory):
    return make_shelf(tiny_data.parent, tmp_path_factory.mktemp("shelf"))


def on_screen(page, x, y):
    """Where a pixel of the shelf, which is 120 x 80, is shown."""
    page.evaluate("scrollTo(0, 0)")
    frame = page.locator("#photo img").bounding_box()
    scale = min(frame["width"] / 120, frame["height"] / 80)
    across = frame["x"] + frame["width"] / 2 + (x - 60) * scale
    return across, frame["y"] + frame["height"] / 2 + (y - 40) * scale


def drag_a_finger(page, start, end):
    session = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        touches = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


def test_every_tab_answers_for_a_marked_or_a_found_box(page, registry, shelf, photo):
    whole = registry.shared("cams").predict(shelf, vocabulary="model")
    headline, labels = page.locator("#answer h2"), page.locator("#things button")
    use_words(page, "Model’s")
    send_photo(page, shelf)
    page.wait_for_function("document.querySelector('#photo img')?.naturalWidth === 120")

    page.mouse.move(*on_screen(page, 42, 52))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 10, 20))
    page.mouse.up()
    expect(headline).to_have_text("red fence")
    marked = page.evaluate("czsl.box")
    page.context.new_cdp_session(page).send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    drag_a_finger(page, on_screen(page, 70, 40), on_screen(page, 102, 72))
    assert page.evaluate("czsl.box") == marked  # A finger scrolls, until the button is pressed.
    press(page, "Draw a box")
    drag_a_finger(page, on_screen(page, 70, 40), on_screen(page, 102, 72))
    expect(headline).to_have_text("blue net")
    press(page, "Whole photo")
    expect(page.locator("#ranking .pair .label")).to_contain_text([p.name for p in whole.pairs])
    expect(page.locator("#answer .confidence")).to_have_text(percent(whole.pairs[0].score))

    page.get_by_label("Find objects").check()
    expect(labels).to_have_text(list(ON_THE_SHELF))
    corner, drawn = on_screen(page, 10, 20), page.locator(".thing").first.bounding_box()
    assert (drawn["x"], drawn["y"]) == pytest.approx(corner, abs=1)
    page.mouse.click(*on_screen(page, 20, 40))
    expect(headline).to_have_text("red fence")
    # Other words rename the same boxes, and the labels are then laid out again.
    use_words(page, "Typed")
    enter(page, "Attributes", "extraordinarily and quite remarkably bright")
    enter(page, "Objects", "fence, net")
    expect(labels).to_contain_text(["extraordinarily"] * 2)
    picture = page.locator("#things").bounding_box()
    for label in (each.bounding_box() for each in labels.all()):
        assert label["x"] + label["width"] <= picture["x"] + picture["width"] + 1
    use_words(page, "Model’s")
    expect(labels).to_have_text(list(ON_THE_SHELF))
    labels.last.click()
    for tab, selector, words in (
        ("Compare", ".model-answer h2", ["blue net", "blue net"]),
        ("Attention", "#evidence figcaption b", ["blue", "net"]),
        ("Open world", "#filtered .label", ["blue net"]),
    ):
        open_tab(page, tab)
        expect(page.locator(selector)).to_contain_text(words)

    page.get_by_label("Find objects").uncheck()
    expect(labels).to_have_count(0)
    send_photo(page, photo)
    expect(page.locator("#filtered .label").first).to_contain_text("red fence")
    expect(page.get_by_role("button", name="Whole photo")).to_be_hidden()


def test_ctrl_v_pastes_a_photo_and_the_old_answer_is_grey_meanwhile(page, photo):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(
        """(bytes) => navigator.clipboard.write([new ClipboardItem(
            {"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})])""",
        list(photo.read_bytes()),
    )
    held = []
    page.route("**/gradio_api/upload", lambda route: held.append(route))
    with page.expect_request("**/gradio_api/upload"):
        page.keyboard.press("Control+V")
    expect(page.locator("#answer")).to_have_css("opacity", "0.3")
    held[0].continue_()
    expect(page.locator("#answer h2")).to_have_text("red fence")
    expect(page.locator("#answer")).to_have_css("opacity", "1")


def test_the_api_finds_things_or_answers_for_a_box(app, shelf):
    client = Client(app.address, verbose=False, analytics_enabled=False, ssl_verify=False)

    def ask(**options):
        return client.predict(handle_file(shelf), **options, api_name="/regions")

    found = {each["pairs"][0]["object"]: each["box"] for each in ask()["regions"]}
    assert found == {"fence": [10, 20, 42, 52], "net": [70, 40, 102, 72]}
    answer = ask(box="70, 40, 102, 72")
    assert (answer["pairs"][0]["object"], answer["box"]) == ("net", [70, 40, 102, 72])
    with pytest.raises(AppError, match=r"shelf\.png: the box .* lies outside"):
        ask(box="200,0,300,9")
    client.close()


@pytest.mark.parametrize(
    "text", ["[]", "{", '{"left": 0}', '{"left": 0, "top": 0, "right": 9, "bottom": 1}']
)
def test_a_box_that_is_not_on_the_photo_is_refused(text):
    with pytest.raises(UserError, match="mark it again"):
        Mark.parse(text)


def test_the_smallest_mark_holds_a_pixel():
    assert Mark(0.99, 0.1, 1, 0.11).in_pixels((4, 4)) == (3, 0, 4, 1)
