"""The CAMS paper's recipe at UT-Zappos's sizes, on ViT-L/14 with random weights and photos."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Sample
from czsl_core.methods.cams import Cams
from czsl_core.methods.presets import make_settings
from czsl_core.runtime.device import autocast, pick_dtype
from czsl_core.training.loop import Loop
from czsl_core.vocabulary import Vocabulary
from perf.timing import Row, timed

_ATTRIBUTES, _OBJECTS, _SEEN_PAIRS, _TRAINING_PHOTOS = 16, 12, 83, 22_998
_STEPS = 30


def paper_recipe(scratch: Path) -> Iterator[Row]:
    settings = make_settings("cams", "ut-zappos", backbone="ViT-L-14-quickgelu:random")
    backbone = load_backbone(settings.backbone)
    dtype = pick_dtype(settings.precision, backbone.device)
    vocabulary, samples = _stand_in(scratch, _STEPS * settings.batch_size)
    method = Cams(backbone, vocabulary, settings).to(backbone.device)
    loop = Loop(method, samples, dtype)
    epochs = [_on_gpu(loop.run_epoch, epoch, lambda steps, loss: None) for epoch in range(2)]
    minutes = epochs[-1] / _STEPS * math.ceil(_TRAINING_PHOTOS / settings.batch_size) / 60
    peak = torch.cuda.max_memory_allocated() / 1e9
    yield Row(f"peak memory in training, in {dtype}", f"{peak:.1f} GB")
    yield Row(f"an epoch, scaled from {_STEPS} steps with their loading", f"{minutes:.1f} min")

    method.freeze()

    @torch.no_grad()
    def encode(pixels: torch.Tensor, precision: torch.dtype) -> None:
        with autocast(backbone.device, precision):
            method(backbone.lower(pixels, method.reads))

    for batch, precision in ((1, torch.float32), (64, torch.float32), (64, dtype)):
        pixels = torch.randn(batch, 3, backbone.image_size, backbone.image_size)
        seconds = median(_on_gpu(encode, pixels, precision) for _ in range(7))
        work = f"encoding a photo in a batch of {batch}, in {precision}"
        yield Row(work, f"{1_000 * seconds / batch:.1f} ms")


def _on_gpu(work: Callable[..., object], *arguments: object) -> float:
    return timed(lambda: (work(*arguments), torch.cuda.synchronize()))


def _stand_in(folder: Path, count: int) -> tuple[Vocabulary, list[Sample]]:
    attributes = [f"material {number}" for number in range(_ATTRIBUTES)]
    objects = [f"shoe {number}" for number in range(_OBJECTS)]
    seen = list(product(attributes, objects))[::2][:_SEEN_PAIRS]
    path = folder / "photo.jpg"
    noise = np.random.default_rng(0).integers(256, size=(102, 136, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path)
    samples = [Sample(path, *pair, "train") for pair in islice(cycle(seen), count)]
    return Vocabulary.of(attributes, objects, seen), samples
