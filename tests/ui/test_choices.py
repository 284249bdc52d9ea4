"""What typed pairs and the threshold sliders are taken to mean."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.errors import UserError
from czsl_core.methods import TRAINABLE
from czsl_core.methods.presets import PRESETS
from czsl_core.models.lookup import find_checkpoint
from czsl_core.models.record import FilterRecord, Trial, read_record
from czsl_core.predictor import Predictor
from czsl_core.ui.components import glossary
from czsl_core.ui.state.models import ModelRegistry
from czsl_core.ui.state.names import pair_name
from czsl_core.ui.state.sliders import FilterSliders
from czsl_core.ui.state.typed_pairs import find_pair, find_pairs
from czsl_core.ui.tabs.train import distinct_presets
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


def test_a_typed_pair_matches_other_spellings_and_the_shoe_models_ordinary_names():
    assert find_pair("gray dog", broad_vocabulary()) == ("grey", "dog")
    assert find_pair("grey dog", Vocabulary.of("gray", "dog, hot dog")) == ("gray", "dog")
    record = read_record(find_checkpoint("shoes-cams"))
    shoes = Vocabulary.of(record.attributes, record.objects)
    assert find_pair("canvas sneakers", shoes) == ("canvas", "shoes sneakers and athletic shoes")
    assert [pair_name(pair) for pair in find_pairs("suede boot", shoes)] == [
        f"suede {kind} boots" for kind in ("ankle", "knee-high", "mid-calf")
    ]
    for pair in product(shoes.attributes[:4], shoes.objects):
        assert find_pair(pair_name(pair), shoes) == pair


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
    assert (thresholds.kind, thresholds.positions) == ("plausibility", (0, None))
    for share, kept in ((0, 8), (25, 6), (50, 4), (99, 1)):
        low, _ = replace(thresholds, chosen={"low": share}).values
        assert predictor.rank(photo, low=float(str(low)), **words).kept.sum() == kept


def test_the_sliders_left_end_is_a_threshold_that_keeps_even_the_rarest_pair(registry, photo):
    predictor = registry.shared("zero-shot")
    low, _ = FilterSliders(predictor, predictor.rank(photo), {"low": 0}).values
    assert predictor.rank(photo, low=low).kept.all()


def test_train_explains_every_choice_and_offers_only_presets_that_differ():
    assert set(PRESETS) == set(glossary.PRESETS) and set(TRAINABLE) <= set(glossary.METHODS)
    assert distinct_presets("few-shot", tuple(PRESETS)) == ["quick"]
    assert "demo" not in distinct_presets("cds", tuple(PRESETS))
    assert distinct_presets("cams", tuple(PRESETS)) == [*PRESETS]


def test_an_unfinished_model_says_so_in_the_page():
    stopped = Path(__file__).parents[1] / "fixtures/format-2/stopped-split"
    registry = ModelRegistry({"run": stopped}, "run")
    assert registry.label("run") == registry.shared("run").name == "run (unfinished)"
