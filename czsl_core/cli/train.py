"""`czsl train`, which is also `python train.py`."""

import argparse
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

import czsl_core
from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.fast_flag import Fast
from czsl_core.cli.setting_flags import as_flags, given_settings
from czsl_core.cli.text import describe_training
from czsl_core.data.wording import printable_lines
from czsl_core.methods import AUTO
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.record import Record
from czsl_core.training.run import Run


@dataclass(kw_only=True)
class Options(DataOptions):
    """Train a model. The defaults shown are those of the given --method and --preset."""

    out: Path
    """The folder for the checkpoint."""
    start_from: Annotated[str | None, tyro.conf.arg(name="from", metavar="MODEL")] = None
    """Add the photos, with their pairs and vocabulary, to a copy of this trained model. The model
    keeps its own settings.
    """
    resume: bool = False
    """Continue the interrupted run in --out, with the settings that it was started with."""
    overwrite: bool = False
    """Replace the run in --out."""
    fast: Fast = None
    json: bool = False
    """Print the result as JSON."""
    settings: tyro.conf.OmitArgPrefixes[Settings]


def _defaults(argv: list[str]) -> Settings:
    """The settings that the other flags override: the resumed run's, or the preset's."""
    parser = argparse.ArgumentParser("czsl train", add_help=False, allow_abbrev=False)
    for name in ("--method", "--preset", "--out"):
        parser.add_argument(name)
    parser.add_argument("--resume", action="store_true")
    given, _ = parser.parse_known_args(argv)
    if given.resume and given.out and (plan := Run(Path(given.out)).plan()):
        return plan.settings
    return make_settings(given.method or AUTO, given.preset or "quick")


def _figures(record: Record) -> dict[str, Any]:
    first = record.first_answers
    return {
        "method": record.method,
        "auto": record.auto,
        "epoch": record.epoch,
        "trained_accuracy": first.trained.accuracy if first and first.trained else None,
        "new_accuracy": first.new.accuracy if first and first.new else None,
        "held_out": record.held_out and asdict(record.held_out),
        "validation": record.validation,
        "fields": {name: tally.to_dict() for name, tally in record.fields.items()},
    }


def run(argv: list[str]) -> int:
    default = Options(data=tyro.MISSING, out=tyro.MISSING, settings=as_flags(_defaults(argv)))
    options = tyro.cli(Options, args=argv, default=default, prog="czsl train")
    model = czsl_core.train(
        options.sources,
        options.out,
        start_from=options.start_from,
        resume=options.resume,
        overwrite=options.overwrite,
        fast=options.fast,
        columns=options.columns,
        skip_bad_photos=options.skip_bad_photos,
        **given_settings(options.settings, argv),
    ).model
    if os.environ.get("RANK", "0") != "0":
        return 0
    record = model.record
    if options.json:
        print(json.dumps({"out": str(options.out)} | _figures(record)))
    else:
        print(printable_lines(describe_training(model, options.out)))
    return 0
