"""Augmentation: the papers' warp of the pixels, and hiding patches of the frozen outputs."""

import numpy as np
import torch
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone, Features

_INWARDS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
_MAX_DEGREES = 5


def warp(pixels: Tensor, seed: int, fill: list[float]) -> Tensor:
    """Half the time pull each corner in by up to a quarter of the side; then rotate a little.

    `fill` is the colour of the corners left empty. It has its own seed, so that loading in threads
    stays repeatable.
    """
    # Only the papers' presets warp, and this import takes seconds and much memory.
    from torchvision.transforms.functional import perspective, rotate

    random, side = np.random.default_rng(seed), pixels.shape[-1]
    if random.random() < 0.5:
        corners = (_INWARDS < 0) * (side - 1)
        moved = corners + _INWARDS * random.integers(0, side // 4 + 1, size=(4, 2))
        pixels = perspective(pixels, corners.tolist(), moved.tolist(), fill=fill)
    return rotate(pixels, random.uniform(-_MAX_DEGREES, _MAX_DEGREES), fill=fill)


def drop_patches(features: Features, backbone: Backbone, share: float) -> Features:
    """The features with a random share of each photo's patches gone, the same at every depth."""
    tokens = next((values for depth, values in features.items() if depth != POOLED), None)
    if not share or tokens is None:
        return features
    order = torch.rand(tokens.shape[:2], device=tokens.device)
    order[:, : backbone.class_tokens] = -1
    count = order.shape[1] - int(share * (order.shape[1] - backbone.class_tokens))
    photos, kept = torch.arange(len(order))[:, None], order.argsort()[:, :count]
    return {d: values if d == POOLED else values[photos, kept] for d, values in features.items()}
