"""`czsl evaluate`."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.model_options import ModelOptions
from czsl_core.cli.text import figures_table
from czsl_core.data.dataset import Split
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.lookup import find_checkpoint, load_model
from czsl_core.models.record import FilterKind, read_record
from czsl_core.training.run import Run

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(ModelOptions, DataOptions):
    """Measure a model with the standard CZSL protocol."""

    split: Split = "test"
    """The photos to score."""
    world: Literal["closed", "open"] = "closed"
    """The candidates: the training pairs and this split's, or every attribute with every object."""
    filter: FilterKind = "none"
    """Drop unlikely pairs from the open world. specificity needs a CDS model."""
    report: Path | None = None
    """A folder for a page of the curve, accuracy by pair, the confusions and t-SNE."""
    seed: int | None = None
    """Seeds a split that has to be made. By default the model's own saved split is used."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl evaluate")
    seed, saved_split = options.seed, None
    if options.model != ZERO_SHOT and seed is None:
        folder = find_checkpoint(options.model)
        seed, saved_split = read_record(folder).settings.seed, Run(folder).saved_split()
    dataset = options.load(seed=seed or 0, saved_split=saved_split, splits=[options.split])
    if options.report:
        options.report.mkdir(parents=True, exist_ok=True)  # A bad path fails before the work.

    from czsl_core.evaluation.evaluator import Evaluator

    model = load_model(options.model, backbone=options.backbone)
    evaluator = Evaluator(model, dataset, options.split)
    evaluation = evaluator.run(options.world, options.filter, options.low, options.high)
    if os.environ.get("RANK", "0") != "0":
        return 0
    if options.report:
        from czsl_core.evaluation.report import write_report

        title = f"{model.name} on {dataset.name}: {options.split}, {options.world} world"
        write_report(evaluation, options.report, title=title)
        log.info("The report is %s.", options.report / "index.html")
    figures, error = evaluation.metrics.figures(), evaluation.calibration_error
    pairs, images = evaluation.candidate_count, len(evaluation.samples)
    if options.json:
        print(json.dumps(figures | {"pairs": pairs, "images": images, "ece": error}))
        return 0
    print(figures_table(f"{options.split}, {options.world} world", {model.name: figures}))
    print(f"{images:,} photos among {pairs:,} pairs. Calibration error {error:.3f}.")
    if figures["auc"] is None:
        print("n/a: these figures need photos of both seen and unseen pairs.")
    return 0
