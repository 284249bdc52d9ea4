"""Bootstrap intervals for a difference in AUC, over the photos and the seeds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from czsl_core.metrics import Finalists, evaluate_finalists

DRAWS = 1_000


def resampled_aucs(
    finalists: Finalists, labels: NDArray, pairs: NDArray, seen: NDArray[np.bool_]
) -> list[float]:
    """The AUC of each resample of the photos. It is empty if they cannot give an AUC.

    Seen and unseen photos are drawn apart, so that every resample has both. The draws depend on
    the split alone, which is what pairs one run's list with another's.
    """
    of_seen = seen[labels].reshape(len(labels), -1).any(axis=1)
    groups = [np.flatnonzero(of_seen), np.flatnonzero(~of_seen)]
    if not all(map(len, groups)):
        return []
    random, aucs = np.random.default_rng(0), []
    for _ in range(DRAWS):
        rows = np.concatenate([random.choice(group, len(group)) for group in groups])
        aucs.append(evaluate_finalists(finalists.take(rows), labels[rows], pairs, seen).auc or 0.0)
    return aucs


def paired_draws(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> NDArray:
    """First minus second in each resample. Each is given as one `resampled_aucs` a seed."""
    return _mean_over_seeds(first) - _mean_over_seeds(second)


def paired_interval(
    first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]
) -> tuple[float, float]:
    """The 95% interval of first minus second, on one dataset."""
    return pooled_interval([paired_draws(first, second)])


def pooled_interval(draws: Sequence[NDArray]) -> tuple[float, float]:
    """The 95% interval of a mean over datasets, given the `paired_draws` of each."""
    # Every dataset was resampled with the same random numbers. Shuffling makes them independent.
    shuffled = np.random.default_rng(2).permuted(np.array(draws), axis=1)
    low, high = np.percentile(shuffled.mean(0), [2.5, 97.5])
    return round(float(low), 9), round(float(high), 9)  # Rounding error is no difference.


def _mean_over_seeds(aucs: Sequence[Sequence[float]]) -> NDArray:
    """Each resample of the photos resamples the seeds too."""
    by_seed = np.array(aucs)
    seeds = np.random.default_rng(1).integers(len(by_seed), size=by_seed.shape)
    return np.take_along_axis(by_seed, seeds, axis=0).mean(0)
