"""A table of boxes in the Train tab."""

from PIL import Image
from playwright.sync_api import expect

from tests.ui.gestures import choose, open_tab, press, send


def test_a_box_format_is_asked_for_and_the_samples_are_then_shown(page, tmp_path):
    Image.new("RGB", (400, 300), "blue").save(photo := tmp_path / "1.png")
    rows = ["1.png,<b>red</b>,cap,10 10 200 90", "1.png,wet,cup,200 150 90 90", "1.png,,cup,"]
    (table := tmp_path / "labels.csv").write_text("\n".join(["image,attr,obj,bbox", *rows]))
    open_tab(page, "Train")
    send(page, "Upload your own", [table, photo])
    expect(page.locator("#dataset-message")).to_contain_text("Say which box format")
    choose(page, "Box format", "xywh: top-left corner and size, in pixels")
    press(page, "Read it again")
    captions = page.locator("#dataset-summary .previews figcaption")
    expect(captions).to_have_text(["<b>red</b> · cap1.png", "wet · cup1.png"])
    expect(page.locator("#dataset-summary .problems")).to_contain_text("Left out 1 photo")
