"""The standard CZSL evaluation, on arrays. A bias on the unseen pairs is swept to trace a curve."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

World = Literal["closed", "open"]

HEADINGS = {
    "seen": "seen",
    "unseen": "unseen",
    "hm": "HM",
    "auc": "AUC",
    "attr_acc": "attribute",
    "obj_acc": "object",
}
"""Each figure, and what a table calls it."""
LARGEST_BIAS = 1000.0
_MARGIN = 1e-4
_CURVE_STEPS = 20
_BLOCK_CELLS = 2**23


class NanScoresError(ValueError):
    """NaN has no rank, so any figure computed from it would be made up."""


@dataclass(frozen=True)
class Metrics:
    """Fractions. A figure is None where the photos lack the seen or unseen pairs that it needs."""

    seen: float | None
    unseen: float | None
    hm: float | None
    auc: float | None
    attr_acc: float | None
    obj_acc: float | None
    curve: tuple[tuple[float, float], ...] = field(default=(), repr=False)
    """(unseen accuracy, seen accuracy) at each bias."""

    def figures(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in HEADINGS}


@dataclass(frozen=True)
class Finalists:
    """Each image's best seen and best unseen column: all that the protocol reads of its scores."""

    seen_score: NDArray[np.float64]
    seen_column: NDArray[np.int64]
    unseen_score: NDArray[np.float64]
    unseen_column: NDArray[np.int64]

    def winners(self, bias: float = 0.0) -> NDArray[np.int64]:
        """The best column of each image. As in an argmax, a tie goes to the first."""
        lifted = self.unseen_score + bias
        tie_won = (lifted == self.seen_score) & (self.unseen_column < self.seen_column)
        return np.where((lifted > self.seen_score) | tie_won, self.unseen_column, self.seen_column)

    def take(self, rows: NDArray[np.int64]) -> "Finalists":
        return Finalists(*(values[rows] for values in vars(self).values()))


def best_among(block: NDArray, columns: NDArray[np.int64]) -> tuple[NDArray, NDArray[np.int64]]:
    """Each row's highest score among the columns, and that column."""
    if not len(columns):
        return np.full(len(block), -np.inf), np.zeros(len(block), dtype=np.int64)
    best = columns[block.take(columns, axis=1).argmax(axis=1)]
    return block[np.arange(len(block)), best].astype(np.float64), best


def find_finalists(scores: ArrayLike | Iterable[ArrayLike], seen: ArrayLike) -> Finalists:
    mask = np.asarray(seen, dtype=bool)
    seen_columns, unseen_columns = np.flatnonzero(mask), np.flatnonzero(~mask)
    parts = [
        (*best_among(block, seen_columns), *best_among(block, unseen_columns))
        for block in _small_blocks(scores, len(mask))
    ]
    if not parts:
        raise ValueError("scores has no rows")
    finalists = Finalists(*map(np.concatenate, zip(*parts, strict=True)))
    if np.isnan(finalists.seen_score).any() or np.isnan(finalists.unseen_score).any():
        raise NanScoresError("scores holds NaN")
    return finalists


def _small_blocks(scores: ArrayLike | Iterable[ArrayLike], width: int) -> Iterator[NDArray]:
    rows = max(1, _BLOCK_CELLS // max(width, 1))
    for given in [scores] if hasattr(scores, "shape") else scores:  # type: ignore[union-attr]
        block = np.atleast_2d(np.asarray(given))
        if block.ndim != 2 or block.shape[1] != width:
            raise ValueError(f"scores has shape {block.shape}, but there are {width} pairs")
        for start in range(0, len(block), rows):
            yield block[start : start + rows]


def evaluate_finalists(
    finalists: Finalists, labels: ArrayLike, pairs: ArrayLike, seen: ArrayLike
) -> Metrics:
    truth, words = np.asarray(labels, dtype=np.int64), np.asarray(pairs)
    if truth.shape[:1] != finalists.seen_score.shape:
        raise ValueError(f"scores has {len(finalists.seen_score)} rows for {truth.size} labels")
    if words.shape != (np.size(seen), 2) or truth.min() < 0 or truth.max() >= len(words):
        raise ValueError("pairs must be (columns, 2), and each label one of those columns")
    truth = truth.reshape(len(truth), -1)

    def is_right(columns: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (columns[:, None] == truth).any(axis=1)  # type: ignore[return-value]

    of_seen = np.asarray(seen, dtype=bool)[truth].any(axis=1)
    same_words = words[finalists.winners()][:, None] == words[truth]
    attr_acc, obj_acc = map(float, same_words.any(axis=1).mean(axis=0))
    if of_seen.all():
        accuracy = float(is_right(finalists.seen_column).mean())
        return Metrics(accuracy, None, None, None, attr_acc, obj_acc)
    reachable = ~of_seen & is_right(finalists.winners(LARGEST_BIAS))
    if not of_seen.any():
        return Metrics(None, float(reachable.mean()), None, None, attr_acc, obj_acc)

    gaps = np.sort(finalists.seen_score[reachable] - finalists.unseen_score[reachable] - _MARGIN)
    biases = [*gaps[:: max(len(gaps) // _CURVE_STEPS, 1)], LARGEST_BIAS]
    correct = np.stack([is_right(finalists.winners(bias)) for bias in biases])
    on_seen, on_unseen = correct[:, of_seen].mean(axis=1), correct[:, ~of_seen].mean(axis=1)
    harmonic = 2 * on_seen * on_unseen / np.maximum(on_seen + on_unseen, np.finfo(float).tiny)
    return Metrics(
        seen=float(on_seen.max()),
        unseen=float(on_unseen.max()),
        hm=float(harmonic.max()),
        auc=float(np.trapezoid(on_seen, on_unseen)),
        attr_acc=attr_acc,
        obj_acc=obj_acc,
        curve=tuple(zip(on_unseen.tolist(), on_seen.tolist(), strict=True)),
    )


def evaluate_scores(
    scores: ArrayLike | Iterable[ArrayLike], labels: ArrayLike, pairs: ArrayLike, seen: ArrayLike
) -> Metrics:
    """Score one split.

    Args:
        scores: (images, pairs), higher is better; or an iterable of blocks of its rows.
        labels: (images,) the column of each image's true pair. With several right answers an
            image, it is (images, K), and shorter rows repeat one. Such an image counts as unseen
            if all its pairs are.
        pairs: (pairs, 2) the attribute index and the object index of each column.
        seen: (pairs,) true for a pair that has training images.
    """
    return evaluate_finalists(find_finalists(scores, seen), labels, pairs, seen)


def calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error, over bins of equal width."""
    stated, hits = np.asarray(confidence, dtype=float), np.asarray(correct, dtype=float)
    bin_of = np.minimum((stated * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, weights=stated - hits)).sum() / len(stated))
