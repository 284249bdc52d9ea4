"""The scores of some photos among some candidates, and the figures that follow from them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from czsl_core.data.dataset import Sample
from czsl_core.metrics import (
    Finalists,
    Metrics,
    calibration_error,
    evaluate_finalists,
    find_finalists,
)
from czsl_core.models.answers import Answer
from czsl_core.scoring.pair_grid import Ids
from czsl_core.vocabulary import Vocabulary

Blocks = Callable[[], Iterator[NDArray[np.float32]]]
"""Gives the scores (photos, candidates) a few rows at a time, so that memory stays flat."""


class StandardScores:
    """Scores with no calibration, for the standard metrics. Each result is computed on demand."""

    def __init__(
        self, vocabulary: Vocabulary, samples: Sequence[Sample], candidates: Ids, raw: Blocks
    ) -> None:
        self.vocabulary, self.samples, self.candidates = vocabulary, samples, candidates
        self.raw, self.candidate_count = raw, len(candidates)
        self.has_pair = np.array([bool(sample.pairs) for sample in samples])
        """A mask of the photos that count in the metrics, since both words of a label are known."""
        most = max(1, *(len(sample.pairs) for sample in samples))
        # (photos, most): a photo with fewer pairs repeats them, and one with none has zeros.
        truth = np.stack([np.resize(vocabulary.ids(s.pairs), most) for s in samples])
        # A true pair that a filter dropped has a column after the candidates, and can never win.
        self.columns = np.concatenate([candidates, np.setdiff1d(truth, candidates)])
        order = self.columns.argsort()
        self.labels = order[self.columns.searchsorted(truth, sorter=order)]
        self.pairs = np.stack(vocabulary.indices(self.columns), axis=1)
        self.seen = vocabulary.seen_mask[self.columns]
        self.of_new_pair = ~self.seen[self.labels].any(1) & self.has_pair

    @cached_property
    def finalists(self) -> Finalists:
        return find_finalists(self.raw(), self.seen[: len(self.candidates)])

    @cached_property
    def metrics(self) -> Metrics:
        return pooled_metrics([self])


class Evaluation(StandardScores):
    """The standard scores, together with the calibrated scores of the same candidates."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        samples: Sequence[Sample],
        candidates: Ids,
        raw: Blocks,
        calibrated: Blocks,
    ) -> None:
        super().__init__(vocabulary, samples, candidates, raw)
        self.calibrated = calibrated

    @cached_property
    def answers(self) -> list[Answer]:
        """Each photo's best pair among these candidates, with its calibrated probability."""
        columns, scores = [], []
        for block in self.calibrated():
            columns += block.argmax(1).tolist()
            scores += softmax(block, 1).max(1).tolist()
        pairs = self.vocabulary.pairs(self.columns[columns])
        rows = zip(self.samples, pairs, scores, self.of_new_pair.tolist(), strict=True)
        return [
            Answer(photo.labels, pair, score, path=photo.path, of_new_pair=is_new)
            for photo, pair, score, is_new in rows
        ]


def pooled_metrics(folds: Sequence[StandardScores]) -> Metrics:
    """The standard metrics over the photos of all the folds, each with its own seen pairs."""
    rows = np.flatnonzero(np.concatenate([fold.has_pair for fold in folds]))
    if not len(rows):
        return Metrics(None, None, None, None, None, None)
    finalists, labels, pairs, seen = pool_folds(folds)
    return evaluate_finalists(finalists.take(rows), labels[rows], pairs, seen)


def pool_folds(folds: Sequence[StandardScores]) -> tuple[Finalists, NDArray, NDArray, NDArray]:
    """The arguments of `evaluate_finalists`, with all the folds' columns side by side."""
    most = max(fold.labels.shape[1] for fold in folds)
    finalists, labels, start = [], [], 0
    for fold in folds:
        own = fold.finalists
        finalists.append(
            (own.seen_score, start + own.seen_column, own.unseen_score, start + own.unseen_column)
        )
        labels.append(
            start + np.pad(fold.labels, ((0, 0), (0, most - fold.labels.shape[1])), "edge")
        )
        start += len(fold.columns)
    return (
        Finalists(*map(np.concatenate, zip(*finalists, strict=True))),
        np.concatenate(labels),
        np.concatenate([fold.pairs for fold in folds]),
        np.concatenate([fold.seen for fold in folds]),
    )


def answers_calibration_error(answers: Sequence[Answer]) -> float:
    return calibration_error([a.score for a in answers], [a.is_right for a in answers])
