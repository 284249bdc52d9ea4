"""Prompts as the frozen text tower reads them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from czsl_core.backbones import text_store
from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.terms import Table
from czsl_core.methods.settings import Settings
from czsl_core.runtime import progress
from czsl_core.vocabulary import Vocabulary

Role = Literal["attribute", "object"]
Kind = Literal["pair", "attribute", "object"]
Words = tuple[str, ...]
"""What one prompt is about: (attribute, object), (attribute,) or (object,)."""
# In float32, C-GQA's 278,362 pairs would take 855 MB.
_MANY_PAIRS, _PAIRS_AT_ONCE = 2**14, 2**11


class Prompts(nn.Module):
    """Learns nothing. Each embedding is computed once, and then read from the text cache."""

    composes_pairs = False
    """Whether any number of pairs can be scored from their words, with no text tower."""

    def __init__(self, backbone: Backbone, settings: Settings, attribute_suffix: Words = ()):
        super().__init__()
        self.backbone, self.settings, self.attribute_suffix = backbone, settings, attribute_suffix
        self.saved_text: text_store.Embeddings = {}
        """The embeddings that came with the checkpoint."""

    def forward(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Unit embeddings (N, D) for training, with gradients where the words are learned."""
        return self.table(kind, items)

    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Unit embeddings (N, D) for scoring."""
        return self.frozen_table(kind, items)

    def pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> Table:
        """As `table`, for pairs given by their ids. Very many are kept in float16."""
        if len(ids) <= _MANY_PAIRS:
            return self.table("pair", vocabulary.pairs(ids))
        width, device = self.backbone.embedding_width, self.backbone.device
        table = torch.empty(len(ids), width, dtype=torch.half, device=device)
        with progress.stage("embedding pairs", len(ids), "pair") as advance:
            for start in range(0, len(ids), _PAIRS_AT_ONCE):
                part = slice(start, start + _PAIRS_AT_ONCE)
                table[part] = self.table("pair", vocabulary.pairs(ids[part]))
                advance(len(ids[part]))
        return table

    def frozen_table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """The untrained embeddings (N, D), each the mean over the templates."""
        backbone = self.backbone
        prompts = [phrases for words in items for phrases in self.phrasings(kind, words)]

        @torch.no_grad()
        def embed(rows: list[int]) -> Tensor:
            ids = backbone.prompt_ids([prompts[row] for row in rows])
            with torch.autocast(backbone.device.type, enabled=False):
                return normalize(backbone.embed_prompts(ids), dim=-1)

        table = text_store.embed_once(
            Prompts.keys(self, kind, items),
            embed,
            width=backbone.embedding_width,
            chunk=self.chunk,
            saved_text=self.saved_text,
            runtime=backbone.text_runtime_name,
        ).to(backbone.device)
        by_item = table.view(len(items), len(self.settings.templates), backbone.embedding_width)
        return normalize(by_item.sum(1, dtype=torch.float32), dim=-1)

    def keys(self, kind: Kind, items: Sequence[Words]) -> list[str]:
        """The cached embeddings that `table` reads, item after item."""
        owner = self.backbone.fingerprint
        return [f"{owner}:{' '.join(p)}" for words in items for p in self.phrasings(kind, words)]

    def stored(self, kind: Kind, items: Sequence[Words]) -> text_store.Embeddings:
        """The cached embeddings, to store in a file so that loading needs no text tower."""
        self.table(kind, items)
        rows = {key: self._recall(key) for key in self.keys(kind, items)}
        return {key: row for key, row in rows.items() if row is not None}

    def is_embedded(self, kind: Kind, words: Words) -> bool:
        keys = self.keys(kind, [words])
        return all(self._recall(key) is not None for key in keys)

    def _recall(self, key: str) -> NDArray[np.float16] | None:
        return text_store.recall(key, self.saved_text, self.backbone.text_runtime_name)

    def phrasings(self, kind: Kind, words: Words) -> list[Words]:
        suffix = self.attribute_suffix if kind == "attribute" else ()
        return [(start, *words, *suffix) for start in self.settings.templates]

    @property
    def chunk(self) -> int:
        """How many prompts go through the text tower at once."""
        tokens = 2_048 if self.backbone.device.type == "cpu" else 32_768
        return tokens // self.backbone.context_for(8)

    def start_training(self) -> None:
        """Called once, before the first step."""

    def draw_dropout(self) -> None:
        """Called before each training step."""

    def freeze(self) -> None:
        """Called once the weights are final."""
