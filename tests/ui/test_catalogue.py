"""A table with a column for each field, in a browser."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.ui.gestures import download, enter, open_tab, press, send_photo


@pytest.fixture
def table(tiny_data, tmp_path):
    folder = shutil.copytree(tiny_data.parent, tmp_path / "shop")
    rows = pd.read_csv(tiny_data).rename(columns={"attribute": "colour", "object": "type"})
    rows["tone"] = rows.colour.map({"red": "warm", "yellow": "warm"}).fillna("cool")
    rows.loc[0, "colour"] = ""
    rows.to_csv(folder / "shop.csv", index=False)
    return folder / "shop.csv"


def _choose_columns(page, within):
    for label, column in (("attributes", "colour"), ("attributes", "tone"), ("objects", "type")):
        within.get_by_label(f"of {label}").click()
        within.get_by_role("option", name=column, exact=True).last.click()
        within.get_by_label(f"of {label}").blur()


def test_each_field_is_trained_shown_and_evaluated(page, table, photo):
    open_tab(page, "Train")
    enter(page, "Or a path", str(table))
    expect(page.locator("#dataset-message")).to_contain_text("its header has")
    _choose_columns(page, page.locator("#dataset-panel"))
    press(page, "Read it again")
    expect(page.locator("#estimate")).to_contain_text("Training Field queries will take")
    press(page, "Start training")
    expect(page.locator("#job")).to_contain_text("tone: right on")
    press(page, "Predict with this model")
    send_photo(page, photo)
    expect(page.get_by_text("tone: warm")).to_be_visible()

    open_tab(page, "Attention")
    expect(page.locator("#latents figcaption b")).to_have_text(["colour", "tone", "type"])

    open_tab(page, "Evaluate")
    press(page, "Evaluate the model")
    shown = page.locator("#evaluation")
    for title in ("Each field", "Accuracy against Zero-shot", "Values of tone"):
        expect(shown).to_contain_text(title)


def test_a_collection_is_labelled_one_field_at_a_time(page, table, tmp_path):
    open_tab(page, "Collection")
    tab = page.locator("#collection")
    enter(page, "A folder, table or zip", str(table))
    expect(tab).to_contain_text("its header has")
    tab.get_by_role("button", name="A column for each field").click()
    _choose_columns(page, tab)
    press(page, "Use these columns")
    tab.get_by_role("radio", name="Label", exact=True).check()
    press(page, "Accept all 1 shown")
    expect(tab).to_contain_text("Confirmed (96)")
    tab.get_by_role("radio", name="tone", exact=True).check()
    expect(tab).to_contain_text("of which 96 came with a label")
    rows = pd.read_csv(download(page, "Download the labels", tmp_path))
    assert (rows.colour[0], rows.tone[0]) == ("blue", "cool")
