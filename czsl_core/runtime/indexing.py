"""Choosing some of a tensor's columns."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Selection = Tensor | slice


def selection(positions: NDArray[np.int64], device: torch.device) -> Selection:
    """An index for these positions. If they are 0, 1, 2 and so on, it gives a view and no copy."""
    if np.array_equal(positions, np.arange(len(positions))):
        return slice(len(positions))
    return torch.tensor(positions, device=device)
