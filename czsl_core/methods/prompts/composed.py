"""Offsets on composed pair embeddings, for a vocabulary with too many pairs to embed."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.frozen import Kind, Words
from czsl_core.methods.prompts.offsets import OffsetPrompts
from czsl_core.methods.prompts.terms import (
    ComposedTable,
    WordTerms,
    fit_terms,
    sample_pairs,
    shipped_terms,
)
from czsl_core.methods.settings import Settings
from czsl_core.runtime.indexing import Selection, selection
from czsl_core.vocabulary import Vocabulary


class ComposedPrompts(OffsetPrompts):
    """The word terms are saved with the weights, so a checkpoint outlives the shipped word list."""

    composes_pairs = True

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        learned: Collection[Kind],
        attribute_suffix: Words,
    ) -> None:
        super().__init__(backbone, vocabulary, settings, learned, attribute_suffix)
        self.vocabulary = vocabulary
        for name, tensor in WordTerms.zeros(vocabulary, backbone.embedding_width).tensors().items():
            self.register_buffer(name, tensor)
        # Kept once the weights are final, since each holds the lengths of all its pairs.
        self._final: WordTerms | None = None
        self._final_frozen: WordTerms | None = None

    @property
    def frozen_terms(self) -> WordTerms:
        return self._final_frozen or WordTerms(**dict(self.named_buffers()))

    def start_training(self) -> None:
        if not (terms := shipped_terms(self.backbone, self.vocabulary)):
            ids = sample_pairs(self.vocabulary, partners=12)
            truth = self.frozen_table("pair", self.vocabulary.pairs(ids))
            terms = fit_terms(self.vocabulary, ids, truth)
        for name, tensor in terms.tensors().items():
            self.get_buffer(name).copy_(tensor)

    def forward(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        return self._embed(items) if kind == "pair" else super().forward(kind, items)

    @torch.no_grad()
    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        return self._embed(items) if kind == "pair" else super().table(kind, items)

    @torch.no_grad()
    def pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> ComposedTable:
        return ComposedTable(self._final or self._terms(), self._own_ids(vocabulary, ids))

    def frozen_pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> ComposedTable:
        """As `pair_table`, before any training."""
        return ComposedTable(self.frozen_terms, self._own_ids(vocabulary, ids))

    def keys(self, kind: Kind, items: Sequence[Words]) -> list[str]:
        return [] if kind == "pair" else super().keys(kind, items)

    def freeze(self) -> None:
        self._final, self._final_frozen = self._terms(), self.frozen_terms

    def _terms(self) -> WordTerms:
        offsets = self.offsets("pair", "attribute"), self.offsets("pair", "object")
        return self.frozen_terms.shifted(*offsets)

    def _embed(self, pairs: Sequence[Words]) -> Tensor:
        own = self.vocabulary
        indices = (torch.from_numpy(each) for each in own.indices(own.ids(pairs)))  # type: ignore[arg-type]
        return normalize(self._terms().embed(*indices).float(), dim=-1)

    def _own_ids(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> Selection:
        return selection(self.vocabulary.ids_of(vocabulary, ids), self.backbone.device)
