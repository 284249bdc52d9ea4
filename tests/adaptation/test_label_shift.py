import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from czsl_core.adaptation.label_shift import (
    Posteriors,
    log_prior_ratios,
    sharpness_that_keeps_confidence,
)


def posteriors_of(logits):
    logits = np.asarray(logits, dtype=np.float32)
    classes = np.broadcast_to(np.arange(logits.shape[1], dtype=np.int32), logits.shape)
    return Posteriors(classes, log_softmax(logits, 1))


def test_certain_photos_are_counted_less_one_and_smoothed():
    posteriors = posteriors_of(50 * np.eye(3)[[0] * 7 + [1] * 3])
    ratios = np.exp(log_prior_ratios(posteriors, np.array([0.2, 0.3, 0.5]), np.ones(3)))
    assert ratios == pytest.approx([(6 + 1) / (2 + 1), (2 + 1) / (3 + 1), (0 + 1) / (5 + 1)])


def test_it_recovers_the_frequencies_of_overlapping_gaussians():
    random, means, truth = np.random.default_rng(0), np.array([0, 2, 4]), [0.7, 0.0, 0.3]
    points = means[random.choice(3, 5_000, p=truth)] + random.normal(size=5_000)
    posteriors, prior = posteriors_of(-((points[:, None] - means) ** 2) / 2), np.full(3, 1 / 3)
    assert posteriors.shifted(np.zeros(3)).mean(0)[1] > 0.15
    estimate = prior * np.exp(log_prior_ratios(posteriors, prior, np.full(3, 0.2)))
    assert estimate == pytest.approx(truth, abs=0.03)


def test_one_photo_is_no_evidence_for_its_own_answer():
    ratios = log_prior_ratios(posteriors_of([[3, 0, -3]]), np.full(3, 1 / 3), np.full(3, 0.2))
    assert np.ptp(ratios) == pytest.approx(0, abs=1e-5)


@given(st.integers(0, 999), st.integers(1, 40))
def test_the_mean_confidence_never_rises(seed, photos):
    random = np.random.default_rng(seed)
    posteriors, offsets = posteriors_of(3 * random.normal(size=(photos, 5))), random.normal(size=5)
    before = posteriors.shifted(np.zeros(5)).max(1).mean()
    sharpness = sharpness_that_keeps_confidence(posteriors, offsets)
    after = posteriors.shifted(offsets, sharpness).max(1).mean()
    assert after == pytest.approx(before, abs=1e-3) or (sharpness == 1 and after < before)
