"""Soft prompts, as in the papers: the words are learned at the text tower's input."""

import hashlib
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from czsl_core.backbones import text_store
from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.frozen import Kind, Role, Words
from czsl_core.methods.prompts.learned import ROLES, LearnedPrompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary


class SoftPrompts(LearnedPrompts):
    """A word keeps its own tokens, and all of them take the word's offset."""

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        learned: Collection[Kind],
        attribute_suffix: Words,
        *,
        prefixes: Collection[Kind],
        share_words: bool,
    ) -> None:
        width = backbone.token_embedding.embedding_dim
        common = backbone, vocabulary, settings, learned, attribute_suffix
        super().__init__(*common, width=width, share_words=share_words)
        self._prefix_length = len(backbone.word_tokens(settings.templates[0]))
        self.prefixes = nn.ParameterDict()
        for kind in learned:
            if kind in prefixes:
                self.prefixes[kind] = torch.zeros(self._prefix_length, width)
        self._fingerprint: str | None = None

    def forward(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        return self._encode(kind, items)

    @torch.no_grad()
    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        if kind not in self.learned:
            return self.frozen_table(kind, items)
        if self._fingerprint is None:
            starts = range(0, len(items), self.chunk)
            return torch.cat([self._encode(kind, items[at : at + self.chunk]) for at in starts])
        return text_store.embed_once(
            self.keys(kind, items),
            lambda rows: self._encode(kind, [items[row] for row in rows]),
            width=self.backbone.embedding_width,
            chunk=self.chunk,
            saved_text=self.saved_text,
            runtime=self.backbone.text_runtime_name,
        ).to(self.backbone.device, torch.float32)

    def keys(self, kind: Kind, items: Sequence[Words]) -> list[str]:
        if kind not in self.learned:
            return super().keys(kind, items)
        return [f"{self._fingerprint}:{kind}:{'|'.join(words)}" for words in items]

    def freeze(self) -> None:
        """Name the final weights, so that their embeddings can be cached."""
        wording = self.settings.templates, self.attribute_suffix, self.index
        digest = hashlib.sha256(repr((self.backbone.fingerprint, wording)).encode())
        for name, parameter in sorted(self.named_parameters()):
            digest.update(name.encode() + parameter.detach().cpu().numpy().tobytes())
        self._fingerprint = digest.hexdigest()[:16]

    def untrained_vectors(self, role: Role, words: Sequence[str]) -> Tensor:
        lookup, tokens = self.backbone.token_embedding.weight, self.backbone.word_tokens
        return torch.stack([lookup[list(tokens(word) or (0,))].mean(0) for word in words])

    def _encode(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Eq. 2 of CAMS, Eq. 1 and 4 of CDS."""
        backbone = self.backbone
        ids = backbone.prompt_ids([self.phrasings(kind, words)[0] for words in items])
        slots = [self.slot(kind, role) for role in ROLES[kind]]
        first = self.words[slots[0]]
        fixed = first.new_zeros(1 + self._prefix_length, first.shape[1])
        prefix = self.prefixes.get(kind, fixed[1:])
        # One row for tokens that learn nothing, then the prefix's rows, then each role's words.
        offsets = torch.cat([fixed[:1], prefix, *(self.words[slot] for slot in slots)])
        masks = torch.cat([fixed + 1, *map(self.dropout_mask, slots)])
        rows = [self._offset_rows(kind, words) for words in items]
        padded = [row + [0] * (ids.shape[1] - len(row)) for row in rows]
        lookup = torch.tensor(padded, device=ids.device)
        tokens = (backbone.token_embedding(ids) + embedding(lookup, offsets)) * masks[lookup]
        return normalize(backbone.encode_text(ids, tokens).float(), dim=-1)

    def _offset_rows(self, kind: Kind, words: Words) -> list[int]:
        first = 1 + self._prefix_length
        rows = [0] * self.backbone.first_word_position + list(range(1, first))
        for role, word in zip(ROLES[kind], words, strict=True):
            rows += [first + self.index[role][word]] * len(self.backbone.word_tokens(word))
            first += len(self.index[role])
        return rows
