import zlib

import pytest
from PIL import Image


@pytest.fixture
def photo(tmp_path):
    """Write a tiny photo under `tmp_path`, with contents that depend on its name alone."""

    def write(name):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        colour = tuple(zlib.crc32(name.encode()).to_bytes(4)[:3])
        Image.new("RGB", (8, 8), colour).save(path, "PNG")
        return path

    return write


@pytest.fixture
def table(tmp_path):
    def write(content, name="labels.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def grid(tmp_path, photo):
    """A dataset with no split: 4 x 4 pair folders of 6 photos."""
    for attribute in ("red", "green", "old", "wet"):
        for object_ in ("apple", "car", "hat", "train"):
            for number in range(6):
                photo(f"grid/{attribute} {object_}/{number}.png")
    return tmp_path / "grid"
