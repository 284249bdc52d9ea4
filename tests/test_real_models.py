"""The shipped models on the real SigLIP, with real photos."""

import pytest

import czsl_core
from czsl_core.models.lookup import SHIPPED, find_checkpoint
from czsl_core.runtime.paths import assets_dir

EXAMPLES = assets_dir() / "examples"


@pytest.fixture(scope="module")
def cams():
    return czsl_core.load()


@pytest.mark.parametrize("name", ["zero-shot", *SHIPPED])
def test_a_sliced_orange_is_a_sliced_orange(name):
    words = (
        {"attributes": "whole, sliced", "objects": "orange, tomato"} if name == "zero-shot" else {}
    )
    best = czsl_core.load(name).predict(EXAMPLES / "sliced-orange.png", **words).pairs[0]
    assert (best.attribute, best.object) == ("sliced", "orange")


@pytest.mark.parametrize(
    ("photo", "objects"),
    [
        ("cat.jpg", {"cat", "kitten"}),
        ("red-flower.png", {"flower", "rose", "tulip"}),
        ("temple.jpg", {"temple", "building", "tower", "palace"}),
        ("cup-of-coffee.jpg", {"coffee", "cup"}),
    ],
)
def test_any_other_photo_is_named_in_the_broad_words(cams, photo, objects):
    answer = cams.predict(EXAMPLES / photo)
    assert answer.vocabulary == "broad" and answer.pairs[0].object in objects


@pytest.mark.parametrize("name", SHIPPED)
def test_no_shipped_file_is_over_10_mb(name):
    assert max(path.stat().st_size for path in find_checkpoint(name).glob("*.*")) < 10**7
