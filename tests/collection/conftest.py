import shutil

import pytest

import czsl_core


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
def snapshot():
    """Every file under a folder with its content, to show that nothing was written there."""
    return lambda root: {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
