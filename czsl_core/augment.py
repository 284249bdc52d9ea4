"""The papers' geometric augmentation, seeded so that loading in threads stays repeatable."""

import numpy as np
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import perspective, rotate

_INWARDS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
_MAX_DEGREES = 5


def warp(pixels: Tensor, seed: int) -> Tensor:
    """Half the time pull each corner in by up to a quarter of the side; then rotate a little."""
    random, side = np.random.default_rng(seed), pixels.shape[-1]
    if random.random() < 0.5:
        corners = (_INWARDS < 0) * (side - 1)
        moved = corners + _INWARDS * random.integers(0, side // 4 + 1, size=(4, 2))
        pixels = perspective(pixels, corners.tolist(), moved.tolist())
    return rotate(pixels, random.uniform(-_MAX_DEGREES, _MAX_DEGREES), InterpolationMode.BILINEAR)
