"""From a photo's embeddings to one score a pair: the method's terms, then a list of stages."""

from collections import deque
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import kind_of
from czsl_core.methods.prompts import ComposedPrompts
from czsl_core.methods.prompts.terms import Table
from czsl_core.models.model import TOWER, Embeddings
from czsl_core.models.record import BALANCED, Calibration
from czsl_core.runtime.indexing import Selection, selection
from czsl_core.scoring import stages
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.prior import pair_prior
from czsl_core.scoring.stages import Stage, ZeroShotLogits

# Blocks of over 32 MB go back to the system when freed. Smaller ones pile up in the heap.
_BLOCK_CELLS = 9_000_000


@dataclass(frozen=True)
class Scores:
    """One photo's, with a value for each candidate in every array."""

    logits: NDArray[np.float32]
    terms: dict[str, NDArray[np.float32]]
    """What each branch and each stage added. They sum to the logits."""
    branches: dict[str, NDArray[np.float32]]
    """Each branch's own probability; NaN where it scored nothing."""


@dataclass(frozen=True)
class _Formula:
    method_weight: float
    learned_stages: list[Stage]
    """Over the pairs that the method scored."""
    candidate_stages: list[Stage]


class Scorer:
    """Scores a fixed list of candidates, whose pairs it embeds once."""

    def __init__(self, grid: PairGrid, ids: Ids) -> None:
        self.grid, self.ids, self.model = grid, ids, grid.model
        self.calibration = grid.model.record.calibration
        is_learned = grid.is_learned(ids)
        self._scored = ids[is_learned]
        if grid.trained_words is not None and is_learned.any():
            # Untrained words are weighed against all the learned pairs, whichever are candidates.
            self._scored = np.flatnonzero(grid.is_learned(np.arange(len(grid.vocabulary))))
            self._wanted = self._select(self._scored.searchsorted(ids[is_learned]))
        else:
            self._wanted = slice(None)
        self._learned_columns = self._select(np.flatnonzero(is_learned))
        self._are_all_learned = bool(is_learned.all())
        attributes, objects = grid.vocabulary.indices(self._scored)
        self._words = {
            "attribute": self._tensor(grid.attribute_rows[attributes]),
            "object": self._tensor(grid.object_rows[objects]),
        }
        self._own_rows = {kind: self._tensor(rows) for kind, rows in grid.own_rows.items()}
        self._tables = grid.method_tables(self._scored) if is_learned.any() else None

    def with_calibration(self, calibration: Calibration) -> "Scorer":
        """The same candidates and tables, under other fitted values."""
        other = copy(self)
        other.calibration = calibration
        for formula in ("_raw", "_calibrated"):
            vars(other).pop(formula, None)
        return other

    def raw(self, embeddings: Embeddings) -> Tensor:
        """Scores (B, N) with no bias, temperature or prior, as the field's metrics need."""
        return _last(self._steps(self._raw, embeddings, self._branch_logits(embeddings)))

    def calibrated(self, embeddings: Embeddings) -> Tensor:
        """The logits (B, N) of `predict`'s probabilities."""
        return _last(self._steps(self._calibrated, embeddings, self._branch_logits(embeddings)))

    def explained(self, embeddings: Embeddings) -> Scores:
        """One photo's calibrated logits, with where they came from."""
        branch_logits = self._branch_logits(embeddings)
        terms: dict[str, NDArray] = {}
        logits = np.zeros(len(self.ids), dtype=np.float32)
        for name, so_far in self._steps(self._calibrated, embeddings, branch_logits):
            before, logits = logits, so_far[0].cpu().numpy()
            terms[name] = terms.get(name, 0) + logits - before
        return Scores(logits, terms, self._branch_probabilities(branch_logits, so_far, embeddings))

    def in_blocks(self, embeddings: Embeddings) -> Iterator[Embeddings]:
        """Many photos' embeddings, as few at a time as keep the scores small."""
        method = self.model.method
        width = max(len(self.ids), len(method.vocabulary) if method.prompts.composes_pairs else 0)
        rows = max(1, _BLOCK_CELLS // width)
        for start in range(0, len(embeddings[TOWER]), rows):
            yield {name: values[start : start + rows] for name, values in embeddings.items()}

    @torch.no_grad()
    def _steps(
        self, formula: _Formula, embeddings: Embeddings, branch_logits: dict[str, Tensor]
    ) -> Iterator[tuple[str, Tensor]]:
        """The candidates' logits after each term of the method, and after each stage."""
        logits = embeddings[TOWER].new_zeros(len(embeddings[TOWER]), len(self._scored))
        if branch_logits:
            for name, term in self._method_terms(branch_logits):
                weight = formula.method_weight * self.calibration.branch_weights.get(name, 1.0)
                logits = torch.add(logits, term, alpha=weight)
                yield name, self._as_candidates(logits)
            for stage in formula.learned_stages:
                logits = stage(logits, embeddings)
                yield stage.name, self._as_candidates(logits)
        logits = self._as_candidates(logits)
        for stage in formula.candidate_stages:
            logits = stage(logits, embeddings)
            yield stage.name, logits

    @torch.no_grad()
    def _branch_logits(self, embeddings: Embeddings) -> dict[str, Tensor]:
        return {} if self._tables is None else self.model.method.logits(embeddings, self._tables)

    def _method_terms(self, branch_logits: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        method, asked = self.model.method, dict(branch_logits)
        for branch in asked.keys() & self._own_rows.keys():
            asked[branch] = asked[branch][:, self._own_rows[branch]]
        terms = method.terms(asked, *self._words.values())
        if self.calibration.blend and method.fuses_probabilities:
            total = torch.stack([term for _, term in terms]).sum(0)
            return iter([(self.model.record.method, total.clamp_min(1e-30).log())])
        return terms

    @cached_property
    def _raw(self) -> _Formula:
        neutral = replace(self.calibration, temperature=1.0, bias=0.0, new_pairs=BALANCED)
        return self._formula(neutral, prior=None)

    @cached_property
    def _calibrated(self) -> _Formula:
        return self._formula(self.calibration, pair_prior(self.grid))

    def _formula(self, calibration: Calibration, prior: Tensor | None) -> _Formula:
        share = calibration.blend.method_share if calibration.blend else 1.0
        learned = self._learned_stages(calibration, prior) if self._tables is not None else []
        return _Formula(
            share / calibration.temperature, [*learned], [*self._candidate_stages(prior)]
        )

    def _learned_stages(self, calibration: Calibration, prior: Tensor | None) -> Iterator[Stage]:
        model, words, ids = self.model, self.grid.vocabulary, self._scored
        if blend := calibration.blend:
            zero_shot = self._zero_shot(self._learned_frozen_table, ids, prior)
            weight = (1 - blend.method_share) / calibration.temperature
            if blend.classifier:
                weights = {name: weight * each for name, each in blend.classifier.items()}
                yield stages.BlendWithFewShot(model, words, ids, zero_shot, weights)
            else:
                yield stages.BlendWithZeroShot(zero_shot, weight)
        if calibration.unseen_lift:
            is_unseen = self._tensor(~words.seen_mask[ids])
            yield stages.Offset(stages.BALANCE, calibration.unseen_lift * is_unseen)
        if prior is not None and calibration.prior_weight:
            yield stages.Offset(stages.PRIOR, calibration.prior_weight * prior[self._select(ids)])
        if self.grid.trained_words is not None:
            zero_shot = self._zero_shot(self._learned_frozen_table, ids, prior)
            yield stages.UntrainedWords(zero_shot, *map(self._tensor, self.grid.trained_words))

    def _candidate_stages(self, prior: Tensor | None) -> Iterator[Stage]:
        record, words = self.model.record, self.grid.vocabulary
        if not self._are_all_learned:
            learned = None if self._tables is None else self._learned_columns
            yield stages.NewWords(self._zero_shot(self._frozen_table, self.ids, prior), learned)
        if record.added_attributes + record.added_objects and words.same_words(record.vocabulary):
            is_added = np.isin(words.attributes, record.added_attributes)[:, None]
            is_added = is_added | np.isin(words.objects, record.added_objects)
            if not (held_back := is_added.ravel()[self.ids]).all():
                yield stages.AddedWords(self._tensor(held_back))
        # A fold has no mean of a pair whose only photo it held out.
        with_means = self.model.statistics.pairs if self.model.statistics else ()
        listed = [e for e in record.added_pairs if e.pair in words and e.pair in with_means]
        found, columns = np.nonzero(words.ids(each.pair for each in listed)[:, None] == self.ids)
        if len(found):
            yield stages.AddedPairs(self.model, [listed[at] for at in found], columns)

    @cached_property
    def _frozen_table(self) -> Table:
        return self.grid.frozen_table(self.ids)

    @cached_property
    def _learned_frozen_table(self) -> Table:
        prompts = self.model.method.prompts
        if isinstance(prompts, ComposedPrompts) and self.grid.trained_words is not None:
            return prompts.frozen_pair_table(self.grid.vocabulary, self._scored)
        return self.grid.frozen_table(self._scored)

    def _zero_shot(self, table: Table, ids: Ids, prior: Tensor | None) -> ZeroShotLogits:
        return ZeroShotLogits(
            self.model, table, None if prior is None else prior[self._select(ids)]
        )

    def _branch_probabilities(
        self, branch_logits: dict[str, Tensor], logits: Tensor, embeddings: Embeddings
    ) -> dict[str, NDArray[np.float32]]:
        """An attribute or object branch's is among all the model's words, whichever were asked."""
        learned_share = logits.softmax(-1)[:, self._learned_columns].sum()
        found = {}
        for branch, own in branch_logits.items():
            own = own.softmax(-1)
            if kind_of(branch) == "pair":
                own = own * learned_share
            else:
                own = own[:, self._own_rows[branch]].index_select(1, self._words[branch])
            found[branch] = self._as_candidates(own, others=torch.nan)
        for stage in self._calibrated.candidate_stages:
            if isinstance(stage, stages.NewWords):
                found[ZERO_SHOT] = stage.zero_shot(embeddings).softmax(-1)
        return {branch: values[0].cpu().numpy() for branch, values in found.items()}

    def _as_candidates(self, scored: Tensor, others: float = 0.0) -> Tensor:
        """From the values of the pairs that the method scored to those of the candidates."""
        if self._are_all_learned:
            return scored[:, self._wanted]
        values = scored.new_full((len(scored), len(self.ids)), others)
        values[:, self._learned_columns] = scored[:, self._wanted]
        return values

    def _select(self, positions: Ids) -> Selection:
        return selection(positions, self.model.backbone.device)

    def _tensor(self, values: NDArray) -> Tensor:
        return torch.tensor(values, device=self.model.backbone.device)


def _last(steps: Iterator[tuple[str, Tensor]]) -> Tensor:
    return deque(steps, maxlen=1)[0][1]
