"""A public app keeps what derives from a visitor in their workspace, and deletes it."""

import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect

from czsl_core.errors import UserError
from czsl_core.models.record import read_record
from czsl_core.models.zips import zip_checkpoint
from czsl_core.runtime import caches
from czsl_core.ui.options import MB
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.uploads import Upload, upload_folder
from tests.ui.gestures import enter, open_tab, press, send, use_words

FIRST, SECOND = "a" * 32, "b" * 32


@pytest.fixture(scope="module")
def app(start_app, registry, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CZSL_CACHE", str(tmp_path_factory.mktemp("owners-cache")))
        with start_app(public=True, max_upload_mb=1) as started:
            yield started


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def owners_entries():
    return [caches.usage(name)[0] for name in caches.STORES]


def upload(app, name, content):
    reply = httpx.post(f"{app.address}gradio_api/upload", files={"files": (name, content)})
    return Upload.at(reply.json()[0])


def test_a_request_is_capped_as_a_whole_and_leaves_no_file(app):
    before, address = files_in(upload_folder()), f"{app.address}gradio_api/upload"
    files = [("files", (f"{number}.png", bytes(MB // 2))) for number in range(4)]
    assert httpx.post(address, files=files).status_code == 413

    form = httpx.Request("POST", address, files=files)
    kind = {"content-type": form.headers["content-type"]}
    with_no_length = iter([form.read()])
    assert httpx.post(address, content=with_no_length, headers=kind).status_code == 413
    assert files_in(upload_folder()) == before


def test_no_url_is_fetched(app):
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{mock.server_port}/photo.jpg"
        client = Client(app.address, verbose=False, analytics_enabled=False, ssl_verify=False)
        try:
            with pytest.raises(Exception, match="fetches no URL"):
                client.predict(handle_file(url), api_name="/predict")
            assert "fetches no URL" in httpx.get(f"{app.address}gradio_api/file={url}").text
        finally:
            client.close()
            mock.shutdown()
    assert asked == []


def test_an_upload_stays_as_long_as_its_visitor_and_a_refused_one_goes(app):
    service, page_files = app.service, files_in(upload_folder())
    with service.serving(FIRST):
        held = upload(app, "held.png", b"held")
        with pytest.raises(UserError, match="is not a zip"):
            refused = upload(app, "refused.zip", b"refused")
            datasets.use_upload(service.visitors.admit(FIRST), service.limits, [refused])
    assert not refused.path.exists()

    for_the_api = upload(app, "api.png", b"api")
    service.sweep()
    assert for_the_api.path.exists()
    for folder in upload_folder().iterdir():
        os.utime(folder, (0, 0))
    service.sweep()
    assert files_in(upload_folder()) == page_files | {held.path}
    service.sweep(idle_seconds=0)
    assert files_in(upload_folder()) == page_files


def test_what_a_request_writes_after_the_deletion_goes_too(app):
    with app.service.serving(SECOND):
        folder = app.service.visitors.admit(SECOND).kept
        app.service.delete_visitor(SECOND)
        caches.put("text", {"a private word": b"12"})
        assert files_in(folder)
    assert not folder.exists()


def test_a_model_is_exported_by_a_process_of_its_own(app, trained, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: pytest.fail("exported in the app"))
    with app.service.serving(FIRST):
        sent = upload(app, "mine.zip", zip_checkpoint(trained("csp")))
        name = own_models.upload(app.service, FIRST, sent)
        _, archive = own_models.export(app.service, FIRST, name, int8=False)
    assert zipfile.ZipFile(archive).namelist() == ["example.py", "labels.json", "model.onnx"]
    archive.unlink()
    app.service.delete_visitor(FIRST)


def test_two_models_end_in_compare_and_one_button_deletes_everything(app, visit, tiny_zip):
    before, entries = files_in(app.service.scratch), owners_entries()
    page = visit()
    use_words(page, "Typed")
    enter(page, "Objects", "heirloom, keepsake")
    expect(page.locator("#ranking")).to_contain_text("keepsake")

    open_tab(page, "Train")
    send(page, "Upload your own", tiny_zip)
    expect(page.locator("#dataset-message")).to_contain_text("is loaded")
    page.get_by_role("radio", name="Train the baseline and CAMS").check()
    enter(page, "Epochs", "1")
    press(page, "Start training")
    names = ["my-baseline (yours)", "my-cams (yours)"]
    expect(page.locator(".model-answer h3")).to_have_text(names)
    expect(page.locator("#photo img")).to_have_js_property("naturalWidth", 32)  # The dataset's.

    (workspace,) = [each for each in app.service.visitors.all() if each.is_admitted]
    methods = [read_record(folder).method for folder in workspace.models().values()]
    assert methods == ["baseline", "cams"]
    with caches.private(workspace.cache):
        assert caches.usage("activations")[0] >= 78
        assert caches.usage("text")[0] >= 8
    assert owners_entries() == entries

    page.on("dialog", lambda question: question.accept())
    with page.expect_navigation():
        press(page, "Delete my data")
    assert not workspace.kept.exists()
    assert files_in(upload_folder()) <= before
    expect(page.locator("#compare .model-answer").first).to_be_visible()
    expect(page.locator("#compare").get_by_label("my-cams")).to_have_count(0)
