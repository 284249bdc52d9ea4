import numpy as np
import pytest
from PIL import Image

from czsl_core.data.duplicates import near_duplicates
from czsl_core.data.loading import load_dataset


@pytest.fixture
def save(tmp_path):
    def write(name, image, side=96):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        image.resize((side, side), Image.Resampling.BICUBIC).save(path)
        return path

    return write


def scene(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype="uint8"))


def test_a_resized_copy_is_found_and_another_colour_or_a_plain_picture_is_not(tmp_path, save):
    copies = [save("a.png", scene(0)), save("b.jpg", scene(0), 200)]
    others = [
        save("recoloured.png", Image.merge("RGB", scene(0).split()[::-1])),
        save("other.png", scene(1)),
        save("grey.png", Image.new("L", (1, 1), 100)),
        save("greyer.png", Image.new("L", (1, 1), 102)),
        tmp_path / "missing.png",
    ]
    assert near_duplicates(copies + others) == [copies]


def test_a_split_that_is_made_keeps_near_duplicates_together(tmp_path, save):
    for number in range(24):
        folder = f"{'ab'[number % 2]} {'xyz'[number % 3]}"
        save(f"{folder}/{number}.png", scene(number))
        save(f"{folder}/{number}.jpg", scene(number), 150)
    samples = load_dataset(tmp_path).samples
    assert len({(sample.path.stem, sample.split) for sample in samples}) == 24
    assert len({sample.split for sample in samples}) == 3


def test_a_pair_whose_photos_all_look_the_same_is_still_divided(tmp_path, save):
    for number in range(20):
        save(f"{('red cap', 'old car')[number % 2]}/{number}.png", scene(number % 2), 90 + number)
    assert len(load_dataset(tmp_path).split("train")) == 14
