"""The EM algorithm for label shift (Saerens, Latinne and Decaestecker, 2002), on arrays."""

from dataclasses import dataclass

import numpy as np
import scipy  # Its submodules load on first use, which spares a prediction their import.
from numpy.typing import NDArray

_ITERATIONS = 20
_MIN_SHARPNESS = 0.05


@dataclass(frozen=True)
class Posteriors:
    """Each photo's K likeliest classes, so that memory does not grow with the number of classes."""

    classes: NDArray[np.int32]
    """(photos, K)"""
    log_probabilities: NDArray[np.float32]
    """(photos, K)"""

    def __len__(self) -> int:
        return len(self.classes)

    def shifted(self, offsets: NDArray, sharpness: float = 1.0) -> NDArray[np.float32]:
        """The probabilities (photos, K) once each class's offset is added to its logit."""
        logits = self.log_probabilities + offsets.astype(np.float32)[self.classes]
        return scipy.special.softmax(sharpness * logits, axis=1)

    def best_classes(self, offsets: NDArray) -> NDArray[np.int32]:
        return self.classes[np.arange(len(self)), self.shifted(offsets).argmax(1)]

    def totals(self, values: NDArray, classes: int) -> NDArray[np.float64]:
        """From values (photos, K) to each class's sum."""
        return np.bincount(self.classes.ravel(), values.ravel(), classes).astype(np.float64)


def log_prior_ratios(
    posteriors: Posteriors, prior: NDArray, pseudo_counts: NDArray
) -> NDArray[np.float64]:
    """For each class, log(its frequency in these photos / its frequency under `prior`).

    `prior` is what the probabilities assume. Each class's pseudo-count is added to its estimated
    and to its expected photos, which draws the ratio towards 1 where both are small.
    """
    log_ratios, expected = np.zeros(len(prior)), len(posteriors) * prior
    for _ in range(_ITERATIONS):
        shares = posteriors.shifted(log_ratios)
        counts = posteriors.totals(shares, len(prior))
        # A photo must not be evidence for its own answer, or every guess would confirm itself. So
        # each count leaves out the share of one typical photo of the class, Σ share² / Σ share.
        own_share = posteriors.totals(shares**2, len(prior)) / np.maximum(counts, 1e-12)
        others = np.maximum(counts - own_share, 0)
        log_ratios = np.log((others + pseudo_counts) / (expected + pseudo_counts))
    return log_ratios


def sharpness_that_keeps_confidence(posteriors: Posteriors, offsets: NDArray) -> float:
    """The factor for the shifted logits under which the mean top-1 probability does not rise."""
    before = posteriors.shifted(np.zeros_like(offsets)).max(1).mean()

    def rise(sharpness: float) -> float:
        return float(posteriors.shifted(offsets, sharpness).max(1).mean() - before)

    if rise(1.0) <= 0:
        return 1.0
    if rise(_MIN_SHARPNESS) >= 0:
        return _MIN_SHARPNESS
    return float(scipy.optimize.brentq(rise, _MIN_SHARPNESS, 1.0, xtol=1e-4))
