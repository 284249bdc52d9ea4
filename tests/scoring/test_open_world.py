"""The filters and their thresholds."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import czsl_core
from czsl_core.calibration.filter_thresholds import choose_thresholds
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.metrics import evaluate_scores
from czsl_core.models.lookup import load_model
from czsl_core.scoring.filters import Filter, make_filter
from czsl_core.scoring.out_of_distribution import CompetingObjects
from czsl_core.scoring.similarity import similarity_feasibility
from czsl_core.vocabulary import Vocabulary


def directions(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def test_similarity_is_the_mean_of_the_two_nearest_partners():
    seen = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]], dtype=bool)
    values = similarity_feasibility(directions(0, 90, 60), directions(0, 60, 120, 180), seen)
    assert values[0, 2] == pytest.approx((0.5 + 0) / 2)
    assert values[1, 0] == pytest.approx((-0.5 + 0) / 2)
    assert values[1, 3] == pytest.approx(0.5), "an object never seen has only its likeness"
    assert values[2, 0] == pytest.approx(0.5), "and so has an attribute never seen"
    assert np.isnan(values[2, 3])


@given(
    st.lists(st.tuples(st.floats(0, 1) | st.just(np.nan), st.booleans()), min_size=1),
    st.lists(st.floats(-1, 2), min_size=2, max_size=2).map(sorted),
)
def test_a_filter_drops_only_unseen_pairs_outside_its_thresholds(pairs, thresholds):
    (low, high), (values, seen) = thresholds, map(np.array, zip(*pairs, strict=True))
    expected = [is_seen or np.isnan(value) or low <= value <= high for value, is_seen in pairs]
    assert Filter("specificity", values, seen).keep(low, high).tolist() == expected


def test_crossed_thresholds_are_refused():
    with pytest.raises(UserError, match="swap them"):
        Filter("specificity", np.zeros(1), np.ones(1, dtype=bool)).keep(0.8, 0.2)


@pytest.mark.parametrize("kind", ["similarity", "specificity"])
def test_each_trial_has_the_auc_of_masking_its_pairs_and_the_choice_costs_nothing(kind):
    random, ids = np.random.default_rng(0), np.arange(200)
    values, seen = random.random(200, dtype=np.float32), ids < 30
    labels = random.choice(ids[seen | ((values > 0.4) & (values < 0.7))], 300)
    scores = random.normal(size=(300, 200)) + 3 * np.eye(200)[labels]
    pairs, filter = np.stack(np.divmod(ids, 10), axis=1), Filter(kind, values, seen)
    record = choose_thresholds(filter, np.array_split(scores, 3), ids, labels, pairs)
    for trial in record.trials[:: len(record.trials) // 20]:
        kept = filter.keep(trial.low, trial.high)
        masked = evaluate_scores(np.where(kept, scores, -np.inf), labels, pairs, seen)
        assert (trial.kept, trial.auc) == (kept.sum(), pytest.approx(masked.auc))
    assert record.chosen.kept < 180
    assert record.chosen.auc >= evaluate_scores(scores, labels, pairs, seen).auc - 0.002
    assert kind == "specificity" or record.chosen.high is None


@pytest.mark.parametrize("kind", ["similarity", "specificity"])
def test_a_pair_that_validation_shows_is_kept_even_if_the_model_never_names_it(kind):
    ids = np.arange(101)
    filter = Filter(kind, ids.astype(np.float32), seen=ids == 100)
    labels = np.array([100, 50, 20, 80])
    scores = np.eye(101)[[100, 50, 50, 50]]  # So dropping 20 and 80 would cost no AUC.
    pairs = np.stack(np.divmod(ids, 10), axis=1)
    chosen = choose_thresholds(filter, [scores], ids, labels, pairs).chosen
    kept = filter.keep(chosen.low, chosen.high)
    assert kept[labels].all()
    assert not kept[:10].any()


def test_thresholds_are_stored_for_each_filter_that_a_model_has(trained):
    assert set(load_model(trained("cams")).record.filters) == {"similarity"}
    assert set(load_model(trained("cds")).record.filters) == {"similarity", "specificity"}
    with pytest.raises(UserError, match="has no specificity filter"):
        make_filter("specificity", load_model(trained("cams")), Vocabulary.of("red", "net"))


@pytest.mark.parametrize("kind", ["similarity", "specificity"])
def test_a_pairs_value_does_not_depend_on_the_other_words(trained, kind):
    model = load_model(trained("cds"))
    own, mixed = model.method.vocabulary, Vocabulary.of("teal, red", "ladder, sock")
    values = make_filter(kind, model, mixed).values
    assert values[2] == pytest.approx(make_filter(kind, model, own).values[10], abs=1e-5)
    assert np.isfinite(values[:3:2]).all()


def test_a_near_synonym_may_lead_as_far_as_it_did_on_validation_and_no_other_word_may(trained):
    familiarity = CompetingObjects(czsl_core.load(trained("cams")).model, ("fence",))
    # Three axes: the model's own object, "shoes" and "cat". A photo is its three logits.
    familiarity.words, familiarity.scale = ["shoes", "cat"], 1.0
    familiarity.listed, familiarity.others = torch.eye(3).split([1, 2])
    allowed, least = familiarity.fit(torch.tensor([[5.0, 9, 0], [5, 8, 0], [5, 1, 0]]))
    assert allowed == {"shoes": 4}
    assert least == -1 - 2  # The first photo's 4, held to the others' 3, and room for so few.
    margins = familiarity.margin(torch.tensor([[5.0, 8.5, 0], [5, 0, 7]]), allowed)
    assert margins.tolist() == [0.5, -2]


@pytest.mark.parametrize("words", ["offsets", "soft"])
def test_very_many_pairs_take_half_the_memory_and_score_the_same(
    trained, tiny_dataset, monkeypatch, words
):
    evaluator = Evaluator(czsl_core.load(trained("csp", words=words)).model, tiny_dataset)
    exact, whole = evaluator.run("open"), evaluator.grid.method_tables(np.arange(16))["pair"]
    monkeypatch.setattr("czsl_core.methods.prompts.frozen._MANY_PAIRS", 5)
    monkeypatch.setattr("czsl_core.methods.prompts.frozen._PAIRS_AT_ONCE", 5)
    sliced = evaluator.run("open")
    assert evaluator.grid.method_tables(np.arange(16))["pair"].nbytes == whole.nbytes / 2
    assert next(sliced.raw()) == pytest.approx(next(exact.raw()), abs=0.01)
