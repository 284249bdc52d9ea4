"""What training costs."""

import csv
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.commands import run_czsl
from benchmarks.timing import Pass, Row, timed
from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Dataset
from czsl_core.methods.cams import Cams
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.runtime.device import pick_dtype
from czsl_core.training.loop import Loop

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


def steps(dataset: Dataset, preset: str, target: str) -> Iterator[Row]:
    """A CPU preset's steps against one that is uncached, in float32, and has soft prompts."""
    tuned = make_settings("cams", preset, least_steps=0)
    plain = replace(tuned, cache=False, patch_dropout=0, words="soft", precision="fp32")
    fast = tuned.batch_size / _seconds_a_step(dataset, tuned, 5)
    slow = plain.batch_size / _seconds_a_step(dataset, plain, 1)
    measured = f"{fast / slow:.1f} times as fast ({fast:.1f} photos a second against {slow:.2f})"
    yield Row(f"a step of `{preset}`, against the plain way", measured, target)


def _seconds_a_step(dataset: Dataset, settings: Settings, count: int) -> float:
    method = Cams(load_backbone(settings.backbone), dataset.vocabulary, settings)
    samples = dataset.split("train")[: count * settings.batch_size]
    loop = Loop(method, samples, pick_dtype(settings.precision, torch.device("cpu")))
    loop.fill_cache()
    if settings.words == "offsets":
        # These prompts go through the text tower once in a whole run.
        for kind in method.kinds:
            method.prompts(kind, loop.labels.items[kind])
    return timed(loop.run_epoch, 0, lambda steps, loss: None) / loop.steps_per_epoch
