"""Small backbones of both kinds with fixed random weights, for tests and dry runs."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from czsl_core.backbones.base import Backbone

_WIDTH, _DEPTH, _HEADS, _IMAGE, _PATCH, _CONTEXT, _TOKENS = 48, 4, 4, 32, 8, 24, 4_096
CLIP_EMBEDDING_WIDTH = _WIDTH


def load_tiny(name: str) -> Backbone:
    with torch.random.fork_rng(devices=[]):
        return _tiny_clip(name) if name == "tiny-clip" else _tiny_siglip(name)


def _tiny_siglip(name: str) -> Backbone:
    from czsl_core.backbones.siglip import Siglip
    from czsl_core.backbones.siglip_towers import ImageTower, TextTower, TowerConfig

    def tokenize(text: str) -> list[int]:
        ids = [2 + zlib.crc32(word.encode()) % (_TOKENS - 2) for word in text.split()]
        return (ids + [1] * _CONTEXT)[:_CONTEXT]

    image = TowerConfig(_WIDTH, 2 * _WIDTH, _DEPTH, _HEADS, image_size=_IMAGE, patch_size=_PATCH)
    text = replace(image, num_hidden_layers=2, vocab_size=_TOKENS, max_position_embeddings=_CONTEXT)
    model = nn.ModuleDict({"vision_model": ImageTower(image), "text_model": TextTower(text)})
    model.logit_scale, model.logit_bias = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    whole = _fill(model).requires_grad_(False)
    weights = list(whole.parameters())
    return Siglip(
        name, whole.vision_model, lambda: whole.text_model, tokenize, whole.logit_scale, weights
    )


def _tiny_clip(name: str) -> Backbone:
    import open_clip

    from czsl_core.backbones.clip import Clip

    vision = {"image_size": _IMAGE, "patch_size": _PATCH, "head_width": _WIDTH // _HEADS}
    model = open_clip.CLIP(
        CLIP_EMBEDDING_WIDTH,
        vision | {"width": _WIDTH, "layers": _DEPTH},
        {"width": _WIDTH, "layers": 2, "heads": _HEADS, "context_length": _CONTEXT},
    )
    return Clip(name, _fill(model), open_clip.SimpleTokenizer(context_length=_CONTEXT), name)


def _fill(model: Any) -> Any:
    """Weights from NumPy's frozen generator, so that a checkpoint outlives a library's upgrade."""
    for name, parameter in model.named_parameters():
        if name == "logit_scale":
            parameter.data.fill_(np.log(20))
        elif parameter.ndim < 2:
            parameter.data.fill_(float(name.endswith("weight")))
        else:
            noise = np.random.RandomState(zlib.crc32(name.encode())).randn(*parameter.shape)
            spread = 1 if "token_embedding" in name else parameter[0].numel() ** -0.5
            parameter.data.copy_(torch.from_numpy(noise * spread))
    return model
