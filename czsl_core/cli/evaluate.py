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
    """Measure a model's top-1 accuracy and the standard CZSL metrics on held-out photos."""

    split: Split | Literal["all"] = "test"
    """The split to score."""
    world: Literal["closed", "open"] = "closed"
    """The candidate pairs for the standard CZSL metrics. The closed world has the seen pairs and
    the pairs of this split. The open world has every combination of an attribute and an object.
    """
    filter: FilterKind | Literal["auto"] = "auto"
    """The filter that removes implausible pairs from the candidates. With auto, top-1 accuracy uses
    the model's own filter, and the standard CZSL metrics use none.
    """
    compare_with: tuple[str, ...] = ()
    """Other models to score on the same photos. The output says whether each difference is
    statistically significant.
    """
    adapt: bool = False
    """First adapt the model to the scored photos, without their labels. The results are then
    transductive.
    """
    report: Path | None = None
    """Write an HTML report to this folder. It shows the seen-unseen accuracy curve, the accuracy of
    each pair, the commonest mistakes and t-SNE plots.
    """
    seed: int | None = None
    """The random seed for splitting data that has no split. By default, the split that was saved
    with the model is used.
    """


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
