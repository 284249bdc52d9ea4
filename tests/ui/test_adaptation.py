"""Adapting a model in a public app, from a batch and from a collection."""

import pytest
from playwright.sync_api import expect

from czsl_core.errors import UserError
from czsl_core.ui.components.adaptation import BUTTON
from czsl_core.ui.options import Limits
from czsl_core.ui.state import adapting
from czsl_core.ui.state.service import Service
from tests.ui.gestures import open_tab, press, send, send_photo, use_words


@pytest.fixture(scope="module")
def app(start_app):
    with start_app(public=True) as started:
        yield started


@pytest.fixture
def photos(tiny_dataset):
    return [photo.path for photo in tiny_dataset.photos("val")]


def test_a_batch_adapts_a_copy_that_only_its_visitor_has(visit, registry, photos):
    page = visit()
    page.get_by_text("Many photos at once").click()
    expect(page.get_by_role("button", name=BUTTON)).to_have_count(0)
    page.locator("#many-photos input[type=file]").set_input_files(photos)
    expect(page.locator("#many-answers")).to_contain_text("CAMS: 18 answered")
    press(page, BUTTON)
    expect(page.locator("#many-answers")).to_contain_text("cams-adapted (yours): 18 answered")
    record = registry.shared("cams").adapt(photos).model.record
    unseen = record.adaptation.unseen_pairs(frozenset(record.seen_pairs))
    listed = [f"{' '.join(each.pair)} {each.photos}" for each in unseen]
    assert listed
    expect(page.locator("#many-answers .occurring .chip")).to_have_text(listed)

    send_photo(page, photos[0])
    use_words(page, "Model’s")
    open_tab(page, "Open world")
    expect(page.get_by_role("radio", name="Frequency")).to_be_checked()
    expect(page.locator("#filtered .count")).to_have_text("16 of 16")
    page.locator("#low-threshold input[type=number]").fill("1")
    kept = {each.pair for each in record.adaptation.estimates if each.photos} | {*record.seen_pairs}
    expect(page.locator("#filtered .count")).to_have_text(f"{len(kept)} of 16")

    assert registry.shared("cams").model.record.adaptation is None
    other = visit()
    other.get_by_label("Model", exact=True).click()
    expect(other.get_by_role("option")).to_have_text(
        ["Baseline", "✓ CAMS", "CDS", "Zero-shot"], use_inner_text=True
    )


def test_an_open_collection_adapts_its_model(visit, photos):
    page = visit()
    open_tab(page, "Collection")
    send(page, "Upload a zip or photos", photos)
    expect(page.locator("#collection-summary")).to_contain_text("18 photos")
    press(page, BUTTON)
    outcome = page.locator("#collection-adapted")
    expect(outcome).to_contain_text("cams-adapted (yours) is now among the models")
    expect(outcome).to_contain_text("Unseen pairs that appear to occur")
    page.get_by_label("Model that reads the photos").click()
    expect(page.get_by_role("option", name="cams-adapted (yours)")).to_be_visible()


def test_an_app_with_no_training_adapts_nothing(registry, photos, tmp_path):
    service = Service(registry, Limits(training=False), tmp_path, tmp_path / "runs")
    with pytest.raises(UserError, match="makes no new models"):
        adapting.adapt(service, "", "cams", photos)
