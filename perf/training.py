"""What training costs."""

import csv
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Dataset
from czsl_core.methods.cams import Cams
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.runtime.device import pick_dtype
from czsl_core.training.loop import Loop
from perf.commands import run_czsl
from perf.timing import Pass, Row, timed

_PHOTOS = 1_000


def quick(unit: Pass, dataset: Dataset, scratch: Path) -> Iterator[Row]:
    """The photos come with no split, as a user's would."""
    samples = random.Random(0).sample(dataset.samples, min(_PHOTOS, len(dataset.samples)))
    manifest = scratch / "photos.csv"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        rows = [(sample.path, *sample.pair) for sample in samples]
        csv.writer(file).writerows([("image", "attribute", "object"), *rows])
    runs = (
        (f"`czsl train` with `quick` on {len(samples):,} photos, from cold", "cams", 0, "≤ 3"),
        ("the same with another seed", "cams", 1, "≤ 1.5"),
        ("the same with CDS", "cds", 0, "≤ 1.5"),
    )
    for work, method, seed, target in runs:
        options = "--data", manifest, "--method", method, "--seed", seed
        before, out = unit.in_bulk(), scratch / f"{method}-{seed}"
        seconds = run_czsl("train", *options, "--out", out, cache=scratch / "training").seconds
        ratio = seconds / len(samples) / ((before + unit.in_bulk()) / 2)
        yield Row(work, f"{ratio:.2f} ({seconds:.0f} s)", target)


def demo_epoch(dataset: Dataset) -> Iterator[Row]:
    """Whole cycles of held prompts against a few plain steps, each with every seen pair."""
    demo = make_settings("cams", "demo")
    plain = replace(demo, cache=False, hold_steps=1, patch_dropout=0, words="soft")
    fast = _seconds_a_step(dataset, demo, max(10, demo.hold_steps))
    slow = _seconds_a_step(dataset, plain, 2)
    measured = f"{slow / fast:.1f} times as fast ({fast:.1f} s a step against {slow:.1f})"
    yield Row("an epoch of `demo`, against the plain way", measured, "≥ 4 times")


def _seconds_a_step(dataset: Dataset, settings: Settings, steps: int) -> float:
    method = Cams(load_backbone(settings.backbone), dataset.vocabulary, settings)
    samples = dataset.split("train")[: steps * settings.batch_size]
    loop = Loop(method, samples, pick_dtype(settings.precision, torch.device("cpu")))
    loop.fill_cache()
    if settings.words == "offsets":
        loop.text.tables()  # These prompts go through the text tower once in a whole run.
    return timed(loop.run_epoch, 0, lambda steps, loss: None) / loop.steps_per_epoch
