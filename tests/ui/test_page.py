"""The owner's page, driven in a browser."""

import csv
import json
import queue
import re
import shutil
import threading
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import czsl_core
from czsl_core.data.examples import example_photos
from czsl_core.data.images import load_photo
from czsl_core.ui.components.views import Views
from czsl_core.ui.state import datasets
from tests.ui.gestures import (
    choose,
    download,
    enter,
    open_tab,
    press,
    send,
    send_photo,
    use_words,
    wait_until_ready,
)

TABS = ("Predict", "Compare", "Attention", "Open world", "Train", "Evaluate")


@pytest.fixture
def hold(monkeypatch):
    """`next_reply = hold(page, "answer")` delays each reply to that view.

    `next_reply()` waits until one is ready on the server, and gives the function that sends it.
    """
    waiting, gates, reply = {}, [], Views._reply

    def delayed(views, handler, request, outputs):
        result = reply(views, handler, request, outputs)
        if (ready := waiting.get(outputs[0].elem_id)) is not None:
            gates.append(gate := threading.Event())
            ready.put(gate.set)
            gate.wait(60)
        return result

    def start(page, view):
        ready = waiting[view] = queue.Queue()

        def next_reply(*, last=False):
            for _ in range(2_000):
                if not ready.empty():
                    break
                page.wait_for_timeout(20)
            if last:
                del waiting[view]
            return ready.get_nowait()

        return next_reply

    monkeypatch.setattr(Views, "_reply", delayed)
    yield start
    waiting.clear()
    for gate in gates:
        gate.set()


def expect_dimmed(view):
    expect(view).to_have_attribute("aria-busy", "true")


def expect_answer(page, prediction):
    expect(page.locator("#ranking .pair .label")).to_contain_text(
        [p.name for p in prediction.pairs]
    )
    expect(page.locator("#answer h2")).to_have_text(prediction.pairs[0].name)


def test_predict_follows_the_photo_model_and_words_and_outlives_mistakes(
    page, registry, photo, tmp_path
):
    cams, examples = registry.shared("cams"), example_photos()
    expect_answer(page, cams.predict(examples[0]))

    use_words(page, "Model’s")
    page.get_by_title(examples[1].stem.replace("-", " ")).click()
    expect_answer(page, cams.predict(examples[1], vocabulary="model"))

    send_photo(page, photo)
    expect_answer(page, cams.predict(photo, vocabulary="model"))
    top_k = page.get_by_label("number input for Predictions to list")
    on_page = "(box) => box.getBoundingClientRect().y + scrollY"
    place = top_k.evaluate(on_page)
    top_k.fill("16")
    expect_answer(page, cams.predict(photo, 16, vocabulary="model"))
    assert top_k.evaluate(on_page) == pytest.approx(place, abs=1)
    expect(page.locator("#ranking .pair .mark.unseen").first).to_be_visible()
    for branch in ("global", "composition", "attribute", "object"):
        expect(page.locator(f"#ranking [data-branch={branch}]").first).to_contain_text("%")

    choose(page, "Model", "Baseline")
    expect(page.locator("#ranking [data-branch=composition]")).to_have_count(0)
    use_words(page, "Known")
    expect(page.locator("#answer")).to_contain_text("Baseline chose among 12 pairs")

    enter(page, "Confidence threshold", "100%")
    expect(page.locator("#answer")).to_contain_text("Not confident.")
    expect(page.locator("#answer")).to_contain_text("is not confident on any photo")

    use_words(page, "Typed")
    enter(page, "Attributes", "<u>red</u>")
    enter(page, "Objects", "fence")
    expect(page.locator("#answer h2")).to_have_text("<u>red</u> fence")
    expect(page.locator("#answer .headline .mark")).to_have_text("new word")

    alert = page.locator("#answer").get_by_role("alert")
    press(page, "Remove")
    expect(alert).to_contain_text("There is no photo yet")

    (broken := tmp_path / "broken.png").write_bytes(photo.read_bytes()[:200])
    send_photo(page, broken)
    expect(alert).to_contain_text("Cannot read broken.png")

    send_photo(page, photo)
    enter(page, "Attributes", " , ")
    expect(alert).to_contain_text("The list of attributes is empty")

    enter(page, "Attributes", "red")
    expect(page.locator("#answer h2")).to_contain_text("red ")


def test_a_photo_comes_from_a_chooser_the_clipboard_or_the_webcam(page, registry, photo, tmp_path):
    page.context.grant_permissions(["camera", "clipboard-read", "clipboard-write"])
    use_words(page, "Model’s")
    press(page, "Paste")
    expect(page.locator(".photo-status")).to_contain_text("No picture could be read")
    send(page, "Upload", other := photo.with_name("blue-net-0.png"))
    expect_answer(page, registry.shared("cams").predict(other, vocabulary="model"))

    page.evaluate(
        """(bytes) => navigator.clipboard.write([new ClipboardItem(
            {"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})])""",
        list(photo.read_bytes()),
    )
    press(page, "Paste")
    expect_answer(page, registry.shared("cams").predict(photo, vocabulary="model"))

    # An example that is clicked during an upload cancels it.
    held = []
    page.route("**/gradio_api/upload", lambda route: held.append(route))
    with page.expect_request("**/gradio_api/upload"):
        send_photo(page, other)
    with page.expect_event("requestfailed"):
        page.get_by_title("sliced orange").click()
    expect_answer(page, registry.shared("cams").predict(example_photos()[0], vocabulary="model"))

    held[0].abort()
    page.route("**/gradio_api/upload", lambda route: route.fulfill(status=413))
    send_photo(page, other)
    expect(page.locator(".photo-status")).to_contain_text("could not be uploaded: it is too large")
    expect(page.locator("#answer")).to_contain_text("There is no photo yet")
    page.unroute_all(behavior="ignoreErrors")

    # A browser cannot show a HEIC, so both uploads need the server's preview.
    load_photo(photo).save(heic := tmp_path / "photo.heic")
    for _ in range(2):
        with page.expect_response("**/gradio_api/upload"):
            send_photo(page, heic)
        expect(page.locator(".photo-status")).to_be_hidden()
        expect(page.locator("#photo img")).to_have_js_property("naturalWidth", 32)

    press(page, "Camera")
    page.wait_for_function("document.querySelector('#photo video').videoWidth")
    press(page, "Take the photo")
    expect(page.locator("#photo video")).to_be_hidden()
    page.wait_for_function("document.querySelector('#photo img').naturalWidth > 32")
    expect(page.locator("#answer h2")).to_be_visible()


def test_a_late_reply_never_stands_for_a_newer_question(page, registry, photo, hold):
    cams, other = registry.shared("cams"), photo.with_name("blue-net-0.png")
    send_photo(page, photo)
    use_words(page, "Model’s")
    open_tab(page, "Open world")
    shown, low = page.locator("#filtered"), page.locator("#low-threshold input[type=range]")
    expect(shown.locator(".label").first).to_contain_text("red fence")
    before = shown.inner_text()

    # The reply about the first photo is overtaken by Predict's about the second.
    next_reply = hold(page, "filtered")
    low.press("End")
    send_old = next_reply()
    open_tab(page, "Predict")
    send_photo(page, other)
    expect_answer(page, cams.predict(other, vocabulary="model"))
    open_tab(page, "Open world")
    send_old()
    send_new = next_reply(last=True)  # The browser asks only once it has the old reply.
    expect_dimmed(shown)
    expect_dimmed(page.locator("#pair-grid"))
    assert shown.inner_text() == before
    send_new()
    expect(shown.locator(".label").first).to_contain_text("blue net")
    expect(shown.locator(".count")).to_have_text("12 of 16")
    assert low.input_value() == low.get_attribute("max")

    # A late reply to Reset does not move the slider back.
    next_reply = hold(page, "filtered")
    press(page, "Reset")
    send_old = next_reply(last=True)
    low.press("Home")
    send_old()
    expect(shown.locator(".count")).to_have_text("16 of 16")
    assert low.input_value() == low.get_attribute("min")


def test_a_batch_shows_progress_and_follows_the_model(page, registry, photo, hold, tmp_path):
    (odd := tmp_path / "=1+1.png").write_bytes(b"not a photo")
    results, next_reply = page.locator("#many-answers"), hold(page, "many-answers")
    page.get_by_text("Many photos at once").click()
    page.locator("#many-photos input[type=file]").set_input_files([photo, odd])
    open_tab(page, "Train")
    open_tab(page, "Predict")
    send_old = next_reply()
    expect(results).to_contain_text("Predicting: 2 of 2")
    choose(page, "Model", "Baseline")
    send_old()
    send_new = next_reply(last=True)
    expect(results).not_to_contain_text("answered")
    send_new()

    best = registry.shared("baseline").predict(photo).pairs[0]
    expect(results).to_contain_text("Baseline: 1 answered, 1 failed")
    expect(results.locator("li")).to_contain_text(["Cannot read", best.name])
    expect(results.locator("li img")).to_have_count(1)
    with download(page, "Download the CSV", tmp_path).open(encoding="utf-8-sig") as stream:
        first, last = csv.DictReader(stream)
    assert (first["attribute"], first["model"]) == (best.attribute, "Baseline")
    assert (last["image"], bool(last["error"])) == ("'=1+1.png", True)

    use_words(page, "Model’s")
    choose(page, "Model", "Zero-shot")
    expect(page.locator("#about-model")).to_contain_text("with no further training")
    expect(page.locator("#vocabulary label:visible")).to_have_text(["Auto", "Model’s", "Typed"])
    expect(results).to_contain_text("no vocabulary of its own")
    expect(results.get_by_text("Download the CSV")).to_have_count(0)


def test_compare_judges_each_card_and_names_the_cause(page, registry, photo):
    send_photo(page, photo)
    use_words(page, "Model’s")
    open_tab(page, "Compare")
    shown, cards = page.locator("#comparison"), page.locator("#comparison .model-answer")
    expect(cards.locator("h3")).to_have_text(["Baseline", "CAMS"])

    page.locator("#compare").get_by_label("Zero-shot").check()
    enter(page, "True pair", "Red Fences")
    expect(cards.nth(1)).to_contain_text("“red fence”, is the true pair")
    expect(cards.locator("h3 .mark")).to_have_text(["right", "right", "wrong"])
    expect(cards.nth(2).locator(".cause")).to_contain_text("because of the pretrained model’s own")
    auc = registry.shared("cams").model.record.validation["closed"]["auc"]
    expect(shown.locator("tbody tr").nth(1)).to_contain_text(f"{100 * auc:.1f}")

    page.locator("#compare").get_by_label("Zero-shot").uncheck()
    enter(page, "True pair", "blue net")
    expect(shown).to_contain_text("Baseline and CAMS are wrong.")
    expect(shown.locator(".good, .right")).to_have_count(0)

    send_photo(page, photo.with_name("red-net-0.png"))
    expect(shown).to_contain_text("The models agree: red net")
    expect(page.get_by_label("True pair")).to_have_value("")
    expect(cards.locator("h3 .mark")).to_have_count(0)

    use_words(page, "Typed")
    expect(shown).to_contain_text("all show the zero-shot prediction")
    expect(shown).not_to_contain_text("agree")


def test_attention_shows_each_block_a_unit_and_the_evidence(page, photo, hold, tmp_path):
    open_tab(page, "Attention")
    latents, evidence = page.locator("#latents"), page.locator("#evidence")
    expect(latents.locator("figcaption")).to_contain_text(["Block 3gate", "Block 4gate"])

    enter(page, "Attribute to find", "shiny, dull")
    press(page, "Download the maps")
    alerts = page.locator("#attention").get_by_role("alert")
    expect(alerts).to_contain_text(["one attribute at a time"] * 2)
    enter(page, "Attribute to find", "blue")
    expect(alerts).to_have_count(0)

    next_reply = hold(page, "evidence")
    send_photo(page, photo)
    send_reply = next_reply(last=True)
    expect_dimmed(latents)
    send_reply()
    use_words(page, "Model’s")
    expect(evidence).to_contain_text("CAMS does not see “blue” here")

    before = evidence.locator("img").first.get_attribute("src")
    page.get_by_label("number input for Opacity").fill("1")
    expect(evidence.locator("img").first).not_to_have_attribute("src", before)

    choose(page, "Latent unit", "2")
    expect(latents).to_contain_text("latent unit 2 looks")
    with zipfile.ZipFile(download(page, "Download the maps", tmp_path)) as maps:
        numbers = json.loads(maps.read("maps.json"))
        assert {"attribute.png", "attention-block-04.png"} < set(maps.namelist())
    assert (numbers["attribute"], numbers["unit"]) == ("blue", 2)

    choose(page, "Model", "Baseline")
    expect(latents).to_contain_text("no latent units")
    expect(page.get_by_label("Latent unit")).to_be_hidden()


def test_open_world_starts_as_predict_and_follows_its_sliders(page, registry, photo):
    send_photo(page, unseen := photo.with_name("red-ladder-0.png"))
    use_words(page, "Model’s")
    choose(page, "Model", "CDS")
    open_tab(page, "Open world")
    shown, count = page.locator("#filtered"), page.locator("#filtered .count")
    low, high = (page.locator(f"#{end}-threshold input[type=range]") for end in ("low", "high"))
    usual = f"{registry.shared('cds').predict(unseen, vocabulary='model').candidates} of 16"
    expect(shown).to_contain_text("As in Predict")
    expect(count).to_have_text(usual)
    expect(page.locator("#threshold-curve img")).to_be_visible()

    page.get_by_role("radio", name="Specificity").check()
    high.press("Home")
    low.press("End")
    expect(shown.get_by_role("alert")).to_contain_text("is above the high one")
    page.get_by_role("radio", name="Similarity").check()
    expect(high).to_be_hidden()
    low.press("End")
    expect(count).to_have_text("12 of 16")
    expect(shown.locator(".left-the-top")).to_contain_text("red ladder")
    expect(shown.locator(".mark.unseen")).to_have_count(0)

    enter(page, "Look up a pair", "red ladders")
    expect(page.locator("#pair-grid")).to_contain_text("“red ladder” is dropped. Its similarity is")
    page.locator(".pixels img").hover(position={"x": 5, "y": 5})
    expect(page.locator(".pixels output")).to_have_text("blue board: dropped")
    number = page.locator("#low-threshold input[type=number]")
    number.select_text()
    number.press_sequentially("0.25", delay=300)
    expect(shown).to_contain_text("--low=0.25")
    expect(number).to_have_value("0.25")
    choose(page, "Model", "Baseline")
    expect(shown).to_contain_text("Baseline’s predictions")
    choose(page, "Model", "CDS")
    expect(shown).to_contain_text(re.compile("CDS’s predictions.*As in Predict", re.S))
    expect(count).to_have_text(usual)

    # Leaving the box for the slider must not undo the slider's first move.
    use_words(page, "Typed")
    enter(page, "Attributes", "red, blue")
    enter(page, "Objects", "ladder, net")
    expect(count).to_have_text("4 of 4")
    low.press("End")
    expect(count).to_have_text("3 of 4")
    enter(page, "Objects", "net")
    expect(shown).to_contain_text("There is no threshold to move")
    expect(low).to_be_hidden()


def test_upload_train_reload_and_predict_with_the_new_model(
    app, page, tiny_zip, photo, tmp_path, monkeypatch
):
    open_tab(page, "Train")
    send(page, "Upload your own", tiny_zip)
    expect(page.locator("#dataset-summary .statistic strong")).to_have_text(["96", "4", "4"])
    enter(page, "Epochs", "2")
    enter(page, "Name", "../My patterns")
    expect(page.locator("#estimate")).to_contain_text("Few-shot and CAMS will take")

    job = page.locator("#job")
    press(page, "Start training")
    press(page, "Stop")
    expect(job).to_contain_text("My-patterns: stopped")
    press(page, "Resume")
    expect(job).to_contain_text("running")

    page.reload()
    expect(job).to_be_visible()
    open_tab(page, "Predict")
    wait_until_ready(page)
    send_photo(page, photo)
    use_words(page, "Model’s")
    expect_answer(page, app.service.registry.shared("cams").predict(photo, vocabulary="model"))
    open_tab(page, "Train")
    expect(job).to_contain_text("My-patterns: finished")
    expect(job.locator("img")).to_be_visible()
    expect(job.locator(".summary").first).to_contain_text("Seen pairs: right on")

    press(page, "Predict with this model")
    expect(page.get_by_label("Model", exact=True)).to_have_value("My-patterns (yours)")
    expected = czsl_core.load(app.runs / "My-patterns").predict(photo, vocabulary="model")
    expect_answer(page, expected)

    open_tab(page, "Train")
    page.get_by_text("Your models: download and upload").click()
    send(page, "Upload a model’s zip", download(page, "Download the model", tmp_path))
    expect(page.get_by_label("Your model")).to_have_value("My-patterns-2 (yours)")

    def export(flags):  # It takes seconds, and has its own tests.
        Path(flags[-1], "model.onnx").write_text(f"{Path(flags[1]).name} {flags[2]}")

    monkeypatch.setattr("czsl_core.ui.state.own_models._run_export", export)
    with zipfile.ZipFile(download(page, "Download as ONNX", tmp_path)) as exported:
        assert exported.read("model.onnx") == b"My-patterns-2 --int8"

    for number in range(3):
        Image.new("RGB", (32, 32), (150 + number, 0, 150)).save(tmp_path / f"{number}.png")
    send(page, "Upload your own", [*tmp_path.glob("*.png")])
    expect(page.locator("#dataset-message")).to_contain_text("3 photos came with no table")
    expect(page.locator("#dataset-summary")).to_contain_text("no labelled dataset")
    page.get_by_label("Their attribute").fill("violet")
    enter(page, "Their object", "net")
    expect(page.locator("#dataset-summary")).to_contain_text("3 photos of “violet net”")
    page.get_by_label("Their attribute").fill("purple")  # Start takes the words as they are now.
    expect(page.locator("#dataset-summary .problems")).to_have_count(0)
    expect(page.get_by_role("radio", name="Add products to a model")).to_be_checked()
    expect(page.get_by_label("Add to")).to_have_value("My-patterns-2 (yours)")
    choose(page, "Add to", "My-patterns (yours)")
    enter(page, "Name", "more")
    press(page, "Start training")
    expect(job.locator("h3")).to_have_text(["more: finished", "My-patterns: finished"])
    expect(page.get_by_label("Your model")).to_have_value("more (yours)")
    expect(page.get_by_label("Add to")).to_have_value("more (yours)")
    job.get_by_role("button", name="Dismiss").last.click()
    expect(job.locator("h3")).to_have_text(["more: finished"])
    added = czsl_core.load(app.runs / "more").predict(tmp_path / "0.png", vocabulary="model")
    assert added.pairs[0].name == "purple net"

    open_tab(page, "Evaluate")
    expect(page.get_by_label("Model to evaluate")).to_have_value("more (yours)")

    open_tab(page, "Compare")
    page.locator("#compare").get_by_label("My-patterns-2").check()
    expect(page.locator(".model-answer h2").nth(2)).to_have_text(expected.pairs[0].name)


def test_an_evaluation_names_its_question_and_goes_with_it(
    app, page, registry, tiny_data, tmp_path
):
    open_tab(page, "Evaluate")
    enter(page, "Or a path", str(tiny_data))
    message, shown = page.locator("#dataset-message"), page.locator("#evaluation")
    expect(message).to_contain_text("tiny.csv is loaded")
    choose(page, "Model to evaluate", "CDS")
    choose(page, "World", "Open, specificity filter (CDS)")
    press(page, "Evaluate the model")

    result = czsl_core.evaluate(
        registry.shared("cds"), tiny_data, world="open", filter="specificity"
    )
    expect(shown.locator("h3").first).to_contain_text("CDS on tiny.csv, test, open world, spec")
    verdict = re.compile(r"CDS is better than Zero-shot: .* It fixed \d+ and broke")
    expect(shown.locator(".summary")).to_have_text([*result.summary(), verdict])
    expect(shown.locator(".changes figcaption").first).to_contain_text("→")
    rows, first_answers = shown.locator("tbody tr"), [result.trained_accuracy, result.new_accuracy]
    for row, figures in ((0, first_answers), (2, result.figures().values())):
        cells = ["CDS", *(f"{100 * figure:.1f}" for figure in figures)]
        expect(rows.nth(row).locator("td")).to_have_text(cells)
    expect(rows.last).to_contain_text("Zero-shot")
    expect(shown.locator("img.chart")).to_have_count(3)
    with zipfile.ZipFile(download(page, "Download the report", tmp_path)) as report:
        numbers = json.loads(report.read("report.json"))
        assert b"tiny.csv, test, open world" in report.read("index.html")
    assert (numbers["auc"], [*numbers["rivals"]]) == (pytest.approx(result.auc), ["Zero-shot"])

    # A refused table is kept, to be read in another way.
    photos = [shutil.copy(tiny_data.with_name(f"red-net-{n}.png"), tmp_path) for n in (0, 1)]
    (table := tmp_path / "shop.csv").write_text(
        "image,colour,thing\n" + "".join(f"{photo},red,net\n" for photo in photos)
    )
    send(page, "Upload your own", [table, *photos])
    expect(message).to_contain_text(re.compile(r"Not loaded.*tiny\.csv is still loaded", re.S))
    choose(page, "Columns of attributes", "colour")
    page.keyboard.press("Escape")
    expect(page.get_by_role("option")).to_have_count(0)
    choose(page, "Column of objects", "thing")
    press(page, "Read it again")
    expect(message).to_contain_text("shop.csv is loaded: 2 photos")
    expect(shown).to_be_hidden()

    # Another browser tab loads other data, which this one must not use unseen.
    datasets.use_path(app.service.visitors.find(None), app.service.limits, str(tiny_data))
    press(page, "Evaluate the model")
    expect(shown).to_contain_text("The dataset has changed")
    open_tab(page, "Train")
    press(page, "Start training")
    expect(message).to_contain_text("The dataset has changed")
    expect(page.locator("#dataset-summary")).to_contain_text("Loaded: tiny.csv")
    assert not app.service.visitors.find(None).is_training


def test_a_phone_has_the_model_beside_the_answer_and_no_tab_is_wider(page, photo, tmp_path):
    page.set_viewport_size({"width": 375, "height": 812})
    picker, answer = (page.locator(part).bounding_box() for part in ("#model", "#answer h2"))
    assert 0 < answer["y"] - picker["y"] < 200
    assert answer["y"] + answer["height"] < 812
    assert page.locator("#photo img").bounding_box()["height"] >= 240

    page.get_by_text("Many photos at once").click()
    long_name = shutil.copy(photo, tmp_path / f"{'x' * 150}.png")
    page.locator("#many-photos input[type=file]").set_input_files(long_name)
    drawn = (".photo-rows", ".model-answer", "#latents img", ".pixels", "#train", "#evaluate")
    for name, selector in zip(TABS, drawn, strict=True):
        open_tab(page, name)
        expect(part := page.locator(selector).first).to_be_visible()
        for box in (part, page.locator("#workbench")):
            assert box.evaluate("(box) => box.scrollWidth - box.clientWidth") <= 0, name
