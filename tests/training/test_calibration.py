"""What held-out photos choose, on cases that can be worked out."""

from dataclasses import replace

import numpy as np
import pytest

from czsl_core.calibration.confidence import pair_thresholds
from czsl_core.calibration.probabilities import best_bias, fit_temperature
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.lookup import load_model


def test_the_bias_lies_where_the_two_kinds_of_photo_are_equally_likely():
    random = np.random.default_rng(0)
    # Ten times as many photos are of trained pairs, which must not make them count for more.
    leads = np.concatenate([random.normal(5, 1, 20_000), random.normal(3, 1, 2_000)])
    is_new = np.arange(len(leads)) >= 20_000
    assert best_bias(leads, np.where(is_new, 1.0, -1.0), is_new) == pytest.approx(4, abs=0.15)


def test_with_no_photo_of_a_new_pair_the_bias_costs_few_right_answers():
    leads = np.arange(-20.0, 81)
    assert best_bias(leads, -np.ones(101), np.zeros(101, dtype=bool)) == -15


def test_the_temperature_that_drew_the_labels_is_recovered(trained, tiny_dataset):
    evaluator = Evaluator(load_model(trained("csp")), tiny_dataset, "train")
    scores = np.concatenate([*evaluator.run("open", "known").raw()])
    temperature, random = scores.std(), np.random.default_rng(0)
    rows = np.arange(len(scores)).repeat(15)
    drawn = (scores[rows] / temperature + random.gumbel(size=(len(rows), 12))).argmax(1)
    pairs = sorted(tiny_dataset.pairs("train"))
    fold = evaluator.with_model(evaluator.model.with_record(filter="known")).only(rows.tolist())
    fold.samples = [
        replace(photo, attribute=pairs[at][0], object=pairs[at][1])
        for photo, at in zip(fold.samples, drawn, strict=True)
    ]
    fitted = fit_temperature(fold.model, [fold]).record.calibration
    assert fitted.temperature == pytest.approx(temperature, rel=0.15)


def test_a_trained_answer_is_not_sure_at_the_scores_where_new_pairs_are_taken_for_one():
    # Ten photos each: trained pairs named at 0.9, new ones named at 0.6, new ones missed at 0.7.
    kind = np.arange(30) // 10
    found = pair_thresholds(
        np.array([0.9, 0.6, 0.7])[kind],
        kind < 2,
        names_seen_pair=kind != 1,
        shows_unseen_pair=kind > 0,
    )
    assert found.new_pair <= 0.6 and 0.7 < found.pair <= 0.9
