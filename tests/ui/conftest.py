import os
import shutil
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from czsl_core.ui.options import Options
from czsl_core.ui.scratch import scratch_folder
from tests.ui.gestures import wait_until_ready

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

_BROWSER_FLAGS = [
    "--use-fake-device-for-media-stream",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PATIENCE_MS = 150_000


@pytest.fixture(scope="session")
def registry(trained):
    from czsl_core.ui.state.models import ModelRegistry

    return ModelRegistry(
        {method: trained(method) for method in ("baseline", "cams", "cds")}, "cams"
    )


@pytest.fixture(scope="session")
def start_app(registry, tmp_path_factory):
    """`with start_app(public=True) as app`: the real server on loopback, with tiny models."""
    from czsl_core.ui.server import running

    @contextmanager
    def start(**chosen):
        options = Options(host="127.0.0.1", runs=tmp_path_factory.mktemp("runs"), **chosen)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GRADIO_TEMP_DIR", "")  # So that the server's own value is undone.
            with (
                scratch_folder() as scratch,
                running(options, registry, scratch) as (service, address),
            ):
                yield SimpleNamespace(service=service, address=address, runs=options.runs)

    return start


@pytest.fixture(scope="module")
def app(start_app):
    """The owner's app. One runs at a time, since Gradio's folder of uploads is the process's."""
    with start_app() as started:
        yield started


@pytest.fixture(scope="module")
def browser(app):
    """It asks for the module's `app` because Gradio cannot start inside playwright's event loop."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_BROWSER_FLAGS)


@pytest.fixture(scope="module")
def regular_visitor(browser):
    return browser.new_context()


@pytest.fixture
def visit(app, browser):
    """Open the page as a new visitor. A script error, or a call to another host, fails the test."""
    opened, faults = [], []

    def check(request):
        if request.url.startswith("http") and not request.url.startswith(app.address):
            faults.append(request.url)

    def open_page(width=1280, visitor=None):
        page = visitor.new_page() if visitor else browser.new_page()
        opened.append(page)
        page.set_viewport_size({"width": width, "height": 900})
        page.set_default_timeout(_PATIENCE_MS)
        page.on("request", check)
        page.on("pageerror", faults.append)
        page.goto(app.address)
        wait_until_ready(page)
        return page

    yield open_page
    for page in opened:
        page.close()
    assert not faults


@pytest.fixture
def page(visit, regular_visitor):
    """A fresh page in a browser that has Gradio's scripts cached, which makes it quicker."""
    return visit(visitor=regular_visitor)


@pytest.fixture
def photo(tiny_data):
    return tiny_data.with_name("red-fence-6.png")


@pytest.fixture(scope="session")
def tiny_zip(tiny_data, tmp_path_factory):
    archive = tmp_path_factory.mktemp("zip") / "patterns.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in tiny_data.parent.iterdir():
            zipped.write(file, f"patterns/{file.name}")
    return archive
