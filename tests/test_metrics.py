"""The protocol. The reference cases are synthetic, with the figures of CSP's public evaluator."""

import json
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from czsl_core.metrics import calibration_error, evaluate_scores

CASES = Path(__file__).parent / "fixtures" / "evaluator-cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def by_the_book(scores, labels, pairs, seen):
    """The protocol step by step, on the whole matrix."""
    of_seen = seen[labels]

    def correct(bias):
        return (scores + bias * ~seen).argmax(1) == labels

    rows = np.flatnonzero(correct(1000) & ~of_seen)
    gaps = sorted(scores[row, seen].max() - scores[row, labels[row]] - 1e-4 for row in rows)
    hits = [correct(bias) for bias in [*gaps[:: max(len(gaps) // 20, 1)], 1000]]
    curve = [(hit[of_seen].mean(), hit[~of_seen].mean()) for hit in hits]
    attr_acc, obj_acc = (pairs[scores.argmax(1)] == pairs[labels]).mean(0)
    return {
        "seen": max(s for s, _ in curve),
        "unseen": max(u for _, u in curve),
        "hm": max(2 * s * u / (s + u) if s + u else 0 for s, u in curve),
        "auc": sum((u2 - u1) * (s1 + s2) / 2 for (s1, u1), (s2, u2) in pairwise(curve)),
        "attr_acc": attr_acc,
        "obj_acc": obj_acc,
    }


@st.composite
def problems(draw):
    """Scores with photos of seen and unseen pairs; some have ties, some have filtered pairs."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    photos, columns = draw(st.integers(2, 150)), draw(st.integers(2, 30))
    seen, labels = random.random(columns) < 0.5, random.integers(columns, size=photos)
    seen[:2], labels[:2] = (True, False), (0, 1)
    scores = random.normal(size=(photos, columns))
    scores[np.arange(photos), labels] += draw(st.sampled_from([0, 1, 3]))
    if draw(st.booleans()):
        scores = scores.round()
    if draw(st.booleans()):
        scores[:, ~seen & (random.random(columns) < 0.3)] = -np.inf
    return scores, labels, np.stack(np.divmod(np.arange(columns), 4), axis=1), seen


@pytest.mark.parametrize("name", EXPECTED)
def test_reference_cases(name):
    result = evaluate_scores(**np.load(CASES / f"{name}.npz"))
    assert result.figures() == pytest.approx(EXPECTED[name], abs=1e-4)


@given(problems())
def test_it_follows_the_protocol_on_any_scores(problem):
    assert evaluate_scores(*problem).figures() == pytest.approx(by_the_book(*problem))


@given(problems(), st.integers(1, 9))
def test_row_blocks_give_the_whole_matrixs_figures(problem, count):
    scores, *rest = problem
    assert evaluate_scores(iter(np.array_split(scores, count)), *rest) == evaluate_scores(*problem)


def test_memory_does_not_grow_with_the_rows():
    columns, random = 50_000, np.random.default_rng(0)
    block, seen = random.random((20, columns), dtype=np.float32), np.arange(columns) < 1_000
    pairs = np.stack(np.divmod(np.arange(columns), 250), axis=1)
    tracemalloc.start()
    evaluate_scores((block.copy() for _ in range(50)), np.arange(1_000) * 2, pairs, seen)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * block.nbytes


PAIRS, SEEN = [[0, 0], [0, 1], [1, 1]], [True, True, False]


def test_a_figure_that_the_photos_cannot_give_is_none():
    scores = np.array([[1.0, 0, 5], [1, 0, 0]])
    of_seen, of_unseen = (evaluate_scores(scores, rows, PAIRS, SEEN) for rows in ([0, 1], [2, 2]))
    assert (of_seen.seen, of_seen.unseen, of_seen.hm, of_seen.auc) == (0.5, None, None, None)
    assert (of_unseen.seen, of_unseen.unseen, of_unseen.auc) == (None, 1.0, None)


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([[0, 1]], [0], "there are 3 pairs"),
        ([[0, 1, 2]], [0, 1], "1 rows for 2 labels"),
        ([[0, 1, 2]], [3], "each label one of those columns"),
        ([[0, np.nan, 2]], [0], "NaN"),
        ([], [], "no rows"),
    ],
)
def test_scores_that_do_not_fit_are_refused(scores, labels, message):
    with pytest.raises(ValueError, match=message):
        evaluate_scores(scores, labels, PAIRS, SEEN)


def test_calibration_error_weighs_each_bins_gap_by_its_photos():
    error = calibration_error([1.0, 0.9, 0.95, 0.25], [True, True, False, True])
    assert error == pytest.approx(3 / 4 * (0.95 - 2 / 3) + 1 / 4 * 0.75)


def test_any_stated_pair_is_right():
    pairs, seen = [[0, 0], [1, 0], [0, 1], [1, 1]], [True, True, True, False]
    scores = np.eye(4)[[1, 0, 2, 3]]
    result = evaluate_scores(scores, [[0, 1], [0, 3], [0, 1], [3, 3]], pairs, seen)
    assert (result.seen, result.unseen) == (pytest.approx(2 / 3), 1)
    assert (result.attr_acc, result.obj_acc) == (1, 0.75)
