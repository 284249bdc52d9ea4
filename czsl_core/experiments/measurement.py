"""One run: train it, or go on training it, then measure it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.adapted import AdaptedParts, adapted_parts
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.scored import (
    Evaluation,
    answers_calibration_error,
    pool_folds,
    pooled_metrics,
)
from czsl_core.experiments.bootstrap import resampled_aucs
from czsl_core.experiments.plan import Recipe, Row
from czsl_core.experiments.results import Measurement, Results
from czsl_core.methods.settings import LinearProbeSettings
from czsl_core.models.adaptation import AdaptedTo
from czsl_core.models.answers import Answer, FirstAnswers, Tally
from czsl_core.models.checkpoint import load_checkpoint
from czsl_core.models.model import Model
from czsl_core.models.record import Figures
from czsl_core.training.labels import with_shown_photos
from czsl_core.training.run import Run
from czsl_core.training.trainer import train
from czsl_core.training.tuning import tune_probe


def measure(recipe: Recipe, rows: Iterable[Row], dataset: Dataset, results: Results) -> None:
    dataset = training_data(recipe, dataset)
    model = _model(recipe, dataset, results.folder(recipe))
    tuned = {name: getattr(model.record.settings, name) for name in recipe.tuned}
    evaluator = Evaluator(model, dataset, results.split)
    device = model.backbone.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    if model.backbone.runtime:
        hardware += " in int8"
    parts_for = cache(lambda adapted_to: adapted_parts(evaluator, adapted_to or "none"))

    @cache  # predict knows no world, so rows with one filter share its answers.
    def predicted(adapted_to: AdaptedTo | None, filter: str) -> list[Answer]:
        parts = parts_for(adapted_to)
        return parts.in_order(part.answers(filter=filter) for part in parts.evaluators)

    for row in rows:
        if results.get(recipe, row):
            continue
        parts = parts_for(row.adapted_to)
        scored = [part.run(row.world, row.filter) for part in parts.evaluators]
        answers = parts.in_order(each.answers for each in scored)
        asked = "auto" if row.filter == "none" else row.filter
        first = FirstAnswers.of(
            predicted(row.adapted_to, asked) if evaluator.can_predict_labels else answers
        )
        figures = pooled_metrics(scored).figures() | {
            "trained_accuracy": first.trained.accuracy if first.trained else None,
            "new_accuracy": first.new.accuracy if first.new else None,
            "ece": answers_calibration_error(answers),
            "pairs": scored[0].candidate_count,
        }
        if row.adapted_to:
            figures |= _overall_figures(first.overall)
        results.put(recipe, row, Measurement(figures, _aucs(scored, parts), hardware, tuned))


def _overall_figures(tally: Tally) -> Figures:
    return {
        "accuracy": tally.accuracy,
        "sure": None if tally.sure is None else tally.sure / tally.photos,
        "sure_accuracy": tally.sure_and_right / tally.sure if tally.sure else None,
    }


def _aucs(scored: list[Evaluation], parts: AdaptedParts) -> list[float]:
    """The photos keep the split's order, which pairs these resamples with other rows'."""
    finalists, labels, pairs, seen = pool_folds(scored)
    return resampled_aucs(finalists.take(parts.order), labels[parts.order], pairs, seen)


def training_data(recipe: Recipe, dataset: Dataset) -> Dataset:
    """A point of the curve draws on the photos that the whole run learns, which are cached."""
    if recipe.settings and recipe.photos_per_pair:
        shown = with_shown_photos(dataset, recipe.settings)
        return with_few_photos(shown, recipe.photos_per_pair, recipe.seed)
    return dataset


def with_few_photos(dataset: Dataset, count: int, seed: int) -> Dataset:
    """At most `count` training photos per pair. With one seed, a larger count only adds photos."""
    samples, taken, dropped = dataset.samples, Counter[tuple[str, str]](), set()
    for at in np.random.default_rng(seed).permutation(len(samples)).tolist():
        if samples[at].split == "train":
            taken[samples[at].pair] += 1
            if taken[samples[at].pair] > count:
                dropped.add(at)
    return replace(dataset, samples=tuple(s for at, s in enumerate(samples) if at not in dropped))


def _model(recipe: Recipe, dataset: Dataset, folder: Path) -> Model:
    settings = recipe.settings
    backbone = load_backbone(recipe.backbone, fast=recipe.fast, image_size=recipe.image_size)
    if settings is None:
        return Model.zero_shot(backbone)
    if isinstance(settings, LinearProbeSettings):
        started = Run(folder).plan()
        settings = (
            started.settings
            if started
            else tune_probe(backbone, dataset, settings, recipe.tuned, recipe.tuned_on)
        )
    train(dataset, settings, folder, resume=True, fast=recipe.fast)
    return load_checkpoint(folder, backbone=recipe.backbone, fast=recipe.fast)
