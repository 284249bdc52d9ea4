"""Words to text embeddings: frozen, with offsets on the tower's output, or as soft prompts."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, normalize
from torch.utils.checkpoint import checkpoint

from czsl_core.backbones import text_store
from czsl_core.backbones.base import Backbone
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary

Kind = Literal["pair", "attribute", "object"]
Words = tuple[str, ...]
"""What one prompt is about: (attribute, object), (attribute,) or (object,)."""

ROLES: dict[Kind, tuple[str, ...]] = {
    "pair": ("attribute", "object"),
    "attribute": ("attribute",),
    "object": ("object",),
}


class Prompts(nn.Module):
    """Every learned tensor is an offset from zero, so training starts from the frozen model.

    A word keeps its own tokens, and all of them take the word's offset.
    """

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        *,
        learned: Collection[Kind] = (),
        soft_prefixes: Collection[Kind] = (),
        share_words: bool = False,
        attribute_suffix: Words = (),
    ) -> None:
        super().__init__()
        self.backbone, self.settings, self.learned = backbone, settings, set(learned)
        self.soft = settings.words == "soft"
        self.saved_text: text_store.Embeddings = {}
        self._attribute_suffix = attribute_suffix
        self._index = {"attribute": vocabulary.attribute_index, "object": vocabulary.object_index}
        self._shared = share_words and self.soft
        self._fingerprint: str | None = None
        self._keep: dict[str, Tensor] = {}
        self._last_frozen: dict[Kind, tuple[Sequence[Words], Tensor]] = {}

        width = backbone.token_embedding.embedding_dim if self.soft else backbone.embedding_width
        prefix_length = len(backbone.word_tokens(settings.templates[0]))
        self.words, self.prefixes = nn.ParameterDict(), nn.ParameterDict()
        for kind in learned:
            for role in ROLES[kind]:
                self.words[self._slot(kind, role)] = torch.zeros(len(self._index[role]), width)
            if self.soft and kind in soft_prefixes:
                self.prefixes[kind] = torch.zeros(prefix_length, width)

    def forward(self, kind: Kind, items: Sequence[Words], *, save_memory: bool = False) -> Tensor:
        """Unit embeddings (N, D) of the model's own words, with gradients."""
        if not self.soft:
            return self._with_offsets(kind, items, self._frozen_for_training(kind, items))
        if not save_memory:
            return self._soft(kind, items)
        chunks = [items[start : start + self._chunk] for start in range(0, len(items), self._chunk)]
        return torch.cat([checkpoint(self._soft, kind, c, use_reentrant=False) for c in chunks])

    @torch.no_grad()
    def table(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Unit embeddings (N, D) for scoring, remembered wherever the weights are settled."""
        if kind not in self.learned:
            return self._frozen(kind, items)
        if not self.soft:
            return self._with_offsets(kind, items, self._frozen(kind, items))
        if self._fingerprint is None:
            return self(kind, items, save_memory=True)
        return text_store.embed_once(
            self.keys(kind, items),
            lambda rows: self._soft(kind, [items[row] for row in rows]),
            width=self.backbone.embedding_width,
            chunk=self._chunk,
            saved_text=self.saved_text,
        ).to(self.backbone.device, torch.float32)

    def keys(self, kind: Kind, items: Sequence[Words]) -> list[str]:
        """The stored embeddings that `table` reads, item after item."""
        if self.soft and kind in self.learned:
            return [f"{self._fingerprint}:{kind}:{'|'.join(words)}" for words in items]
        owner = self.backbone.fingerprint
        return [f"{owner}:{' '.join(p)}" for words in items for p in self._phrasings(kind, words)]

    def stored(self, kind: Kind, items: Sequence[Words]) -> text_store.Embeddings:
        """Those embeddings themselves, for a file that spares its reader the text tower."""
        self.table(kind, items)
        rows = {key: text_store.recall(key, self.saved_text) for key in self.keys(kind, items)}
        return {key: row for key, row in rows.items() if row is not None}

    def is_embedded(self, kind: Kind, words: Words) -> bool:
        keys = self.keys(kind, [words])
        return all(text_store.recall(key, self.saved_text) is not None for key in keys)

    def freeze(self) -> None:
        """Declare the weights final, so that their embeddings can be remembered."""
        wording = self.settings.templates, self._attribute_suffix, self._index
        digest = hashlib.sha256(repr((self.backbone.fingerprint, wording)).encode())
        for name, parameter in sorted(self.named_parameters()):
            digest.update(name.encode() + parameter.detach().cpu().numpy().tobytes())
        self._fingerprint = digest.hexdigest()[:16]

    def draw_dropout(self) -> None:
        """One mask a word for the coming step, shared by every prompt that holds the word."""
        rate = self.settings.word_dropout
        self._keep = {slot: dropout(torch.ones_like(w), rate) for slot, w in self.words.items()}

    @torch.no_grad()
    def word_vectors(self, role: Literal["attribute", "object"], words: Sequence[str]) -> Tensor:
        """w_a or w_o, (N, W). A word that was never trained has the backbone's own."""
        if self.soft:
            lookup = self.backbone.token_embedding.weight
            own = [lookup[list(self.backbone.word_tokens(word) or (0,))].mean(0) for word in words]
            vectors = torch.stack(own)
        else:
            vectors = self._frozen(role, [(word,) for word in words])
        rows = [row for row, word in enumerate(words) if word in self._index[role]]
        trained = [self._index[role][words[row]] for row in rows]
        vectors[rows] += self.words[self._slot(role, role)][trained]
        return vectors

    @property
    def _chunk(self) -> int:
        tokens = 2_048 if self.backbone.device.type == "cpu" else 32_768
        return tokens // self.backbone.context_for(8)

    def _slot(self, kind: Kind, role: str) -> str:
        return role if self._shared or kind != "pair" else f"pair_{role}"

    def _phrasings(self, kind: Kind, words: Words) -> list[Words]:
        suffix = self._attribute_suffix if kind == "attribute" else ()
        return [(start, *words, *suffix) for start in self.settings.templates]

    def _mask(self, slot: str) -> Tensor:
        use = self.training and slot in self._keep
        return self._keep[slot] if use else torch.ones_like(self.words[slot])

    def _frozen(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        backbone = self.backbone
        prompts = [phrases for words in items for phrases in self._phrasings(kind, words)]

        @torch.no_grad()
        def embed(rows: list[int]) -> Tensor:
            ids = backbone.prompt_ids([prompts[row] for row in rows])
            with torch.autocast(backbone.device.type, enabled=False):
                return normalize(backbone.encode_text(ids, backbone.token_embedding(ids)), dim=-1)

        table = text_store.embed_once(
            [f"{backbone.fingerprint}:{' '.join(phrases)}" for phrases in prompts],
            embed,
            width=backbone.embedding_width,
            chunk=self._chunk,
            saved_text=self.saved_text,
        ).to(backbone.device)
        by_item = table.view(len(items), len(self.settings.templates), backbone.embedding_width)
        return _to_unit(by_item.sum(1, dtype=torch.float32))

    def _frozen_for_training(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Every step asks for the same items, so the last answer of each kind is kept."""
        if kind not in self._last_frozen or self._last_frozen[kind][0] != items:
            self._last_frozen[kind] = items, self._frozen(kind, items)
        return self._last_frozen[kind][1].clone()

    def _with_offsets(self, kind: Kind, items: Sequence[Words], table: Tensor) -> Tensor:
        """Add to the table in place, a slice at a time: it can be a gigabyte."""
        for position, role in enumerate(ROLES[kind]):
            slot, index = self._slot(kind, role), self._index[role]
            offsets = self.words[slot] * self._mask(slot)
            rows = torch.tensor([index[words[position]] for words in items], dtype=torch.long)
            for start in range(0, len(items), 2**14):
                part = slice(start, start + 2**14)
                table[part] += embedding(rows[part].to(table.device), offsets)
        return _to_unit(table)

    def _soft(self, kind: Kind, items: Sequence[Words]) -> Tensor:
        """Eq. 2 of CAMS, Eq. 1 and 4 of CDS."""
        backbone = self.backbone
        ids = backbone.prompt_ids([self._phrasings(kind, words)[0] for words in items])
        prefix_length = len(backbone.word_tokens(self.settings.templates[0]))
        slots = [self._slot(kind, role) for role in ROLES[kind]]
        fixed = self.words[slots[0]].new_zeros(1 + prefix_length, self.words[slots[0]].shape[1])
        prefix = self.prefixes.get(kind, fixed[1:])
        # One row for tokens that learn nothing, then the prefix's rows, then each role's words.
        offsets = torch.cat([fixed[:1], prefix, *(self.words[slot] for slot in slots)])
        masks = torch.cat([fixed + 1, *map(self._mask, slots)])
        rows = [self._offset_rows(kind, words, prefix_length) for words in items]
        padded = [row + [0] * (ids.shape[1] - len(row)) for row in rows]
        lookup = torch.tensor(padded, device=ids.device)
        tokens = (backbone.token_embedding(ids) + embedding(lookup, offsets)) * masks[lookup]
        return normalize(backbone.encode_text(ids, tokens).float(), dim=-1)

    def _offset_rows(self, kind: Kind, words: Words, prefix_length: int) -> list[int]:
        rows = [0] * self.backbone.first_word_position + list(range(1, 1 + prefix_length))
        first = 1 + prefix_length
        for role, word in zip(ROLES[kind], words, strict=True):
            rows += [first + self._index[role][word]] * len(self.backbone.word_tokens(word))
            first += len(self._index[role])
        return rows


def _to_unit(table: Tensor) -> Tensor:
    if table.requires_grad:
        return normalize(table, dim=-1)
    return table.div_(table.norm(dim=-1, keepdim=True))
