"""A pair as the sum of its two words' embeddings, for a grid with too many pairs to embed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from czsl_core.methods.prompts.frozen import Kind, Prompts, Words
from czsl_core.methods.prompts.terms import ComposedTable, WordTerms
from czsl_core.runtime.indexing import selection
from czsl_core.vocabulary import Vocabulary


class SummedPrompts(Prompts):
    composes_pairs = True

    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        if kind != "pair" or not items:
            return super().table(kind, items)
        words = Vocabulary.of(*map(dict.fromkeys, zip(*items, strict=True)))
        attributes, objects = words.indices(words.ids(items))  # type: ignore[arg-type]
        terms = self._terms(words)
        return normalize(terms.attributes[attributes] + terms.objects[objects], dim=-1)

    def pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> ComposedTable:
        return ComposedTable(self._terms(vocabulary), selection(ids, self.backbone.device))

    def keys(self, kind: Kind, items: Sequence[Words]) -> list[str]:
        return [] if kind == "pair" else super().keys(kind, items)

    def _terms(self, words: Vocabulary) -> WordTerms:
        attributes = self.table("attribute", [(word,) for word in words.attributes])
        objects = self.table("object", [(word,) for word in words.objects])
        no_product = 0 * attributes[:, :1], 0 * objects[:, :1], 0 * objects[:1]
        return WordTerms(attributes, objects, *no_product)
