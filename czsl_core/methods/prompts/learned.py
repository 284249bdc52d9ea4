"""What offsets and soft prompts have in common: one learned vector a word."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.frozen import Kind, Prompts, Role, Words
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary

ROLES: dict[Kind, tuple[Role, ...]] = {
    "pair": ("attribute", "object"),
    "attribute": ("attribute",),
    "object": ("object",),
}


class LearnedPrompts(Prompts):
    """Every learned vector is an offset from zero, so training starts from the frozen model."""

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        learned: Collection[Kind],
        attribute_suffix: Words,
        *,
        width: int,
        share_words: bool = False,
    ) -> None:
        super().__init__(backbone, settings, attribute_suffix)
        self.learned, self.share_words = set(learned), share_words
        self.index = {"attribute": vocabulary.attribute_index, "object": vocabulary.object_index}
        self.words = nn.ParameterDict()
        for kind in learned:
            for role in ROLES[kind]:
                self.words[self.slot(kind, role)] = torch.zeros(len(self.index[role]), width)
        self._dropout_masks: dict[str, Tensor] = {}

    def slot(self, kind: Kind, role: Role) -> str:
        """The key in `words` of the vectors that one kind of prompt uses for one role."""
        return role if self.share_words or kind != "pair" else f"pair_{role}"

    def draw_dropout(self) -> None:
        """One mask a word for the coming step, shared by every prompt that holds the word."""
        rate = self.settings.word_dropout
        self._dropout_masks = {s: dropout(torch.ones_like(w), rate) for s, w in self.words.items()}

    def dropout_mask(self, slot: str) -> Tensor:
        use = self.training and slot in self._dropout_masks
        return self._dropout_masks[slot] if use else torch.ones_like(self.words[slot])

    @torch.no_grad()
    def word_vectors(self, role: Role, words: Sequence[str]) -> Tensor:
        """w_a or w_o, (N, W). A word that was never trained has the backbone's own."""
        vectors = self.untrained_vectors(role, words)
        rows = [row for row, word in enumerate(words) if word in self.index[role]]
        trained = [self.index[role][words[row]] for row in rows]
        vectors[rows] += self.words[self.slot(role, role)][trained]
        return vectors

    def untrained_vectors(self, role: Role, words: Sequence[str]) -> Tensor:
        return self.frozen_table(role, [(word,) for word in words])
