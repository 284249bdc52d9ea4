"""Embeddings x text tables -> branch logits -> one score a pair, to evaluate or to predict."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import Method, kind_of
from czsl_core.methods.prompts import Kind
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model
from czsl_core.vocabulary import Vocabulary

Ids = NDArray[np.int64]
_BLOCK_CELLS = 2**23


def primitive_tables(method: Method, vocabulary: Vocabulary) -> dict[Kind, Tensor]:
    words: dict[Kind, tuple[str, ...]] = {
        "attribute": vocabulary.attributes,
        "object": vocabulary.objects,
    }
    return {kind: method.prompts.table(kind, [(w,) for w in words[kind]]) for kind in words}


class PairGrid:
    """One model's view of one vocabulary: which words it learned, and their tables."""

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self.model, self.vocabulary = model, vocabulary
        tokens = model.backbone.word_tokens
        longest = [
            max(words, key=lambda word: len(tokens(word)))
            for words in (
                model.method.settings.templates,
                vocabulary.attributes,
                vocabulary.objects,
            )
        ]
        model.backbone.check_fits(longest)
        own = model.method.vocabulary if model.trained else vocabulary
        self.learned = Vocabulary(
            tuple(word for word in vocabulary.attributes if word in own.attribute_index),
            tuple(word for word in vocabulary.objects if word in own.object_index),
        )
        # Each word's row among the learned ones, or -1 for a new word.
        self.attribute_rows = _rows(vocabulary.attributes, self.learned.attribute_index)
        self.object_rows = _rows(vocabulary.objects, self.learned.object_index)
        self.has_new_words = len(self.learned) < len(vocabulary)

    @property
    def needs_frozen(self) -> bool:
        """Whether scoring reads the FROZEN embedding, which costs a model with LoRA more blocks."""
        return self.has_new_words or self.model.record.calibration.trust < 1

    @cached_property
    def learned_tables(self) -> dict[Kind, Tensor]:
        method = self.model.method
        tables = primitive_tables(method, self.learned) if method.kinds != ("pair",) else {}
        return {kind: table for kind, table in tables.items() if kind in method.kinds}

    @cached_property
    def frozen_terms(self) -> tuple[Tensor, Tensor]:
        terms, words = self.model.frozen.terms, self.vocabulary
        return terms("attribute", words.attributes), terms("object", words.objects)

    def shortlist_scores(self, embeddings: Embeddings) -> Tensor:
        """Attribute score plus object score, (B, all pairs): it needs no pair's embedding."""
        if self.needs_frozen or len(self.learned_tables) < 2:
            image = embeddings[FROZEN if self.needs_frozen else TOWER]
            cosines = [image @ table.T for table in self.frozen_terms]
        else:
            cosines = [embeddings[kind] @ table.T for kind, table in self.learned_tables.items()]
        attribute, object_ = (self.model.backbone.logit_scale * cosine for cosine in cosines)
        return (attribute[:, :, None] + object_[:, None, :]).flatten(1)

    def is_learned(self, ids: Ids) -> NDArray[np.bool_]:
        attributes, objects = self.vocabulary.indices(ids)
        return (self.attribute_rows[attributes] >= 0) & (self.object_rows[objects] >= 0)

    def is_embedded(self, ids: Ids) -> NDArray[np.bool_]:
        """Which pairs can be scored without running the text tower."""
        own, frozen = self.model.method.prompts, self.model.frozen.prompts
        pairs = zip(self.vocabulary.pairs(ids), self.is_learned(ids), strict=True)
        embedded = [
            (not learned or own.is_embedded("pair", pair))
            and (not self.needs_frozen or frozen.is_embedded("pair", pair))
            for pair, learned in pairs
        ]
        return np.array(embedded, dtype=bool)


def _rows(words: tuple[str, ...], index: dict[str, int]) -> Ids:
    return np.array([index.get(word, -1) for word in words], dtype=np.int64)


@dataclass(frozen=True)
class Scores:
    fused: Tensor
    """(B, candidates)."""
    logits: dict[str, Tensor]
    """Each branch's, over the learned candidates or the learned words."""
    frozen: Tensor | None
    """Zero-shot's logits (B, candidates), where they took part."""


class Scorer:
    """Scores a fixed list of candidates, whose pairs it embeds once.

    Pairs with a new word take zero-shot's score. The learned pairs keep the model's order, and are
    shifted together until their best stands where zero-shot puts its best of them. So a new word
    wins exactly when it would without training, and cannot be swamped by a learned one.
    """

    def __init__(self, grid: PairGrid, ids: Ids) -> None:
        self.grid, self.ids, self.method = grid, ids, grid.model.method
        device, vocabulary = grid.model.backbone.device, grid.vocabulary
        learned = grid.is_learned(ids)
        attributes, objects = vocabulary.indices(ids[learned])
        self.columns = torch.from_numpy(np.flatnonzero(learned)).to(device)
        self.attributes = torch.from_numpy(grid.attribute_rows[attributes]).to(device)
        self.objects = torch.from_numpy(grid.object_rows[objects]).to(device)
        self.unseen = torch.from_numpy(~vocabulary.seen_mask[ids[learned]]).to(device)
        self.tables = dict(grid.learned_tables) if learned.any() else {}
        if learned.any() and "pair" in self.method.kinds:
            self.tables["pair"] = self.method.prompts.table("pair", vocabulary.pairs(ids[learned]))
        self.frozen_table = None
        if grid.needs_frozen:
            self.frozen_table = grid.model.frozen.prompts.table("pair", vocabulary.pairs(ids))

    @torch.no_grad()
    def __call__(self, embeddings: Embeddings, *, calibrated: bool = False) -> Scores:
        """The method's own scores or, if calibrated, the logits of its probabilities."""
        calibration, frozen = self.grid.model.record.calibration, None
        if self.frozen_table is not None:
            frozen = self.method.backbone.logit_scale * embeddings[FROZEN] @ self.frozen_table.T
            if not len(self.columns):
                return Scores(frozen, {}, frozen)
        logits = self.method.logits(embeddings, self.tables)
        fused = self.method.fuse(logits, self.attributes, self.objects)
        if frozen is not None and calibration.trust < 1:
            fused = torch.lerp(frozen[:, self.columns], fused, calibration.trust)
        if calibrated:
            fused = (fused + calibration.bias * self.unseen) / calibration.temperature
        if frozen is None or len(self.columns) == len(self.ids):
            return Scores(fused, logits, frozen)
        anchor = frozen[:, self.columns].amax(1, keepdim=True) - fused.amax(1, keepdim=True)
        return Scores(frozen.index_copy(1, self.columns, fused + anchor), logits, frozen)

    def blocks(self, embeddings: Embeddings, *, calibrated: bool = False) -> Iterator[Tensor]:
        """The scores of many photos, a few rows at a time."""
        rows = max(1, _BLOCK_CELLS // len(self.ids))
        for start in range(0, len(embeddings[TOWER]), rows):
            part = {name: values[start : start + rows] for name, values in embeddings.items()}
            yield self(part, calibrated=calibrated).fused

    def branch_probabilities(self, scores: Scores) -> dict[str, NDArray[np.float32]]:
        """For the first photo, each branch's probability for each candidate; NaN if it has none."""
        words = {"attribute": self.attributes, "object": self.objects}
        share = scores.fused[0].softmax(-1)[self.columns].sum()
        result = {}
        for branch, logits in scores.logits.items():
            own = logits[0].softmax(-1)
            own = own * share if kind_of(branch) == "pair" else own[words[branch]]
            blank = torch.full_like(scores.fused[0], torch.nan)
            result[branch] = blank.index_copy(0, self.columns, own)
        if scores.frozen is not None:
            result[ZERO_SHOT] = scores.frozen[0].softmax(-1)
        return {branch: values.cpu().numpy() for branch, values in result.items()}
