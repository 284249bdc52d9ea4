"""A public app deletes a visitor's collections after an idle hour, and no sooner."""

import time
from types import SimpleNamespace

import pytest
from PIL import Image

from czsl_core.collection.labels import Edit
from czsl_core.errors import UserError
from czsl_core.ui.options import Options
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import copy_among_uploads
from czsl_core.ui.tabs.collection import intake
from czsl_core.ui.tabs.collection.shelf import Shelf

IDLE, ACTIVE = "a" * 32, "b" * 32


@pytest.fixture
def sweep_after(monkeypatch, tmp_path):
    """Let some minutes pass, and then sweep as the server does every minute."""
    clock = SimpleNamespace(now=time.monotonic() + 60)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr("czsl_core.ui.state.workspace.time", clock)
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))

    def sweep(service, minutes):
        clock.now += 60 * minutes
        service.sweep()

    return sweep


@pytest.fixture
def photo(tmp_path_factory):
    """One that no other test has put in the shared cache."""
    file = tmp_path_factory.mktemp("visitor") / "private.png"
    Image.new("RGB", (32, 32), (1, 2, 3)).save(file)
    file.write_bytes(file.read_bytes() + str(file).encode())
    return file


def _label_an_upload(service, token, photo):
    with service.serving(token):
        workspace = service.visitors.admit(token)
        collection = intake.add_upload(
            workspace, service.limits, "", [copy_among_uploads(photo)], False
        )
        collection.analyse(service.predictor(token, "baseline").model)
        collection.labels.apply([Edit("set", *collection.labels.photos, typed=("red", "cap"))])
    return workspace, collection.id


def test_only_the_idle_visitors_photos_labels_and_caches_go(registry, photo, tmp_path, sweep_after):
    (scratch := tmp_path / "scratch").mkdir()
    service = Service(registry, Options(public=True).limits(), scratch, tmp_path / "runs")
    (idle, gone), (active, kept) = (_label_an_upload(service, t, photo) for t in (IDLE, ACTIVE))
    sweep_after(service, 59)
    assert {photo.name, "labels.sqlite"} <= {file.name for file in idle.kept.rglob("*")}
    assert any(idle.cache.iterdir())

    service.visitors.find(ACTIVE)
    sweep_after(service, 2)
    assert list(scratch.iterdir()) == [active.kept]
    assert list(Shelf.of(active).get(kept).labels.confirmed.values()) == [(("red", "cap"),)]
    with pytest.raises(UserError, match="no longer here"):
        Shelf.of(service.visitors.visit(IDLE)).get(gone)

    sweep_after(service, 60)
    assert not list(scratch.iterdir())
    assert not list(tmp_path.rglob("*.png"))


def test_the_owners_collections_stay(registry, photo, tmp_path, sweep_after):
    service = Service(registry, Options().limits(), tmp_path, tmp_path / "runs")
    owner, id_ = _label_an_upload(service, IDLE, photo)
    sweep_after(service, 600)
    assert [file.read_bytes() for file in Shelf.of(owner).get(id_).labels.confirmed] == [
        photo.read_bytes()
    ]
