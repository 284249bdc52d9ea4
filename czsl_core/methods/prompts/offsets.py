"""Words learned as offsets on the text tower's output, so that a step never runs that tower."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.frozen import Kind, Role, Words
from czsl_core.methods.prompts.learned import ROLES, LearnedPrompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary


class OffsetPrompts(LearnedPrompts):
    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        learned: Collection[Kind],
        attribute_suffix: Words,
    ) -> None:
        width = backbone.embedding_width
        super().__init__(backbone, vocabulary, settings, learned, attribute_suffix, width=width)
        self._last_frozen: dict[Kind, tuple[Sequence[Words], Tensor]] = {}

    def forward(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        # Every step asks for the same items, so the last frozen table of each kind is kept.
        if kind not in self._last_frozen or self._last_frozen[kind][0] != items:
            self._last_frozen[kind] = items, self.frozen_table(kind, items)
        return self._add_offsets(kind, items, self._last_frozen[kind][1])

    @torch.no_grad()
    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        frozen = self.frozen_table(kind, items)
        return self._add_offsets(kind, items, frozen) if kind in self.learned else frozen

    def offsets(self, kind: Kind, role: Role) -> Tensor:
        slot = self.slot(kind, role)
        return self.words[slot] * self.dropout_mask(slot)

    def _add_offsets(self, kind: Kind, items: Sequence[Words], table: Tensor) -> Tensor:
        for position, role in enumerate(ROLES[kind]):
            rows = [self.index[role][words[position]] for words in items]
            lookup = torch.tensor(rows, dtype=torch.long, device=table.device)
            table = table + embedding(lookup, self.offsets(kind, role))
        return normalize(table, dim=-1)
