"""All the candidates of one photo in order, from which a prediction takes the top."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.errors import UserError
from czsl_core.prediction import PairScore, Prediction, WordScore
from czsl_core.scoring.candidates import Candidates
from czsl_core.scoring.confidence import Checks, doubt
from czsl_core.scoring.decisions import Decisions
from czsl_core.scoring.pair_grid import Ids, Mask, PairGrid
from czsl_core.vocabulary import Pair, normalise


@dataclass(frozen=True)
class Ranking:
    decisions: Decisions
    row: int
    """The photo's position in the batch of `decisions`."""
    image: str | None = None

    @property
    def candidates(self) -> Candidates:
        return self.decisions.candidates

    @property
    def grid(self) -> PairGrid:
        return self.candidates.grid

    @property
    def kept(self) -> Mask:
        return self.candidates.kept

    @property
    def ids(self) -> Ids:
        return self.candidates.ids

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        return self.decisions.probabilities[self.row].numpy()

    @cached_property
    def checks(self) -> Checks:
        return Checks(*(mask[self.row] for mask in self.decisions.checks))

    @property
    def best_pair(self) -> Pair:
        return self.grid.vocabulary.pairs(self.ids[[self.probabilities.argmax()]])[0]

    def best_pair_in(self, group: str) -> Pair:
        """The best pair whose attribute is in this group, or in any if no candidate's is."""
        words = self.grid.groups
        if group not in words.groups:
            return self.best_pair
        is_member = np.isin(words.groups, group)[words.indices(self.ids)[0]]
        column = np.lexsort((self.probabilities, is_member))[-1]
        return words.pairs(self.ids[[column]])[0]

    def branch(self, name: str) -> NDArray[np.float32]:
        """One branch's own probability for each candidate, or NaN where it scored nothing."""
        branches = self.decisions.scores.branches
        if name not in branches:
            raise UserError(f"No branch '{name}' scored these pairs: use {', '.join(branches)}.")
        return branches[name][self.row].cpu().numpy()

    def terms(self, column: int) -> dict[str, float]:
        """What each branch and each term added to one candidate's logit."""
        terms = self.decisions.scores.terms
        return {name: float(values[self.row, column]) for name, values in terms.items()}

    def column(self, pair: Pair) -> int | None:
        """The pair's place in the arrays of scores, or None if it was not scored."""
        pair, vocabulary = (normalise(pair[0]), normalise(pair[1])), self.grid.vocabulary
        if pair not in vocabulary:
            return None
        found = np.flatnonzero(self.ids == vocabulary.ids([pair]))
        return int(found[0]) if len(found) else None

    def position(self, pair: Pair) -> int | None:
        """The pair's rank from 1, or None if it was not scored."""
        if (column := self.column(pair)) is None:
            return None
        return 1 + int((self.probabilities > self.probabilities[column]).sum())

    def top(self, top_k: int = 5) -> Prediction:
        if top_k < 1:
            raise UserError(f"top-k is {top_k}: ask for at least 1.")
        vocabulary, kept = self.grid.vocabulary, int(np.count_nonzero(self.kept))
        attributes, objects = self.candidates.words
        has_attribute, has_object = self.grid.photographed_words
        pairs = [self._pair(column) for column in _highest(self.probabilities, top_k)]
        best_objects = self._words(
            vocabulary.objects, objects, self.decisions.objects, has_object, top_k
        )
        criteria, reading = self.decisions.criteria, self.decisions.fields
        checks, is_recognised = self.checks, bool(self.checks.is_recognised)
        return Prediction(
            self.image,
            pairs,
            self._words(
                vocabulary.attributes, attributes, self.decisions.attributes, has_attribute, top_k
            ),
            best_objects,
            self.candidates.vocabulary_name,
            kept,
            len(self.ids) if len(self.ids) < kept else None,
            sure=bool(checks.is_confident),
            doubt=doubt(checks, criteria.thresholds, pairs[0], best_objects[0]),
            description=criteria.fields.description(reading, self.row),
            fields=criteria.fields.answers(reading, self.row, is_recognised=is_recognised),
        )

    def _pair(self, column: int) -> PairScore:
        vocabulary = self.grid.vocabulary
        attribute, object_ = divmod(int(self.ids[column]), len(vocabulary.objects))
        pair = vocabulary.attributes[attribute], vocabulary.objects[object_]
        branches = {
            name: float(values[self.row, column])
            for name, values in self.decisions.scores.branches.items()
        }
        return PairScore(
            *pair,
            score=float(self.probabilities[column]),
            seen=pair in vocabulary.seen,
            branches={name: value for name, value in branches.items() if not np.isnan(value)},
            new=bool(self.grid.has_unphotographed_word[self.ids[column]]),
            terms=self.terms(column),
        )

    def _words(
        self, words: tuple[str, ...], present: Ids, of_batch: Tensor, has_photos: Mask, top_k: int
    ) -> list[WordScore]:
        totals = of_batch[self.row].numpy()
        best = present[_highest(totals[present], top_k)]
        return [
            WordScore(words[at], min(1.0, float(totals[at])), not has_photos[at]) for at in best
        ]


def _highest(values: NDArray, count: int) -> Ids:
    """The first positions of a stable descending sort, without sorting all the values."""
    least = np.partition(values, -min(count, len(values)))[-count:][0]
    contenders = np.flatnonzero(~(values < least))
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]
