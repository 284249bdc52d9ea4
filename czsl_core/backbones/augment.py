"""Augmentation: the papers' warp of the pixels, and hiding patches of the frozen outputs."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from czsl_core.backbones.base import POOLED, Backbone, Features

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_MAX_DEGREES = 5


def warp(pixels: Tensor, seeds: Sequence[int], fill: Tensor) -> Tensor:
    """Warp each photo of a batch (B, 3, S, S) as its own seed says, on the batch's device.

    `fill` (3, 1, 1) is the colour of the corners left empty.
    """
    side = pixels.shape[-1]
    to_source = pixels.new_tensor(np.stack([_to_source(seed) for seed in seeds]))
    centres = (2 * torch.arange(side, device=pixels.device) + 1) / side - 1
    x, y = torch.meshgrid(centres, centres, indexing="xy")
    points = torch.einsum("bij,hwj->bhwi", to_source, torch.stack([x, y, torch.ones_like(x)], -1))
    return grid_sample(pixels - fill, points[..., :2] / points[..., 2:], align_corners=False) + fill


def _to_source(seed: int) -> NDArray[np.float64]:
    """Half the time pull each corner in by up to a quarter of the side; then rotate a little.

    The homography (3, 3) takes a point of the result back to the photo. Both span -1 to 1.
    """
    random = np.random.default_rng(seed)
    corners = _CORNERS * (1 - random.uniform(0, 0.5, (4, 2)) * (random.random() < 0.5))
    angle = np.radians(random.uniform(-_MAX_DEGREES, _MAX_DEGREES))
    corners = corners @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return _from_basis(_CORNERS) @ np.linalg.inv(_from_basis(corners))


def _from_basis(corners: NDArray) -> NDArray[np.float64]:
    """The homography that takes the three axes and their sum to these four points."""
    points = np.vstack([corners.T, np.ones(4)])
    return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3])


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
