"""SigLIP's two towers in plain torch, with the names that transformers gives their tensors.

Importing transformers takes twice as long as importing torch, so it is not used here. The tests
check that these towers give its outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from czsl_core.backbones.layers import Linear

# The logits of attention that a patch gains for each standard deviation of an object's map. On
# validation photos, 1 was about as good, and 2 was worse.
_FOCUS_STRENGTH = 1.25


@dataclass(frozen=True)
class TowerConfig:
    """A tower's part of config.json, with transformers' defaults."""

    hidden_size: int = 768
    intermediate_size: int = 3_072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    image_size: int = 224
    patch_size: int = 16
    vocab_size: int = 32_000
    max_position_embeddings: int = 64
    projection_size: int | None = None

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        return cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.layer_norm_eps)


class Attention(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.k_proj, self.v_proj, self.q_proj, self.out_proj = (
            Linear(width, width) for _ in range(4)
        )

    def forward(self, readers: Tensor, tokens: Tensor) -> Tensor:
        """What each of the readers (B, R, W) takes from the tokens (B, T, W)."""
        query, key, value = (
            values.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for values in (self.q_proj(readers), self.k_proj(tokens), self.v_proj(tokens))
        )
        read = scaled_dot_product_attention(query, key, value)
        return self.out_proj(read.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.approximate = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}[config.hidden_act]
        self.fc1 = Linear(config.hidden_size, config.intermediate_size)
        self.fc2 = Linear(config.intermediate_size, config.hidden_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(gelu(self.fc1(tokens), approximate=self.approximate))


class Block(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.layer_norm1, self.self_attn = config.norm(), Attention(config)
        self.layer_norm2, self.mlp = config.norm(), Mlp(config)

    def forward(self, tokens: Tensor, *, last_only: bool = False) -> Tensor:
        """Tokens (B, T, W) to new ones or, if only the last is wanted, to (B, 1, W)."""
        normed = readers = self.layer_norm1(tokens)
        if last_only:
            tokens, readers = tokens[:, -1:], normed[:, -1:]
        tokens = tokens + self.self_attn(readers, normed)
        return tokens + self.mlp(self.layer_norm2(tokens))


class AttentionPool(nn.Module):
    """One learned query, the probe, reads all the patches."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, config.hidden_size))
        self.attention = nn.MultiheadAttention(config.hidden_size, config.num_attention_heads)
        self.layernorm, self.mlp = config.norm(), Mlp(config)

    def forward(self, tokens: Tensor, biases: Tensor | None = None) -> Tensor:
        """Tokens (B, T, W) to (B, 1, W) or, with biases (B, K, T) on the attention, to (B, K, W).

        With one query, the key and value projections can be applied to it and to what it reads,
        and not to every token. The key's bias shifts all scores alike, so it has no effect.
        """
        by_head = (3, self.attention.num_heads, -1)
        to_query, to_key, to_value = self.attention.in_proj_weight.unflatten(0, by_head)
        query_bias, _, value_bias = self.attention.in_proj_bias.unflatten(0, by_head)
        query = to_query @ self.probe.flatten() + query_bias  # (heads, W / heads)
        directions = torch.einsum("hd,hdw->hw", query, to_key) * query.shape[1] ** -0.5
        scores = linear(tokens, directions).transpose(1, 2)[:, None]  # (B, 1, heads, T)
        weights = (scores if biases is None else scores + biases[:, :, None]).softmax(-1)
        mixed = torch.einsum("bkht,btw->bkhw", weights, tokens)
        read = torch.einsum("bkhw,hdw->bkhd", mixed, to_value) + value_bias
        pooled = self.attention.out_proj(read.flatten(2))
        return pooled + self.mlp(self.layernorm(pooled))

    def contributions(self, tokens: Tensor, directions: Tensor) -> Tensor:
        """How far reading each token would move the output along directions (B, K, W): (B, K, T).

        The MLP is left out, which loses little and leaves a linear map of the directions.
        """
        to_value = self.attention.in_proj_weight.chunk(3)[2]
        return directions @ self.attention.out_proj.weight @ to_value @ tokens.mT


class ImageTower(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.config, width, patch = config, config.hidden_size, config.patch_size
        self.embeddings: Any = nn.ModuleDict(
            {
                "patch_embedding": nn.Conv2d(3, width, patch, stride=patch),
                "position_embedding": _table((config.image_size // patch) ** 2, width),
            }
        )
        self.encoder = _encoder(config)
        self.post_layernorm, self.head = config.norm(), AttentionPool(config)

    def embed_patches(self, pixels: Tensor) -> Tensor:
        patches = self.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        # Every later sum would inherit the transposed layout, which is slow.
        return patches.contiguous() + self.embeddings.position_embedding.weight

    def pool(self, tokens: Tensor) -> Tensor:
        return self.head(self.post_layernorm(tokens))[:, 0]

    def focus(self, tokens: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.post_layernorm(tokens)
        maps = self.head.contributions(tokens, directions)
        maps = layer_norm(maps, maps.shape[-1:], eps=1e-12)
        return self.head(tokens, _FOCUS_STRENGTH * maps), maps


class TextTower(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.embeddings: Any = nn.ModuleDict(
            {
                "token_embedding": _table(config.vocab_size, width),
                "position_embedding": _table(config.max_position_embeddings, width),
            }
        )
        self.encoder = _encoder(config)
        self.final_layer_norm = config.norm()
        self.head = Linear(width, config.projection_size or width)

    def forward(self, embeddings: Tensor, converted: Sequence[nn.Module] = ()) -> Tensor:
        """Token embeddings (N, L, W) to (N, D), which is read from the last position.

        `converted` stand in for all the blocks but the last, which computes only that position.
        """
        tokens = embeddings + self.embeddings.position_embedding.weight
        *blocks, last = self.encoder.layers
        for block in converted or blocks:
            tokens = block(tokens)
        return self.head(self.final_layer_norm(last(tokens, last_only=True)[:, 0]))


def _encoder(config: TowerConfig) -> Any:
    blocks = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
    return nn.ModuleDict({"layers": blocks})


def _table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width))
