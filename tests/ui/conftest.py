import os
import shutil
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from czsl_core.ui.options import Options

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

_FAKE_WEBCAM = "--use-fake-device-for-media-stream"
_PATIENCE_MS = 40_000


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
            with running(options, registry) as (service, address):
                yield SimpleNamespace(service=service, address=address, runs=options.runs)

    return start


@pytest.fixture(scope="module")
def browser(app):
    """It asks for the module's `app` because Gradio cannot start inside playwright's event loop."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[_FAKE_WEBCAM])


@pytest.fixture
def visit(app, browser):
    """Open the page as a new visitor. A script error, or a call to another host, fails the test."""
    contexts, faults = [], []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    def open_page(width=1280):
        contexts.append(context := browser.new_context(viewport={"width": width, "height": 900}))
        context.set_default_timeout(_PATIENCE_MS)
        context.route(lambda url: not url.startswith(app.address), refuse)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.goto(app.address)
        page.wait_for_function("localStorage.getItem('czsl-visitor')")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture(scope="session")
def tiny_zip(tiny_data, tmp_path_factory):
    archive = tmp_path_factory.mktemp("zip") / "patterns.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in tiny_data.parent.iterdir():
            zipped.write(file, f"patterns/{file.name}")
    return archive
