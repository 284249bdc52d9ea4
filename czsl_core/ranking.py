"""All the candidates of one photo in order, from which a prediction takes the top."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.errors import UserError
from czsl_core.models.model import Embeddings
from czsl_core.prediction import GroupScore, PairScore, Prediction, VocabularyName, WordScore
from czsl_core.scoring.confidence import Confidence
from czsl_core.scoring.description import describe
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.vocabulary import Pair, normalise

SHORTLIST = 24


def shortlist(
    grid: PairGrid, embeddings: Embeddings, kept: NDArray[np.bool_], size: int
) -> tuple[Ids, NDArray[np.float32]]:
    """The kept pairs with the best attribute score plus object score, and those scores."""
    rough = grid.shortlist_scores(embeddings)[0].cpu()
    best = rough.masked_fill(torch.from_numpy(~kept), -torch.inf).topk(min(size, int(kept.sum())))
    return best.indices.numpy(), best.values.numpy()


@dataclass(frozen=True)
class Ranking:
    image: str | None
    grid: PairGrid
    vocabulary_name: VocabularyName
    kept: NDArray[np.bool_]
    """Over all the grid's pair ids: what the filter left."""
    ids: Ids
    """The pairs that were scored: the kept ones, or their shortlist."""
    probabilities: NDArray[np.float32]
    branches: dict[str, NDArray[np.float32]]
    """For each scored pair; NaN where the branch did not score it."""
    confidence: Confidence
    provisional: bool = False
    """Some pairs were not yet embedded, and stand by their shortlist score."""

    def position(self, pair: Pair) -> int | None:
        """The pair's rank from 1, or None if it was not scored."""
        pair, vocabulary = (normalise(pair[0]), normalise(pair[1])), self.grid.vocabulary
        if pair not in vocabulary:
            return None
        own = self.probabilities[self.ids == vocabulary.ids([pair])]
        return 1 + int((self.probabilities > own[0]).sum()) if len(own) else None

    def top(self, top_k: int = 5) -> Prediction:
        if top_k < 1:
            raise UserError(f"top-k is {top_k}: ask for at least 1.")
        grid, vocabulary = self.grid, self.grid.vocabulary
        order = _highest(self.probabilities, top_k)
        best = self.ids[order]
        pairs = [
            PairScore(
                *pair,
                score=float(self.probabilities[at]),
                seen=pair in vocabulary.seen,
                branches={b: float(p[at]) for b, p in self.branches.items() if not np.isnan(p[at])},
                new=not learned,
            )
            for at, pair, learned in zip(
                order, vocabulary.pairs(best), grid.is_learned(best), strict=True
            )
        ]
        attributes, objects = vocabulary.indices(self.ids)
        candidates = int(self.kept.sum())
        prediction = Prediction(
            self.image,
            pairs,
            self._words(vocabulary.attributes, attributes, grid.attribute_rows, top_k),
            self._words(vocabulary.objects, objects, grid.object_rows, top_k),
            self.vocabulary_name,
            candidates,
            len(self.ids) if len(self.ids) < candidates else None,
            description=self._describe(attributes, objects),
        )
        doubt = self.confidence.doubt(prediction)
        return replace(prediction, sure=doubt is None, doubt=doubt)

    def _describe(self, attributes: Ids, objects: Ids) -> list[GroupScore]:
        """Of the best pair's object."""
        words, best = self.grid.groups, objects[self.probabilities.argmax()]
        of_best = objects == best
        own = np.bincount(attributes[of_best], self.probabilities[of_best], len(words.attributes))
        return describe(words, own, words.objects[best])

    def _words(
        self, words: tuple[str, ...], word_of: Ids, rows: Ids, top_k: int
    ) -> list[WordScore]:
        totals = np.bincount(word_of, self.probabilities)
        present = np.flatnonzero(np.bincount(word_of))
        best = present[_highest(totals[present], top_k)]
        return [
            WordScore(words[at], min(1.0, float(totals[at])), bool(rows[at] < 0)) for at in best
        ]


def _highest(values: NDArray, count: int) -> Ids:
    """The first positions of a stable descending sort, without sorting all the values."""
    least = np.partition(values, -min(count, len(values)))[-count:][0]
    contenders = np.flatnonzero(~(values < least))
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]


def score_exactly(scorer: Scorer, embeddings: Embeddings) -> tuple[NDArray, dict[str, NDArray]]:
    """One photo's calibrated logits, and each branch's probabilities."""
    scores = scorer(embeddings, calibrated=True)
    return scores.fused[0].cpu().numpy(), scorer.branch_probabilities(scores)


def score_without_embedding(
    grid: PairGrid, embeddings: Embeddings, ids: Ids, rough: NDArray, ready: NDArray[np.bool_]
) -> tuple[NDArray, dict[str, NDArray]]:
    """As `score_exactly`, where pairs that are not ready stand by their shortlist score."""
    if not ready.any():
        return rough, {}
    exact, known = score_exactly(Scorer(grid, ids[ready]), embeddings)
    logits = rough + (exact - rough[ready]).mean()
    logits[ready] = exact
    branches = {branch: np.full(len(ids), np.nan) for branch in known}
    for branch, values in known.items():
        branches[branch][ready] = values
    return logits, branches
