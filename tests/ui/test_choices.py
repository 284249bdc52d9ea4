"""What typed pairs and the threshold sliders are taken to mean."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from czsl_core.errors import UserError
from czsl_core.models.record import FilterRecord, Trial
from czsl_core.predictor import Predictor
from czsl_core.ui.state.models import ModelRegistry
from czsl_core.ui.state.sliders import FilterSliders
from czsl_core.ui.state.typed_pairs import find_pair
from czsl_core.vocabulary import Vocabulary

WORDS = Vocabulary.of("red, faux leather", "socks, strawberry, knives, flip flops")


@pytest.mark.parametrize(
    ("typed", "pair"),
    [
        ("Red sock", ("red", "socks")),
        ("red, strawberries", ("red", "strawberry")),
        ("red knife", ("red", "knives")),
        ("faux leather flip flop", ("faux leather", "flip flops")),
    ],
)
def test_a_typed_pair_matches_plurals_and_long_words(typed, pair):
    assert find_pair(typed, WORDS) == pair


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("red strawbery", "“strawbery” is not among the objects. Did you mean “strawberry”?"),
        ("blue flip flops", "“blue” is not among the attributes."),
        ("socks", "A pair is an attribute and then an object, such as “red socks”."),
    ],
)
def test_a_refusal_names_the_unknown_word(typed, said):
    with pytest.raises(UserError) as refusal:
        find_pair(typed, WORDS)
    assert str(refusal.value) == said


def test_the_threshold_shown_keeps_the_pairs_that_predict_keeps(registry, photo):
    cds = registry.shared("cds")
    similarity = cds.resolver.filter("similarity", cds.model.method.vocabulary)
    just_above = float(np.sort(similarity.values[~similarity.seen])[1]) + 1e-6
    filters = {"similarity": FilterRecord(Trial(just_above, None, 14, 0.5), ())}
    record = replace(cds.model.record, filter="similarity", filters=filters)
    predictor = Predictor(replace(cds.model, record=record))

    usual = predictor.rank(photo, vocabulary="model")
    thresholds = FilterSliders(predictor, usual, {})
    assert (thresholds.kind, usual.kept.sum()) == ("similarity", 14)
    shown = float(str(thresholds.values[0]))
    assert len(str(shown)) < len(str(just_above))
    assert np.array_equal(predictor.rank(photo, vocabulary="model", low=shown).kept, usual.kept)


def test_zero_shot_and_typed_words_get_a_slider_that_drops_pairs(registry, photo):
    predictor, words = registry.shared("zero-shot"), {"vocabulary": WORDS}
    thresholds = FilterSliders(predictor, predictor.rank(photo, **words), {})
    assert (thresholds.kind, thresholds.applied) == ("plausibility", (None, None))
    middle = sum(thresholds.span[:2]) / 2
    kept = predictor.rank(photo, filter="plausibility", low=middle, **words).kept
    assert 0 < kept.sum() < 8
    assert np.array_equal(predictor.rank(photo, low=middle, **words).kept, kept)


def test_an_unfinished_model_says_so_in_the_page():
    stopped = Path(__file__).parents[1] / "fixtures/format-2/stopped-split"
    registry = ModelRegistry({"run": stopped}, "run")
    assert registry.label("run") == registry.shared("run").name == "run (unfinished)"
