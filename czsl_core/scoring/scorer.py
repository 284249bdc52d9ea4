"""From a photo's embeddings to one score a pair, for evaluation and for prediction alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import kind_of
from czsl_core.methods.prompts import ComposedPrompts, Kind
from czsl_core.methods.prompts.terms import Table, cosines
from czsl_core.models.model import FROZEN, TOWER, Embeddings
from czsl_core.runtime.indexing import Selection, selection
from czsl_core.scoring.classifier import CLASSIFIER, AddedPairs
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.untrained_words import share_with_untrained

ZERO_SHOT_PRIOR_WEIGHT = 1.5
"""The prior's weight beside zero-shot's logits, chosen on validation photos."""
# Blocks of over 32 MB go back to the system when freed. Smaller ones pile up in the heap.
_BLOCK_CELLS = 9_000_000


@dataclass(frozen=True)
class Scores:
    fused: Tensor
    """(B, candidates)."""
    logits: dict[str, Tensor]
    """Each branch's, over the learned pairs that were scored, or over the model's own words."""
    frozen: Tensor | None
    """Zero-shot's logits (B, candidates), where they took part."""
    classifier: Tensor | None = None
    """The classifier's logits over the learned candidates, where they took part."""


class Scorer:
    """Scores a fixed list of candidates, whose pairs it embeds once.

    Pairs with a new word take zero-shot's score. The learned pairs keep the model's order, and are
    shifted together until their best stands where zero-shot puts its best of them. So a new word
    wins exactly when it would without training, and cannot be swamped by a learned one.
    """

    def __init__(self, grid: PairGrid, ids: Ids) -> None:
        self.grid, self.ids, self.method = grid, ids, grid.model.method
        vocabulary, device = grid.vocabulary, grid.model.backbone.device
        is_learned = grid.is_learned(ids)
        learned = scored = ids[is_learned]
        self.learned = self._tensor(learned)
        self.columns = selection(np.flatnonzero(is_learned), device)
        self.wanted = selection(np.arange(len(learned)), device)
        # Untrained words are weighed against all the learned pairs, whichever are candidates.
        if grid.trained_words is not None:
            scored = np.flatnonzero(grid.is_learned(np.arange(len(vocabulary))))
            self.wanted = selection(scored.searchsorted(learned), device)
        attributes, objects = vocabulary.indices(scored)
        self.words = {
            "attribute": self._tensor(grid.attribute_rows[attributes]),
            "object": self._tensor(grid.object_rows[objects]),
        }
        self.own_rows = {kind: self._tensor(rows) for kind, rows in grid.own_rows.items()}
        self.scored, self.candidates = selection(scored, device), selection(ids, device)
        self.unseen = self._tensor(~vocabulary.seen_mask[scored])

        self.tables: dict[Kind, Table] = {}
        if is_learned.any():
            self.tables.update(grid.word_tables)
            if not grid.model.trained:
                self.tables["pair"] = grid.frozen_table(scored)
            elif "pair" in self.method.kinds:
                self.tables["pair"] = self.method.prompts.pair_table(vocabulary, scored)
        self.frozen_table = grid.frozen_table(ids) if grid.blends_zero_shot else None
        self.added = None
        if grid.model.statistics and (added := grid.model.record.added_pairs):
            self.added = AddedPairs(grid.model.statistics, added, vocabulary, ids)
        if grid.trained_words is not None:
            assert isinstance(self.method.prompts, ComposedPrompts)
            self.untrained_table = self.method.prompts.frozen_pair_table(vocabulary, scored)

    @torch.no_grad()
    def __call__(self, embeddings: Embeddings, *, calibrated: bool = False) -> Scores:
        """The method's own scores or, if calibrated, the logits of `predict`'s probabilities.

        Only the latter have the prior, so no benchmark's figure is helped by it.
        """
        frozen, prior = None, self.grid.prior if calibrated else None
        if self.frozen_table is not None:
            frozen = self._zero_shot(embeddings, self.frozen_table, prior, self.candidates)
            if not len(self.learned):
                return Scores(frozen, {}, frozen)
        logits = self.method.logits(embeddings, self.tables)
        other, classified = None if frozen is None else frozen[:, self.columns], None
        if other is not None and (classifier := self.grid.classifier):
            other = classified = classifier(embeddings[FROZEN], self.learned, other)
        fused = self._fuse(logits, embeddings, other, calibrated)
        if frozen is not None and len(self.learned) < len(self.ids):
            anchor = frozen[:, self.columns].amax(1, keepdim=True) - fused.amax(1, keepdim=True)
            fused = self._place(fused + anchor, frozen.clone())
        if self.added:
            fused = self.added(embeddings[self.grid.model.statistics_embedding], fused)
        return Scores(fused, logits, frozen, classified)

    def _fuse(
        self,
        logits: dict[str, Tensor],
        embeddings: Embeddings,
        other: Tensor | None,
        calibrated: bool,
    ) -> Tensor:
        """The scores of the learned candidates. `other` has what the method is blended with."""
        grid, model = self.grid, self.grid.model
        fitted, prior = model.record.calibration, grid.prior if calibrated else None
        asked = {
            b: own[:, self.own_rows[b]] if b in self.words else own for b, own in logits.items()
        }
        fused = self.method.fuse(asked, *self.words.values())
        zero_shot = other
        if grid.trained_words is not None:
            zero_shot = self._zero_shot(embeddings, self.untrained_table, prior, self.scored)
        if zero_shot is not None and fitted.trust < 1:
            if self.method.fuses_probabilities:
                fused = fused.clamp_min(1e-30).log()
            fused = torch.lerp(zero_shot, fused, fitted.trust)
        if calibrated:
            fused = (fused + fitted.bias * self.unseen) / fitted.temperature
        if prior is not None:
            weight = fitted.prior_weight if model.trained else ZERO_SHOT_PRIOR_WEIGHT
            fused = fused + weight * prior[self.scored]
        if grid.trained_words is None or zero_shot is None:
            return fused
        shape = -1, len(grid.learned.attributes), len(grid.learned.objects)
        shared = share_with_untrained(fused.view(shape), zero_shot.view(shape), *grid.trained_words)
        return shared.flatten(1)[:, self.wanted]

    def _zero_shot(
        self, embeddings: Embeddings, table: Table, prior: Tensor | None, ids: Selection
    ) -> Tensor:
        logits = self.method.backbone.logit_scale * cosines(embeddings[FROZEN], table)
        return logits if prior is None else logits + ZERO_SHOT_PRIOR_WEIGHT * prior[ids]

    def _place(self, learned: Tensor, among: Tensor) -> Tensor:
        """Write the learned candidates' values into those of all the candidates."""
        among[..., self.columns] = learned
        return among

    def _tensor(self, values: NDArray) -> Tensor:
        return torch.tensor(values, device=self.method.backbone.device)

    def blocks(self, embeddings: Embeddings, *, calibrated: bool = False) -> Iterator[Tensor]:
        """The scores of many photos, a few rows at a time."""
        composed = isinstance(self.method.prompts, ComposedPrompts)
        rows = max(1, _BLOCK_CELLS // max(len(self.ids), composed * len(self.method.vocabulary)))
        for start in range(0, len(embeddings[TOWER]), rows):
            part = {name: values[start : start + rows] for name, values in embeddings.items()}
            yield self(part, calibrated=calibrated).fused

    def branch_probabilities(self, scores: Scores) -> dict[str, NDArray[np.float32]]:
        """For the first photo, each branch's probability for each candidate; NaN if it has none.

        An attribute or object branch's is among all the model's words, however few were asked for.
        """
        share = scores.fused[0].softmax(-1)[self.columns].sum()
        learned = {}
        for branch, logits in scores.logits.items():
            own = logits[0].softmax(-1)
            if kind_of(branch) == "pair":
                own = own * share
            else:
                own = own[self.own_rows[branch]].index_select(0, self.words[branch])
            learned[branch] = own[self.wanted]
        if scores.classifier is not None:
            learned[CLASSIFIER] = scores.classifier[0].softmax(-1) * share
        result = {
            branch: self._place(own, torch.full_like(scores.fused[0], torch.nan))
            for branch, own in learned.items()
        }
        if scores.frozen is not None:
            result[ZERO_SHOT] = scores.frozen[0].softmax(-1)
        return {branch: values.cpu().numpy() for branch, values in result.items()}
