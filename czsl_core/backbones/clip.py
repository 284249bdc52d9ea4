"""CLIP's vision transformers, through open_clip."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.transformer import (
    QuickGELU,
    ResidualAttentionBlock,
    VisionTransformer,
    text_global_pool,
)
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from czsl_core.backbones.base import Backbone, BlockLayers, Box
from czsl_core.backbones.layers import copy_sharing_weights, linear_from, replace_layers
from czsl_core.errors import UserError


class Clip(Backbone):
    mlp_layers = ("c_fc", "c_proj")

    def __init__(
        self, name: str, model: Any, tokenizer: Callable[[list[str]], Tensor], architecture: str
    ) -> None:
        super().__init__(name, replace_layers(model, _faster_linear), architecture)
        self._vision, self._tokenizer = model.visual, tokenizer
        self._text = getattr(model, "text", model)
        self.blocks = self._vision.transformer.resblocks
        self.token_embedding = self._text.token_embedding
        self.width, self.embedding_width = self._vision.transformer.width, self._vision.output_dim
        self.image_size = self._vision.image_size[0]
        self.grid = tuple(self._vision.grid_size)
        self.tokens_per_photo = len(self._vision.positional_embedding)
        given = getattr(self._vision, "preprocess_cfg", {"size": self.image_size})
        self._preprocess_as(PreprocessCfg(**given))
        self._pool_type = getattr(self._text, "text_pool_type", None) or self._text.pool_type
        self._end = getattr(self._text, "text_eos_id", None) or getattr(self._text, "eos_id", None)

    def _preprocess_as(self, config: PreprocessCfg) -> None:
        self._config, self._transform = config, image_transform_v2(config, is_train=False)
        self.preprocessing, self.pixel_mean, self.pixel_std = repr(config), config.mean, config.std
        self.interpolation = "bilinear" if config.interpolation == "bilinear" else "bicubic"
        self.resize = "squash" if config.resize_mode == "squash" else "crop"

    def _fit_to_size(self) -> None:
        self.model = copy_sharing_weights(self.model)
        self._vision = self.model.visual
        self.blocks = self._vision.transformer.resblocks
        self._vision.positional_embedding = self._interpolated(self._vision.positional_embedding)
        self._preprocess_as(replace(self._config, size=self.image_size))

    def preprocess(self, photo: Image.Image) -> Tensor:
        # Scaling a long, thin photo by its short side before the crop would take gigabytes.
        if max(photo.size) > 16 * min(photo.size):
            photo = photo.crop(self.visible_box(photo.size))
        return self._transform(photo)

    def visible_box(self, size: tuple[int, int]) -> Box:
        width, height = size
        if self.resize == "squash":
            return 0, 0, width, height
        side = min(size)
        return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2

    def embed_patches(self, pixels: Tensor) -> Tensor:
        return self._vision._embeds(pixels)

    def run_block(self, block: nn.Module, tokens: Tensor) -> Tensor:
        return block(tokens)

    def pool(self, tokens: Tensor) -> Tensor:
        return self._vision._pool(tokens)[0] @ self._vision.proj

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer([text])[0].tolist()

    def context_for(self, tokens: int) -> int:
        # In a causal tower nothing after the end token reaches it, so the cut is exact.
        causal = self._text.attn_mask is not None and self._pool_type in ("argmax", "eos")
        return tokens if causal else super().context_for(tokens)

    def encode_text(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        text, length = self._text, ids.shape[1]
        mask = None if text.attn_mask is None else text.attn_mask[:length, :length]
        tokens = text.transformer(embeddings + text.positional_embedding[:length], attn_mask=mask)
        pooled = text_global_pool(text.ln_final(tokens), ids, self._pool_type, self._end)
        projection = text.text_projection
        return projection(pooled) if isinstance(projection, nn.Linear) else pooled @ projection

    def copy_block(self, index: int) -> nn.Module:
        block = super().copy_block(index)
        block.attn = SplitAttention(block.attn)
        return block

    def layers_of(self, block: Any) -> BlockLayers | None:
        if type(block) is not ResidualAttentionBlock or not isinstance(block.ls_1, nn.Identity):
            return None
        attention, (mlp_input, gelu, mlp_output) = block.attn, block.mlp
        is_quick, is_tanh = isinstance(gelu, QuickGELU), getattr(gelu, "approximate", "") == "tanh"
        return BlockLayers(
            block.ln_1,
            (attention.q_proj, attention.k_proj, attention.v_proj),
            attention.heads,
            attention.out_proj,
            block.ln_2,
            mlp_input,
            "quick_gelu" if is_quick else "gelu_tanh" if is_tanh else "gelu",
            mlp_output,
        )


class SplitAttention(nn.Module):
    """open_clip's attention with its fused weight as three layers, where LoRA can use dropout."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        weights, biases = fused.in_proj_weight.chunk(3), fused.in_proj_bias.chunk(3)
        self.q_proj, self.k_proj, self.v_proj = map(linear_from, weights, biases)
        self.ln_q, self.ln_k, self.ln_inner = fused.ln_q, fused.ln_k, fused.ln_inner
        self.out_proj, self.heads = fused.out_proj, fused.num_heads

    def forward(self, tokens: Tensor, **_: Any) -> Tensor:
        query, key, value = (
            layer(tokens).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        read = scaled_dot_product_attention(self.ln_q(query), self.ln_k(key), value)
        return self.out_proj(self.ln_inner(read.transpose(1, 2).flatten(2)))


def _faster_linear(_: str, layer: nn.Module) -> nn.Module:
    return linear_from(layer.weight, layer.bias) if type(layer) is nn.Linear else layer


def with_right_activation(source: str) -> str:
    """The source with the architecture, plain or `-quickgelu`, that its weights were trained in.

    open_clip knows it for a tag. For a file, it is in any open_clip_config.json beside it.
    """
    architecture, _, weights = source.partition(":")
    weights = weights or next(iter(open_clip.list_pretrained_tags_by_model(architecture)), "")
    beside = Path(weights).parent / "open_clip_config.json"
    config = open_clip.get_pretrained_cfg(architecture, weights)
    if not config and Path(weights).is_file() and beside.is_file():
        config = json.loads(beside.read_bytes())["model_cfg"]
    plain = architecture.removesuffix("-quickgelu")
    right = f"{plain}-quickgelu" if config.get("quick_gelu") else plain
    changes = config and right != architecture and open_clip.get_model_config(right)
    return f"{right}:{weights}" if changes else source


def load_clip(source: str, name: str) -> Clip:
    """`source` is ARCHITECTURE, or ARCHITECTURE:WEIGHTS with a tag, a file or `random`."""
    architecture, _, weights = source.partition(":")
    config = open_clip.get_model_config(architecture)
    if config is None:
        raise UserError(
            f"There is no backbone '{source}': use a SigLIP or CLIP repo or folder, or an "
            "open_clip name such as ViT-L-14."
        )
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    weights = weights or next(iter(tags), "")
    if weights not in (*tags, "random") and not Path(weights).is_file():
        raise UserError(
            f"{architecture} has no weights '{weights}': put a file, 'random' or one of its tags "
            f"({', '.join(tags)}) after a colon."
        )
    if (
        "timm_model_name" in config.get("vision_cfg", {})
        or "hf_model_name" in config.get("text_cfg", {})
        or "multimodal_cfg" in config
    ):
        raise _not_a_vit(architecture)
    # Some tokenizers are downloads of their own, which should fail before that of the weights.
    tokenizer = open_clip.get_tokenizer(architecture)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = open_clip.create_model(architecture, None if weights == "random" else weights)
    if not isinstance(getattr(model, "visual", None), VisionTransformer):
        raise _not_a_vit(architecture)
    return Clip(name, model, tokenizer, architecture)


def _not_a_vit(architecture: str) -> UserError:
    return UserError(
        f"{architecture} is not one of open_clip's own ViTs: use one such as ViT-B-32, "
        "or give SigLIP by its transformers name."
    )
