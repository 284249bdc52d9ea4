"""One pass of the frozen tower for a whole benchmark, keeping what each of its runs will read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

import torch

from czsl_core.backbones import load_backbone
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.data.dataset import Dataset, Split
from czsl_core.errors import UserError
from czsl_core.experiments.measurement import training_data
from czsl_core.experiments.plan import Recipe
from czsl_core.methods import method_class
from czsl_core.runtime.device import pick_dtype
from czsl_core.training.labels import with_shown_photos

Pass = tuple[Backbone, torch.dtype, bool]
"""What makes two passes of a photo the same: the tower, its precision, and any mirroring."""


def encode_for_all(
    recipes: Iterable[Recipe], dataset: Dataset, split: Split, trained: Set[Recipe]
) -> None:
    """Left to itself, each run would take the photos through the tower to a depth of its own.

    The runs that are `trained` already read only the photos that they score.
    """
    wanted: dict[tuple[Pass, Path], set[int]] = defaultdict(set)
    for recipe in recipes:
        with suppress(UserError):  # The run meets the same fault, and reports it as its own.
            for way, path, depths in _reads(recipe, dataset, split, is_trained=recipe in trained):
                wanted[way, path].update(depths)
    groups: dict[tuple[Pass, tuple[int, ...]], list[Path]] = defaultdict(list)
    for (way, path), of_all_runs in wanted.items():
        groups[way, tuple(sorted(of_all_runs))].append(path)
    for ((backbone, dtype, mirrored), depths), paths in groups.items():
        with suppress(UserError):
            views = [View(index, mirrored) for index in range(len(paths))]
            Activations(backbone, paths, depths, dtype=dtype).fill(views)


def _reads(
    recipe: Recipe, dataset: Dataset, split: Split, *, is_trained: bool
) -> Iterator[tuple[Pass, Path, tuple[int, ...]]]:
    settings = recipe.settings
    if settings and not settings.cache:
        return
    backbone = load_backbone(recipe.backbone, fast=recipe.fast, image_size=recipe.image_size)
    if settings is None:
        for photo in dataset.split(split):
            yield (backbone, torch.float32, False), photo.path, (POOLED,)
        return
    dtype = pick_dtype(settings.precision, backbone.device)
    depths = method_class(recipe.method)(backbone, dataset.vocabulary, settings).reads
    for photo in dataset.split(split):
        yield (backbone, dtype, False), photo.path, (*depths, POOLED)
    if is_trained:
        return
    for photo in dataset.split("val"):
        yield (backbone, dtype, False), photo.path, (*depths, POOLED)
    cached_sides = {"none": (False,), "flip": (False, True), "full": ()}[settings.augment]
    for photo in with_shown_photos(training_data(recipe, dataset), settings).split("train"):
        for mirrored in cached_sides:
            yield (backbone, dtype, mirrored), photo.path, depths
