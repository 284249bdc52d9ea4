"""The server with its public limits, on loopback: the API, and visitors kept apart."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import psutil
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image
from playwright.sync_api import expect

from czsl_core.models.zips import zip_checkpoint
from czsl_core.photo import Photo
from czsl_core.ui.options import MB
from tests.ui.gestures import open_tab, press


@pytest.fixture(scope="module")
def app(start_app):
    with start_app(public=True, max_upload_mb=1) as started:
        yield started
    assert not started.service.scratch.exists()


@pytest.fixture(scope="module")
def connect(app):
    # There is no TLS on loopback, and loading the certificates would slow every request.
    return partial(Client, app.address, verbose=False, analytics_enabled=False, ssl_verify=False)


@pytest.fixture(scope="module")
def predict(connect):
    client = connect()
    yield lambda photo, **options: client.predict(
        handle_file(photo), **options, api_name="/predict"
    )
    client.close()


def scores(answer):
    return {(pair["attribute"], pair["object"]): pair["score"] for pair in answer["pairs"]}


def test_the_api_answers_as_the_predictor_does(app, predict, registry, photo):
    info = httpx.get(f"{app.address}gradio_api/info").json()
    assert list(info["named_endpoints"]) == ["/predict", "/regions"]

    words = {"attributes": "red, shiny", "objects": "fence, net"}
    answer = predict(photo, model="cds", top_k=3, **words)
    expected = registry.shared("cds").predict(photo, 3, **words).to_dict()
    assert answer["image"] == photo.name
    assert answer.keys() == expected.keys()
    assert scores(answer) == pytest.approx(scores(expected))


def test_the_api_takes_no_path_or_repo_for_a_model_or_a_vocabulary(predict, photo, trained):
    for options, refusal in (
        ({"model": str(trained("cams"))}, "There is no model"),
        ({"model": "yours:../runs"}, "There is no model"),
        ({"vocabulary": str(photo.with_name("tiny.csv"))}, "There is no vocabulary"),
        ({"top_k": 0}, "Ask for 1 to 20"),
        ({"objects": ",".join(f"thing{n}" for n in range(51))}, "past the limit of 50"),
    ):
        with pytest.raises(AppError, match=refusal):
            predict(photo, **options)


def test_a_broken_photo_is_named_without_its_path(predict, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("words")
    with pytest.raises(AppError, match=r"^Cannot read broken\.jpg: it is damaged"):
        predict(broken)


def test_only_uploads_are_served_and_only_within_the_limit(app, photo):
    assert httpx.get(f"{app.address}gradio_api/file={photo}").status_code == 403
    send = partial(httpx.post, f"{app.address}gradio_api/upload")
    assert send(files={"files": ("large.zip", bytes(MB + 1))}).status_code == 413
    assert send(files={"files": ("small.zip", bytes(MB // 2))}).status_code == 200


def test_eight_clients_each_get_their_own_answer_in_flat_memory(
    connect, registry, tiny_dataset, tmp_path
):
    photos, cams = [], registry.shared("cams")
    for number, sample in enumerate(tiny_dataset.samples[::12]):
        (folder := tmp_path / str(number)).mkdir()
        large = Image.open(sample.path).resize((800, 800), Image.Resampling.NEAREST)
        large.save(folder / "photo.png")  # One name for all, as phones give.
        photos.append(folder / "photo.png")
    expected = [scores(cams.predict(photo, vocabulary="model").to_dict()) for photo in photos]
    assert len({tuple(answer.values()) for answer in expected}) == 8

    def ask(times, client, photo, own):
        for _ in range(times):
            answer = client.predict(handle_file(photo), vocabulary="model", api_name="/predict")
            assert scores(answer) == pytest.approx(own, abs=1e-5)

    def held_after(times):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(ask, times), clients, photos, expected))
        gc.collect()
        alive = sum(type(thing) is Photo for thing in gc.get_objects())
        return alive, psutil.Process().memory_info().rss

    clients = [connect() for _ in photos]
    (photos_before, before), (photos_after, after) = held_after(3), held_after(25)
    for client in clients:
        client.close()
    assert photos_after <= photos_before
    assert after - before < 100 * MB  # 200 decoded photos are 500 MB.


def test_visitors_see_only_their_own_things(visit, trained, tiny_zip, tmp_path):
    (model := tmp_path / "private.zip").write_bytes(zip_checkpoint(trained("baseline")))
    first = visit()
    first.get_by_role("tab", name="Train").click()
    expect(first.get_by_label("Or a path")).to_have_count(0)
    first.get_by_text("Your models: download and upload").click()
    for button, file in (("Upload your own", tiny_zip), ("Upload a model’s zip", model)):
        with first.expect_file_chooser() as chooser:
            first.get_by_role("button", name=button).click()
        chooser.value.set_files(file)
        expect(first.get_by_role("status").get_by_text(file.stem)).to_be_visible()

    second = visit()
    open_tab(second, "Evaluate")
    press(second, "Evaluate the model")
    expect(second.locator("#evaluation")).to_contain_text("There is no dataset yet")
    expect(second.locator("#evaluate").get_by_role("checkbox")).to_have_count(4)
    press(second, "Use the sample dataset")
    expect(second.locator("#evaluation")).to_be_hidden()

    first.reload()
    expect(first.locator("#train")).to_be_visible()
    first.get_by_role("tab", name="Evaluate").click()
    expect(first.locator("#dataset-message")).to_contain_text("patterns.zip is loaded")
    expect(first.locator("#evaluate").get_by_label("private (yours)")).to_be_visible()

    open_tab(first, "Train")
    first.get_by_text("Your models: download and upload").click()
    with first.expect_request_finished(lambda request: "queue/join" in request.url):
        press(first, "Delete the model")  # With no listener, the question is answered with no.
    first.once("dialog", lambda question: question.accept())
    press(first, "Delete the model")
    expect(first.locator("#models-message")).to_contain_text("private (yours) is deleted")
    expect(first.get_by_label("Your model")).to_have_value("")
