"""Hugging Face's ZeroGPU, which lends a GPU to a forked process for one call at a time.

Nothing that the fork caches survives, so it is given the one stateless, costly step: the frozen
image tower. Models, word tables and training stay on the CPU of the app's own process.
A call waits in a queue and spends the visitor's quota, so it is made only for slow work.
"""

import copy
import logging
import os
import time
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.photo import Photo

log = logging.getLogger(__name__)

ACTIVE = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
_SECONDS = 10
"""Asked for a call. A visitor with less than this left of the day's quota is refused."""
_WORTH_QUEUEING = 2.0
"""Seconds that the CPU would take."""
_on_gpu: dict[str, Backbone] = {}
_cpu_seconds_a_photo: dict[str, float] = {}


@torch.no_grad()
def _run_tower(cache_key: str, pixels: NDArray) -> dict[int, NDArray]:
    """Arrays go in and out, since a tensor would cross between the processes as shared memory."""
    backbone = _on_gpu[cache_key]
    features = backbone.lower(torch.from_numpy(pixels), {*range(backbone.depth + 1), POOLED})
    return {depth: values.cpu().numpy() for depth, values in features.items()}


if ACTIVE:
    import spaces  # The Space installs it, in the version that its platform needs.

    # `spaces` makes torch claim a GPU that only a decorated function may touch.
    os.environ["CZSL_DEVICE"] = "cpu"
    _run_tower = spaces.GPU(duration=_SECONDS)(_run_tower)


def enable(backbone: Backbone) -> None:
    """Call from the main thread before the launch, when ZeroGPU packs what it will later lend."""
    if ACTIVE and not backbone.runtime:  # An int8 tower runs only on the CPU.
        _cpu_seconds_a_photo[backbone.cache_key] = _time_one_photo(backbone)
        # A copy: packing takes the weights away from this process, which still needs its own.
        twin = copy.deepcopy(backbone)
        twin.model.to("cuda")
        _on_gpu[backbone.cache_key] = twin


@torch.no_grad()
def _time_one_photo(backbone: Backbone) -> float:
    pixels = torch.zeros(1, 3, backbone.image_size, backbone.image_size)
    backbone.lower(pixels, {POOLED})  # The first pass also reads the weights from disk.
    started = time.perf_counter()
    backbone.lower(pixels, {POOLED})
    return time.perf_counter() - started


def prepare(photos: Sequence[Photo], backbone: Backbone) -> None:
    """Give new photos their frozen outputs. Any left without are encoded on the CPU when used."""
    if backbone.cache_key not in _on_gpu:
        return
    if len(photos) * _cpu_seconds_a_photo[backbone.cache_key] < _WORTH_QUEUEING:
        return
    pixels = np.stack([backbone.preprocess(photo.image).numpy() for photo in photos])
    try:
        features = _run_tower(backbone.cache_key, pixels)
    except Exception as error:  # A spent quota, a full queue or a lost worker: the CPU is enough.
        log.warning("ZeroGPU did not run, so the CPU will: %s", error)
        return
    for row, photo in enumerate(photos):
        own = {depth: torch.tensor(values[row : row + 1]) for depth, values in features.items()}
        photo.adopt(backbone, own)
