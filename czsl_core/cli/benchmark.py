"""`czsl benchmark`."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import tyro

from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.fast_flag import Fast
from czsl_core.data.wording import printable_lines
from czsl_core.errors import UserError
from czsl_core.experiments.markdown import to_markdown
from czsl_core.experiments.overrides import parse_overrides
from czsl_core.experiments.plan import Ablation, Plan, World
from czsl_core.experiments.runner import run_benchmark
from czsl_core.methods import PROBE, ZERO_SHOT
from czsl_core.models.record import FilterKind

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(kw_only=True)
class Options(DataOptions):
    """Compare methods over several seeds. Run it again to go on, or at once to share the work."""

    out: Path
    """The folder for results.md, results.json and every run's checkpoint."""
    methods: tuple[str, ...] = (ZERO_SHOT, PROBE, "baseline", "cams", "cds")
    """Any of zero-shot, few-shot, linear-probe, csp, baseline, cams, cds, and installed methods."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """Each method is trained once with each of these."""
    worlds: tuple[World, ...] = ("closed", "open")
    """The candidates: the training pairs and the split's, or every attribute with every object."""
    filters: tuple[FilterKind, ...] | None = None
    """For the open world; specificity is CDS's alone. By default none, and a paper's own too."""
    split: Literal["val", "test"] = "test"
    """The photos to score. Tune on val."""
    ablation: tuple[Ablation, ...] = ()
    """Add that paper's ablation tables."""
    adapt: bool = False
    """Add a table of the same runs, adapted to the scored photos. That is transductive."""
    photos_per_pair: tuple[int, ...] = ()
    """Add a curve: train on at most so many photos a pair, such as 2 4 8, and on all."""
    preset: str = "quick"
    """quick, large, demo, or a paper's: mit-states, ut-zappos or c-gqa."""
    backbone: str | None = None
    """In place of the preset's."""
    set: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Override settings of czsl train, for all methods or one: epochs=10 cams.lora-rank=8."""
    pool: tuple[Path, ...] = ()
    """The --out folders of finished benchmarks on other datasets. Adds the mean differences."""
    split_seed: int = 0
    """Seeds a split that has to be made. All the runs share that one split."""
    fast: Fast = None
    json: bool = False
    """Print JSON, not Markdown."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl benchmark")
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise UserError(
            "A benchmark shares out whole runs: start it once for each GPU, with the same --out."
        )
    plan = _plan(options)
    summary = run_benchmark(plan, options.load(seed=options.split_seed), options.out, options.pool)
    print(json.dumps(summary) if options.json else printable_lines(to_markdown(summary)))
    log.info("The tables are in %s, and in results.json beside it.", options.out / "results.md")
    return int(bool(summary["failures"]))


def _plan(options: Options) -> Plan:
    overrides = parse_overrides(each for group in options.set for each in group)
    if options.backbone:
        overrides.setdefault("*", {})["backbone"] = options.backbone
    return Plan(
        methods=_distinct(tuple(name for given in options.methods for name in given.split(","))),
        seeds=_distinct(options.seeds),
        worlds=_distinct(options.worlds),
        filters=None if options.filters is None else _distinct(options.filters),
        split=options.split,
        preset=options.preset,
        overrides=overrides,
        ablations=options.ablation,
        photos_per_pair=_distinct(options.photos_per_pair),
        adapt=options.adapt,
        fast=options.fast,
    )


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))
