"""Proposing labels from the confirmed ones, and choosing which photos to ask about next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl_core.collection.classifier import RidgeClassifier, RidgeScores, centre
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.search import Searcher
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.models.model import Model
from czsl_core.vocabulary import Pair, Vocabulary

_BLOCK = 4_096
_CANDIDATES = 2_000


@dataclass(frozen=True)
class Proposal:
    pair: Pair
    score: float
    """Its share among all pairs of the words. It orders proposals, and is not calibrated."""


def label_words(labels: CollectionLabels, model: Model) -> Vocabulary:
    """The user's words, else the collection's, else the model's; and every confirmed word."""
    usual = model.method.vocabulary if model.trained else broad_vocabulary()
    given = set[Pair]().union(*labels.given.values(), *labels.halves.values())
    kept = set[Pair]().union(*labels.confirmed.values(), *labels.halves.values())

    def words(at: int, otherwise: tuple[str, ...]) -> list[str]:
        chosen = labels.words[at] or [pair[at] for pair in given if pair[at]] or otherwise
        return sorted({*chosen, *(pair[at] for pair in kept if pair[at])})

    return Vocabulary.of(words(0, usual.attributes), words(1, usual.objects))


class Labeller:
    """Proposes a pair for each photo of an index that has no confirmed label."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._index = searcher, searcher.index
        self._features = centre(self._index.embeddings)
        self._priors: tuple[Vocabulary, tuple[Tensor, Tensor]] | None = None

    def propose(
        self,
        words: Vocabulary,
        confirmed: Mapping[Path, Sequence[Pair]],
        halves: Mapping[Path, Sequence[Pair]] | None = None,
    ) -> dict[Path, Proposal]:
        """A photo with half a label keeps that word, and only the other is proposed."""
        photos, row_of = self._index.photos, self._index.row_of
        known = [
            (row_of[p], pair) for p, pairs in confirmed.items() if p in row_of for pair in pairs
        ]
        ids, labels = np.unique(words.ids(pair for _, pair in known), return_inverse=True)
        classifier = RidgeClassifier(self._features, self._priors_for(words), words).fit(
            torch.tensor([row for row, _ in known], dtype=torch.long), torch.from_numpy(labels), ids
        )
        rest = [row for row, photo in enumerate(photos) if photo not in confirmed]
        proposals = {}
        for start in range(0, len(rest), _BLOCK):
            rows = rest[start : start + _BLOCK]
            scores = classifier(torch.tensor(rows))
            if halves:
                scores = _given(scores, [halves.get(photos[row], ()) for row in rows], words, ids)
            best, shares = _best_pairs(scores, words, torch.from_numpy(ids))
            for row, pair, score in zip(
                rows, words.pairs(best.numpy()), shares.tolist(), strict=True
            ):
                proposals[photos[row]] = Proposal(pair, score)
        return proposals

    def most_useful(
        self, proposals: Mapping[Path, Proposal], count: int, without: Collection[Path] = ()
    ) -> list[Path]:
        """The most informative photos to label next: uncertain ones that differ from each other."""
        photos = sorted(
            (p for p in proposals if p not in without), key=lambda p: proposals[p].score
        )
        photos = photos[:_CANDIDATES]
        features = self._features[[self._index.row_of[photo] for photo in photos]]
        worth = torch.tensor([1 - proposals[photo].score for photo in photos])
        chosen = []
        for _ in range(min(count, len(photos))):
            best = int(worth.argmax())
            chosen.append(best)
            worth *= 1 - (features @ features[best]).clamp(0, 1)
            worth[chosen] = -1
        return [photos[at] for at in chosen]

    def _priors_for(self, words: Vocabulary) -> tuple[Tensor, Tensor]:
        kept = self._priors
        if kept is None or kept[0] != words:
            kept = words, self._searcher.word_probabilities(words)
            self._priors = kept
        return kept[1]


def _given(
    scores: RidgeScores, halves: Sequence[Sequence[Pair]], words: Vocabulary, labelled: np.ndarray
) -> RidgeScores:
    """The scores once each photo's known word is certain."""
    word_scores, pairs = [], scores.pairs
    roles = (scores.attributes, words.attribute_index), (scores.objects, words.object_index)
    for at, (before, column_of) in enumerate(roles):
        after = before.clone()
        for row, half in enumerate(halves):
            if half and half[0][at]:
                after[row] = -torch.inf
                after[row, column_of[half[0][at]]] = 0
        word_scores.append(after)
        pairs = pairs + (after - before)[:, words.indices(labelled)[at]]
    return RidgeScores(word_scores[0], word_scores[1], pairs)


def _best_pairs(scores: RidgeScores, words: Vocabulary, labelled: Tensor) -> tuple[Tensor, Tensor]:
    """Each photo's best pair id and its probability, without scoring the whole grid.

    Only a labelled pair has a score of its own, so the best of the others is the best attribute
    with the best object.
    """
    (attribute_score, attribute), (object_score, object_) = (
        each.max(1, keepdim=True) for each in (scores.attributes, scores.objects)
    )
    width = len(words.objects)
    other = attribute * width + object_
    score, column = torch.cat([scores.pairs, attribute_score + object_score], 1).max(
        1, keepdim=True
    )
    best = torch.cat([labelled.expand(len(other), -1), other], 1).gather(1, column)
    # The words' probabilities sum to 1 over the grid. Swap the labelled pairs' own scores in.
    from_words = scores.attributes[:, labelled // width] + scores.objects[:, labelled % width]
    total = (1 - from_words.exp().sum(1)).clamp(min=0) + scores.pairs.exp().sum(1)
    return best[:, 0], (score[:, 0].exp() / total).clamp(max=1)
