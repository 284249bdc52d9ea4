import shutil

import pytest
from PIL import Image

import czsl_core
from czsl_core.collection.contents import Location
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.reading import read_contents
from czsl_core.collection.store import Store
from czsl_core.ui.state.workspace import Visitors


@pytest.fixture(scope="session")
def tiny_cams(trained):
    return czsl_core.load(trained("cams"))


@pytest.fixture
def folder(tiny_data, tmp_path):
    """A copy of the tiny photos, with no table."""
    return shutil.copytree(
        tiny_data.parent, tmp_path / "photos", ignore=shutil.ignore_patterns("*.csv")
    )


@pytest.fixture
def shop(tmp_path):
    """The photos a.png to d.png, in a folder with no table."""
    (tmp_path / "shop").mkdir()
    for name, colour in zip("abcd", ("red", "green", "blue", "yellow"), strict=True):
        Image.new("RGB", (16, 16), colour).save(tmp_path / "shop" / f"{name}.png")
    return tmp_path / "shop"


@pytest.fixture
def open_labels(tmp_path):
    """Open a folder or a table as a newly started app would, always on the same store."""

    def open_it(path, **options):
        contents = read_contents([Location(path)], **options)
        return CollectionLabels(contents, Store(tmp_path / "labels.sqlite"))

    return open_it


@pytest.fixture
def start(tmp_path):
    """The owner's workspace in a newly started app, always on the same folder of runs."""
    return lambda: Visitors(tmp_path, tmp_path / "runs", 10).admit(None)


@pytest.fixture
def snapshot():
    """Every file under a folder with its content, to show that nothing was written there."""
    return lambda root: {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
