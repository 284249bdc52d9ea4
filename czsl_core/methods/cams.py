"""CAMS (Yang and others, 2025): gated cross-attention and multi-space disentanglement."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, layer_norm

from czsl_core.backbones.base import Backbone, Features
from czsl_core.methods.base import Encoding, Tables, Targets, Unknown, kind_of, unit
from czsl_core.methods.baseline import Baseline
from czsl_core.methods.cams_settings import CamsSettings
from czsl_core.methods.projection import Projection, head_width
from czsl_core.vocabulary import Vocabulary

_BRANCHES = ("global", "composition", "attribute", "object")


class GatedCrossAttention(nn.Module):
    """Lets the latent units read one block's patches. One instance serves every upper block."""

    def __init__(self, width: int, patch_width: int, settings: CamsSettings) -> None:
        super().__init__()
        self.heads, self.gated = settings.heads, settings.gate
        self.attention_dropout = settings.attention_dropout
        self.latent_norm, self.patch_norm = nn.LayerNorm(width), nn.LayerNorm(patch_width)
        self.to_query = nn.Linear(width, width, bias=False)
        self.to_key = nn.Linear(patch_width, width, bias=False)
        self.to_value = nn.Linear(patch_width, width, bias=False)
        if self.gated:
            self.query_gate = nn.Linear(width, width, bias=False)
            self.read_gate = nn.Linear(width, width, bias=False)
        self.to_output = nn.Linear(width, width, bias=False)
        hidden = settings.space_expansion * width
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, latents: Tensor, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Latents (B, K, W) and patches (B, P, W') to latents, weights (B, K, P), gate (B, K)."""
        query = self.to_query(self.latent_norm(latents))
        read, weights = self.attend(query, patches)
        gate = torch.ones_like(read)
        if self.gated:
            gate = torch.sigmoid(self.query_gate(query) * self.read_gate(read))  # Eq. 5
        latents = latents + self.to_output(read * gate)  # Eq. 6, with the released code's residual
        return latents + self.feed_forward(latents), weights, gate.mean(-1)  # Eq. 7

    def attend(self, query: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 3 and 4, and the heads' mean weights."""
        query = query.unflatten(-1, (self.heads, -1))
        query = query * query.shape[-1] ** -0.5
        has_few_queries = query.shape[1] * self.heads < patches.shape[1]
        attend = self._project_queries if has_few_queries else self._project_patches
        read, weights = attend(query, patches)
        return read.flatten(2), weights.mean(2)

    def _project_patches(self, query: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.patch_norm(patches)
        key, value = (
            layer(patches).unflatten(-1, (self.heads, -1)) for layer in (self.to_key, self.to_value)
        )
        weights = torch.einsum("bkhd,bphd->bkhp", query, key).softmax(-1)
        kept = dropout(weights, self.attention_dropout, self.training)
        return torch.einsum("bkhp,bphd->bkhd", kept, value), weights

    def _project_queries(self, query: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The same sums, with the projections and the norm's gain on the queries' side."""
        norm, by_head = self.patch_norm, (self.heads, -1)
        patches = layer_norm(patches, norm.normalized_shape)
        to_key, to_value = (
            (layer.weight * norm.weight).unflatten(0, by_head)
            for layer in (self.to_key, self.to_value)
        )
        # The norm's bias adds the same to every key, which the softmax cancels.
        probes = torch.einsum("bkhd,hdw->bkhw", query, to_key)
        weights = torch.einsum("bkhw,bpw->bkhp", probes, patches).softmax(-1)
        kept = dropout(weights, self.attention_dropout, self.training)
        mixed = torch.einsum("bkhp,bpw->bkhw", kept, patches)
        bias = kept.sum(-1, keepdim=True) * self.to_value(norm.bias).unflatten(0, by_head)
        return torch.einsum("bkhw,hdw->bkhd", mixed, to_value) + bias, weights


class Space(nn.Module):
    """Models the latent units as attribute, object or composition."""

    def __init__(self, width: int, embedding_width: int, settings: CamsSettings) -> None:
        super().__init__()
        self.transformer = nn.TransformerEncoderLayer(
            width,
            settings.space_heads,
            settings.space_expansion * width,
            settings.attention_dropout,
            activation="gelu",
            batch_first=True,
            norm_first=True,
        )
        self.projection = Projection(width, embedding_width, settings)

    def forward(self, latents: Tensor, pooled: Tensor) -> Tensor:
        return self.projection(self.transformer(latents).mean(1), pooled)  # Eq. 8, 9 and 10


def overlap(attention: Tensor) -> Tensor:
    """The mean cosine between two latent units' maps, from attention (B, M, K, P)."""
    maps, units = unit(attention), attention.shape[2]
    return (maps.sum(2).square().sum(-1).mean() - units) / max(1, units * (units - 1))


class Cams(Baseline):
    settings: CamsSettings

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: CamsSettings) -> None:
        branches = tuple(branch for branch in _BRANCHES if branch[0] in settings.branches)
        super().__init__(backbone, vocabulary, settings, branches)
        width = head_width(settings, backbone.width, "heads", "space_heads")
        self.spaces = nn.ModuleDict(
            {b: Space(width, backbone.embedding_width, settings) for b in branches if b != "global"}
        )
        if self.spaces:
            # Any smaller, and what the units read drowns what they are, so they all become one.
            self.latents = nn.Parameter(torch.randn(settings.latents, width))
            self.cross_attention = GatedCrossAttention(width, backbone.width, settings)

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        if not self.spaces:
            return super().forward(features)
        tokens_by_block, pooled = self.tower(features)
        pooled = unit(pooled)
        latents = self.latents.expand(len(pooled), -1, -1)
        latents, attention, gates = dropout(latents, self.settings.dropout, self.training), [], []
        for tokens in tokens_by_block:
            patches = self.backbone.patches(tokens)
            read = tokens if self.settings.class_token else patches
            latents, weights, gate = self.cross_attention(latents, read)
            attention.append(weights[..., -patches.shape[1] :])
            gates.append(gate)
        branches = {"global": pooled} if "global" in self.branches else {}
        branches |= {branch: space(latents, pooled) for branch, space in self.spaces.items()}
        if not (maps or self.training):
            return Encoding(branches, pooled)
        gate = torch.stack(gates, 1) if self.settings.gate else None
        return Encoding(branches, pooled, torch.stack(attention, 1), gate)

    def losses(
        self, encoding: Encoding, tables: Tables, targets: Targets, unknown: Unknown | None = None
    ) -> dict[str, Tensor]:
        losses = {  # Eq. 11 to 13
            branch: loss * (1 if kind_of(branch) == "pair" else self.settings.primitive_loss)
            for branch, loss in super().losses(encoding, tables, targets, unknown).items()
        }
        if self.settings.diversity_loss and encoding.attention is not None:
            losses["diversity"] = self.settings.diversity_loss * overlap(encoding.attention)
        return losses

    def shares(self) -> tuple[dict[str, float], float]:
        """Eq. 14. Where an ablation leaves one pair branch, it has the whole share."""
        settings = self.settings
        shares = {"global": settings.beta, "composition": 1 - settings.beta}
        if not shares.keys() <= set(self.branches):
            shares = {branch: 1.0 for branch in shares if branch in self.branches}
        return shares, settings.primitive_weight if settings.fusion == "log-product" else 1.0
