import shutil

import pytest
from huggingface_hub import constants, get_session

from tests.publishing.stand_in import WRITE_TOKEN, Hub


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """The Hub's client, pointed at a stand-in with a made-up token and an empty cache."""
    server = Hub()
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)

    def stay_on_loopback(request):
        assert request.url.host == "127.0.0.1"

    hooks = get_session().event_hooks
    monkeypatch.setitem(hooks, "request", [stay_on_loopback, *hooks["request"]])
    yield server
    server.stop()


@pytest.fixture
def own(trained, tmp_path):
    """A user's checkpoint, which a test may change."""
    return shutil.copytree(trained("cams"), tmp_path / "runs" / "patterns")


@pytest.fixture
def refusal(czsl):
    """Run a command that must fail with one message, and return that."""

    def run(*arguments):
        result = czsl(*arguments)
        assert (result.status, result.out) == (1, "")
        assert "Traceback" not in result.err
        return result.err.splitlines()[-1]

    return run
