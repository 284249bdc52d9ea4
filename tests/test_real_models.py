"""The shipped models on the real SigLIP, with real photos."""

import pytest
import torch

import czsl_core
from czsl_core.backbones import text_store
from czsl_core.data.word_lists import broad_vocabulary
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


def test_the_broad_shortlist_finds_a_cats_best_attribute(cams):
    encoded = cams.encode(EXAMPLES / "cat.jpg")
    short = cams.predict(encoded, vocabulary="broad").pairs[0]
    whole = cams.predict(encoded, vocabulary="broad", objects=["cat"], exhaustive=True).pairs[0]
    assert short.name == whole.name


def test_every_broad_word_comes_with_its_shortlist_term(cams):
    frozen, broad = cams.model.frozen, broad_vocabulary()
    for kind, words in (("attribute", broad.attributes), ("object", broad.objects)):
        assert len(text_store.shipped_table(frozen.term_keys(kind, words))) == len(words)


def test_a_list_with_another_word_is_shortlisted_by_each_words_own_prompt(cams):
    frozen = cams.model.frozen
    prompts = frozen.prompts.table("attribute", [("red",), ("paisley",)])
    assert torch.equal(frozen.terms("attribute", ["red", "paisley"]), prompts)
    assert not torch.allclose(frozen.terms("attribute", ["red"]), prompts[:1], atol=0.01)


@pytest.mark.parametrize("name", SHIPPED)
def test_no_shipped_file_is_over_10_mb(name):
    assert max(path.stat().st_size for path in find_checkpoint(name).glob("*.*")) < 10**7
