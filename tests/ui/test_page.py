"""The owner's page, driven in a browser."""

import csv
import json
import re
import zipfile

import pytest
from playwright.sync_api import expect

import czsl_core
from czsl_core.data.examples import example_photos
from czsl_core.evaluation.evaluator import Evaluator

TABS = ("Predict", "Compare", "Attention", "Open world", "Train", "Evaluate")


@pytest.fixture(scope="module")
def app(start_app):
    with start_app() as started:
        yield started


@pytest.fixture
def page(visit):
    return visit()


@pytest.fixture
def photo(tiny_data):
    return tiny_data.with_name("red-fence-6.png")


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def enter(page, label, text):
    box = page.get_by_label(re.compile(rf"^\s*{label}"))
    box.fill(text)
    box.press("Enter")


def use_words(page, vocabulary):
    page.get_by_role("radio", name=vocabulary, exact=True).check()


def send_photo(page, path):
    page.locator("#photo input[type=file]").set_input_files(path)


def send(page, button, files):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(files)


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_text(button, exact=True).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def expect_answer(page, prediction):
    expect(page.locator("#answer .pair .label")).to_contain_text([p.name for p in prediction.pairs])
    expect(page.locator("#answer h2")).to_have_text(prediction.pairs[0].name)


def test_predict_opens_answered_and_follows_the_photo_model_and_words(page, registry, photo):
    cams, examples = registry.shared("cams"), example_photos()
    expect_answer(page, cams.predict(examples[0]))

    use_words(page, "Model’s")
    page.get_by_title(examples[1].stem.replace("-", " ")).click()
    expect_answer(page, cams.predict(examples[1], vocabulary="model"))

    send_photo(page, photo)
    page.get_by_label("number input for Answers to list").fill("16")
    expect_answer(page, cams.predict(photo, 16, vocabulary="model"))
    expect(page.locator("#answer .pair .mark.unseen").first).to_be_visible()
    for branch in ("global", "composition", "attribute", "object"):
        expect(page.locator(f"#answer [data-branch={branch}]").first).to_contain_text("%")

    choose(page, "Model", "Baseline")
    expect(page.locator("#answer [data-branch=composition]")).to_have_count(0)

    use_words(page, "Typed")
    enter(page, "Attributes", "<u>red</u>")
    enter(page, "Objects", "fence")
    expect(page.locator("#answer h2")).to_have_text("<u>red</u> fence")
    expect(page.locator("#answer .headline .mark")).to_have_text("new word")


def test_each_mistake_is_a_message_and_the_page_goes_on(page, photo, tmp_path):
    alert = page.locator("#answer").get_by_role("alert")
    press(page, "Remove Image")
    expect(alert).to_contain_text("There is no photo yet")

    (broken := tmp_path / "broken.png").write_bytes(photo.read_bytes()[:200])
    send_photo(page, broken)
    expect(alert).to_contain_text("Cannot read broken.png")

    send_photo(page, photo)
    use_words(page, "Typed")
    enter(page, "Attributes", " , ")
    expect(alert).to_contain_text("The list of attributes is empty")

    enter(page, "Attributes", "red")
    expect(page.locator("#answer h2")).to_contain_text("red ")


def test_a_photo_comes_from_the_clipboard_or_the_webcam(page, registry, photo):
    page.context.grant_permissions(["camera", "clipboard-read", "clipboard-write"])
    use_words(page, "Model’s")
    page.evaluate(
        """(bytes) => navigator.clipboard.write([new ClipboardItem(
            {"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})])""",
        list(photo.read_bytes()),
    )
    press(page, "Paste from clipboard")
    expect_answer(page, registry.shared("cams").predict(photo, vocabulary="model"))

    press(page, "Capture from camera")
    expect(page.locator("#answer")).to_contain_text("There is no photo yet")
    page.get_by_text("Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('#photo video').videoWidth")
    press(page, "capture photo")
    expect(page.locator("#answer h2")).to_be_visible()


def test_many_photos_give_a_table_and_a_csv(page, registry, photo, tmp_path):
    (odd := tmp_path / "=1+1.png").write_bytes(b"not a photo")
    page.get_by_text("Many photos at once").click()
    page.locator("#many-photos input[type=file]").set_input_files([photo, odd])
    best = registry.shared("cams").predict(photo).pairs[0]
    expect(page.locator("#many-answers tbody tr")).to_contain_text([best.name, "Cannot read"])

    with download(page, "Download the CSV", tmp_path).open(encoding="utf-8-sig") as stream:
        first, *_, last = csv.DictReader(stream)
    assert (first["image"], first["attribute"]) == (photo.name, best.attribute)
    assert last["image"] == "'=1+1.png"
    assert last["error"]


def test_compare_names_the_cause_of_a_disagreement_and_ranks_the_truth(page, registry, photo):
    send_photo(page, photo)
    use_words(page, "Model’s")
    open_tab(page, "Compare")
    cards = page.locator("#comparison .entrant")
    expect(cards.locator("h3")).to_have_text(["Baseline", "CAMS"])

    page.locator("#compare").get_by_label("Zero-shot").check()
    enter(page, "True pair", "Red Fence")
    cams = registry.shared("cams")
    rank = cams.rank(photo, vocabulary="model").position(("red", "fence"))
    expect(cards.nth(1)).to_contain_text(f"“red fence” is ranked {rank} of")
    expect(page.locator("#comparison")).to_contain_text("The models disagree")
    expect(cards.nth(2).locator(".cause")).to_contain_text("The frozen backbone decided")
    auc = cams.model.record.validation["closed"]["auc"]
    expect(page.locator("#comparison tbody tr").nth(1)).to_contain_text(f"{100 * auc:.1f}")


def test_attention_shows_each_block_a_unit_and_the_evidence(page, tmp_path):
    open_tab(page, "Attention")
    latents, evidence = page.locator("#latents"), page.locator("#evidence")
    expect(latents.locator("figcaption")).to_contain_text(["Block 3gate", "Block 4gate"])

    page.get_by_label("number input for Latent unit").fill("2")
    expect(latents).to_contain_text("latent unit 2 looks")
    enter(page, "Attribute to find", "shiny")
    expect(evidence).to_contain_text("Evidence for shiny")

    before = evidence.locator("img").first.get_attribute("src")
    page.get_by_label("number input for Opacity").fill("1")
    expect(evidence.locator("img").first).not_to_have_attribute("src", before)

    with zipfile.ZipFile(download(page, "Download the maps", tmp_path)) as maps:
        numbers = json.loads(maps.read("maps.json"))
        assert {"attribute.png", "attention-block-04.png"} < set(maps.namelist())
    assert (numbers["attribute"], numbers["unit"]) == ("shiny", 1)

    choose(page, "Model", "Baseline")
    expect(latents).to_contain_text("no latent units")
    expect(page.get_by_label("number input for Latent unit")).to_be_hidden()


def test_open_world_follows_its_sliders(page, registry, photo):
    send_photo(page, photo)
    use_words(page, "Model’s")
    open_tab(page, "Open world")
    shown, count = page.locator("#filtered"), page.locator("#filtered .count")
    low, high = (page.locator(f"#{end}-threshold input[type=range]") for end in ("low", "high"))
    validated = f"{registry.shared('cams').model.record.filters['similarity'].chosen.kept} of 16"
    expect(count).to_have_text(validated)
    expect(page.locator("#threshold-curve img")).to_be_visible()

    low.press("End")
    expect(count).to_have_text("12 of 16")
    expect(shown).to_contain_text("only the pairs seen in training")
    expect(shown.locator(".chip")).to_have_count(4)
    expect(shown.locator(".mark.unseen")).to_have_count(0)
    press(page, "Back to the validated threshold")
    expect(count).to_have_text(validated)

    expect(high).to_be_hidden()
    choose(page, "Model", "CDS")
    high.press("Home")
    low.press("End")
    expect(shown.get_by_role("alert")).to_contain_text("is above the high one")
    high.press("End")
    low.press("Home")
    expect(count).to_have_text("16 of 16")


def test_upload_train_reload_and_predict_with_the_new_model(app, page, tiny_zip, photo, tmp_path):
    open_tab(page, "Train")
    send(page, "Upload your own", tiny_zip)
    expect(page.locator("#dataset-summary .statistic strong")).to_have_text(["96", "4", "4"])
    enter(page, "Epochs", "2")
    enter(page, "Name", "../My patterns")
    expect(page.locator("#estimate")).to_contain_text("2 epochs will take")

    job = page.locator("#job")
    press(page, "Start training")
    press(page, "Stop")
    expect(job).to_contain_text("My-patterns: stopped")
    press(page, "Resume")
    expect(job).to_contain_text("running")

    page.reload()
    send_photo(page, photo)
    use_words(page, "Model’s")
    expect_answer(page, app.service.registry.shared("cams").predict(photo, vocabulary="model"))
    open_tab(page, "Train")
    expect(job).to_contain_text("My-patterns: finished")
    expect(job.locator("img")).to_be_visible()

    press(page, "Predict with this model")
    expect(page.get_by_label("Model", exact=True)).to_have_value("My-patterns (yours)")
    expected = czsl_core.load(app.runs / "My-patterns").predict(photo, vocabulary="model")
    expect_answer(page, expected)

    open_tab(page, "Train")
    page.get_by_text("Your models: download and upload").click()
    send(page, "Upload a model’s zip", download(page, "Download the model", tmp_path))
    expect(page.locator("#models-message")).to_contain_text("My-patterns-2 (yours) is now")
    open_tab(page, "Compare")
    page.locator("#compare").get_by_label("My-patterns-2").check()
    expect(page.locator("#comparison .entrant h2").nth(2)).to_have_text(expected.pairs[0].name)


def test_a_failed_run_says_why_and_the_sample_still_loads(page, photo, tmp_path):
    table = tmp_path / "one-pair.csv"
    table.write_text(f"image,attribute,object,split\nimages/{photo.name},red,fence,train\n")
    open_tab(page, "Train")
    send(page, "Upload your own", [table, photo])
    expect(page.locator("#dataset-summary")).to_contain_text("has only 1 photo")
    press(page, "Start training")
    expect(page.locator("#job").get_by_role("alert")).to_contain_text("fewer than two pairs")

    press(page, "Use the sample dataset")
    expect(page.locator("#dataset-summary h3").first).to_have_text("sample")


def test_evaluate_gives_the_evaluators_figures(page, registry, tiny_data, tiny_dataset, tmp_path):
    open_tab(page, "Evaluate")
    enter(page, "Or a path", str(tiny_data))
    expect(page.locator("#dataset-message")).to_contain_text("tiny.csv is loaded")
    choose(page, "World", "Open: every pair")
    press(page, "Evaluate the model")

    metrics = Evaluator(registry.shared("cams").model, tiny_dataset).run("open").metrics
    rows = page.locator("#evaluation tbody tr")
    cells = ["CAMS", *(f"{100 * figure:.1f}" for figure in metrics.figures().values())]
    expect(rows.first.locator("td")).to_have_text(cells)
    expect(rows.last).to_contain_text("Zero-shot")
    expect(page.locator("#evaluation img.chart")).to_have_count(3)
    with zipfile.ZipFile(download(page, "Download the report", tmp_path)) as report:
        assert json.loads(report.read("report.json"))["auc"] == pytest.approx(metrics.auc)

    choose(page, "Model to evaluate", "Zero-shot")
    press(page, "Evaluate the model")
    expect(page.locator("#evaluation .confusions img").first).to_be_visible()


def test_no_tab_is_wider_than_a_phone(visit):
    page = visit(width=375)
    drawn = ("#answer h2", ".entrant", "#latents img", ".pixels", "#dataset-panel", "#evaluate")
    for name, selector in zip(TABS, drawn, strict=True):
        open_tab(page, name)
        expect(page.locator(selector).first).to_be_visible()
        spills = "(bench) => bench.scrollWidth - bench.clientWidth"
        assert page.locator("#workbench").evaluate(spills) <= 0, name
