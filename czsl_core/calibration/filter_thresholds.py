"""Choosing a filter's thresholds on validation, from one pass over the scores."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from czsl_core.calibration.folds import Folds, with_calibration_of
from czsl_core.metrics import Finalists, best_among, evaluate_finalists
from czsl_core.models.model import Model
from czsl_core.models.record import FilterRecord, Trial
from czsl_core.scoring.filters import Filter, available_filters

_BANDS = 20
_TOLERANCE = 0.002
# Optimising AUC alone would drop every real pair that the model gets wrong on validation, and with
# them the pairs of similar value that it would get right. So the filter must keep this share of the
# real unseen pairs.
_MIN_RECALL = 0.95
# Validation has only a few unseen pairs, and the tightest threshold that suits them lies right at
# the least plausible one. To leave a margin, only this share of the pairs that could be dropped is
# dropped.
_CAUTION = 0.75


def fit_filter_thresholds(model: Model, folds: Folds) -> Model:
    """The thresholds are chosen on the first fold, if it has both seen and unseen pairs."""
    (fold,) = with_calibration_of(model, folds[:1])
    if fold.shows_unseen_pair.all() or not fold.shows_unseen_pair.any():
        return model
    filters = {kind: fold.choose_thresholds(kind) for kind in available_filters(model)}
    return model.with_record(filters=filters)


def choose_thresholds(
    filter: Filter,
    blocks: Iterable[NDArray],
    ids: NDArray[np.int64],
    labels: NDArray[np.int64],
    pairs: NDArray[np.int64],
) -> FilterRecord:
    """Cut the unseen pairs into bands of equal size by value, and try keeping each run of bands.

    `blocks` holds the validation scores of the pairs `ids`; `labels` and `pairs` are as in
    `evaluate_scores`.
    """
    edges = _band_edges(filter.values[~filter.seen])
    bounds = [None, *edges.tolist(), None]
    bands, seen, values = len(edges) + 1, filter.seen[ids], filter.values[ids]
    # After the bands come the unseen pairs that have no value, and then the seen pairs.
    group = np.where(seen, bands + 1, np.where(np.isnan(values), bands, edges.searchsorted(values)))
    members = [np.flatnonzero(group == number) for number in range(bands + 2)]
    parts = [[best_among(block, columns) for columns in members] for block in blocks]
    score, column = (np.concatenate([[b[i] for b in part] for part in parts], 1) for i in (0, 1))
    rows = np.arange(len(labels))
    real_unseen = np.intersect1d(ids[labels], ids[~seen])

    @cache
    def trial(below: int, above: int) -> Trial:
        """Drop so many bands from each end."""
        kept = np.array([*range(below, bands - above), bands])
        best = kept[score[kept].argmax(0)]
        finalists = Finalists(score[-1], column[-1], score[best, rows], column[best, rows])
        low, high = bounds[below], bounds[bands - above]
        auc = evaluate_finalists(finalists, labels, pairs, seen).auc or 0.0
        return Trial(low, high, int(filter.keep(low, high).sum()), auc)

    def harmless(cut: tuple[int, int]) -> bool:
        tried = trial(*cut)
        recalled = filter.keep(tried.low, tried.high)[real_unseen].sum()
        return (
            recalled >= _MIN_RECALL * len(real_unseen) and tried.auc >= trial(0, 0).auc - _TOLERANCE
        )

    two_sided = filter.kind == "specificity"
    cuts = [(b, a) for b in range(bands) for a in range(bands - b if two_sided else 1)]
    safe = [cut for cut in cuts if harmless(cut)]
    below, above = max(safe, key=lambda cut: (sum(cut), trial(*cut).auc))
    cautious = int(below * _CAUTION), int(above * _CAUTION)
    chosen = trial(*cautious) if harmless(cautious) else trial(0, 0)
    return FilterRecord(chosen, tuple(trial(*cut) for cut in cuts))


def _band_edges(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Quantiles, each moved between two values, so that rounding elsewhere keeps the same pairs."""
    known = values[~np.isnan(values)].astype(np.float64)
    distinct = np.unique(known)
    if len(distinct) < 2:
        return np.empty(0)
    quantiles = np.quantile(known, np.arange(1, _BANDS) / _BANDS)
    after = np.unique(distinct.searchsorted(quantiles).clip(1, len(distinct) - 1))
    return (distinct[after - 1] + distinct[after]) / 2
