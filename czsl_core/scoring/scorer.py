"""The one scoring function, which prediction, evaluation, calibration and export all call."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import kind_of
from czsl_core.models.model import TOWER, Embeddings, select_photos
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.terms import ADDED_PHOTOS, NewWords, Term

# Blocks of over 32 MB go back to the system when freed. Smaller ones pile up in the heap.
_BLOCK_CELLS = 9_000_000


@dataclass(frozen=True)
class Formula:
    """A logit is the weighted sum of the method's branches, passed through each term in turn."""

    method_weight: float
    branch_weights: Mapping[str, float]
    learned_terms: tuple[Term, ...]
    """These apply to the pairs that the method scores."""
    candidate_terms: tuple[Term, ...]
    """These follow, and apply to all the candidates."""


@dataclass(frozen=True)
class Scores:
    """Every tensor has the shape (photos, candidates)."""

    logits: Tensor
    terms: dict[str, Tensor] = field(default_factory=dict)
    """What each branch and each term added, if that was asked for. They sum to the logits."""
    branches: dict[str, Tensor] = field(default_factory=dict)
    """Each branch's own probability, likewise. It is NaN where the branch scored nothing."""


@dataclass(frozen=True)
class Scorer:
    """A task makes one, for a fixed list of candidates."""

    pairs: EmbeddedPairs
    formula: Formula

    @torch.no_grad()
    def score(self, embeddings: Embeddings, *, explain: bool = False) -> Scores:
        """The candidates' logits for a batch of photos, and with `explain`, their parts."""
        tables = self.pairs.tables
        branches = {} if tables is None else self.pairs.model.method.logits(embeddings, tables)
        logits, terms = embeddings[TOWER].new_zeros(()), dict[str, Tensor]()
        for name, updated in self._steps(embeddings, branches):
            if explain:
                added = updated - logits
                terms[name] = terms[name] + added if name in terms else added
            logits = updated
        if not explain:
            return Scores(logits)
        return Scores(logits, terms, self._branch_probabilities(branches, logits, embeddings))

    def with_term(self, term: Term) -> "Scorer":
        """The terms of added photos stay last, so that an added product can still win."""
        terms = (*self.formula.candidate_terms, term)
        terms = tuple(sorted(terms, key=lambda each: each.name == ADDED_PHOTOS))
        return replace(self, formula=replace(self.formula, candidate_terms=terms))

    def in_blocks(self, embeddings: Embeddings) -> Iterator[Embeddings]:
        """Many photos' embeddings, as few at a time as keep the scores small."""
        method = self.pairs.model.method
        composed = len(method.vocabulary) if method.prompts.composes_pairs else 0
        rows = max(1, _BLOCK_CELLS // max(len(self.pairs.ids), composed))
        for start in range(0, len(embeddings[TOWER]), rows):
            yield select_photos(embeddings, slice(start, start + rows))

    def _steps(
        self, embeddings: Embeddings, branches: dict[str, Tensor]
    ) -> Iterator[tuple[str, Tensor]]:
        """The candidates' logits after each branch of the method, and after each term."""
        pairs, formula = self.pairs, self.formula
        logits = embeddings[TOWER].new_zeros(len(embeddings[TOWER]), len(pairs.learned_ids))
        if branches:
            for name, values in self._method_terms(branches):
                weight = formula.method_weight * formula.branch_weights.get(name, 1.0)
                logits = torch.add(logits, values, alpha=weight)
                yield name, pairs.as_candidates(logits)
            for term in formula.learned_terms:
                logits = term(logits, embeddings)
                yield term.name, pairs.as_candidates(logits)
        logits = pairs.as_candidates(logits)
        for term in formula.candidate_terms:
            logits = term(logits, embeddings)
            yield term.name, logits

    def _method_terms(self, branches: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        pairs, asked = self.pairs, dict(branches)
        for branch in asked.keys() & pairs.own_rows.keys():
            asked[branch] = asked[branch][:, pairs.own_rows[branch]]
        return pairs.model.method.terms(asked, *pairs.word_rows.values())

    def _branch_probabilities(
        self, branches: dict[str, Tensor], logits: Tensor, embeddings: Embeddings
    ) -> dict[str, Tensor]:
        """An attribute or object branch's is among all the model's words, whichever were asked."""
        pairs, found = self.pairs, {}
        learned_share = logits.softmax(-1)[:, pairs.learned_columns].sum(1, keepdim=True)
        for branch, own in branches.items():
            own = pairs.model.method.branch_probabilities(branch, own)
            if kind_of(branch) == "pair":
                own = own * learned_share
            else:
                own = own[:, pairs.own_rows[branch]].index_select(1, pairs.word_rows[branch])
            found[branch] = pairs.as_candidates(own, others=torch.nan)
        for term in self.formula.candidate_terms:
            if isinstance(term, NewWords):
                found[ZERO_SHOT] = term.zero_shot(embeddings).softmax(-1)
        return found
