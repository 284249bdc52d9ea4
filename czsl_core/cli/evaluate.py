"""`czsl evaluate`."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

import czsl_core
from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.model_options import ModelOptions
from czsl_core.cli.text import describe_result
from czsl_core.data.dataset import Split
from czsl_core.data.loading import read_listing
from czsl_core.data.wording import printable_lines
from czsl_core.evaluation.report_folder import check_report_folder
from czsl_core.models.record import FilterKind

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(ModelOptions, DataOptions):
    """Measure a model on photos that it did not train on."""

    split: Split | Literal["all"] = "test"
    """The photos to score."""
    world: Literal["closed", "open"] = "closed"
    """The candidates: the training pairs and this split's, or every attribute with every object."""
    filter: FilterKind | Literal["auto"] = "auto"
    """Drop unlikely pairs. auto is the model's own for first answers, and none for the metrics."""
    compare_with: tuple[str, ...] = ()
    """Other models to score on the same photos, with a verdict on which is better."""
    adapt: bool = False
    """First adapt the model to the scored photos, without their labels. That is transductive."""
    report: Path | None = None
    """A folder for a page of the curve, accuracy by pair, the confusions and t-SNE."""
    seed: int | None = None
    """Seeds a split that has to be made. By default the model's own saved split is used."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl evaluate")
    # Bad data and a bad path fail before the model takes seconds to load.
    for source in options.sources:
        read_listing(source, columns=options.columns)
    if options.report:
        check_report_folder(options.report)
    result = czsl_core.evaluate(
        czsl_core.load(options.model, backbone=options.backbone, fast=options.fast),
        options.sources,
        split=options.split,
        world=options.world,
        filter=options.filter,
        low=options.low,
        high=options.high,
        min_score=options.min_score,
        compare_with=options.compare_with,
        adapt=options.adapt,
        seed=options.seed,
        columns=options.columns,
        skip_bad_photos=options.skip_bad_photos,
    )
    if os.environ.get("RANK", "0") != "0":
        return 0
    for note in result.notes:
        log.warning(note)
    if options.report:
        from czsl_core.evaluation.report import write_report

        write_report(result, options.report)
        log.info("The report is %s.", options.report / "index.html")
    print(
        json.dumps(result.to_dict()) if options.json else printable_lines(describe_result(result))
    )
    return 0
