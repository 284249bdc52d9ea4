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
    """Train and compare methods over several seeds.

    Run the same command again to resume it. Several processes with the same --out share the work.
    """

    out: Path
    """The folder for results.md, results.json and every run's checkpoint."""
    methods: tuple[str, ...] = (ZERO_SHOT, PROBE, "baseline", "cams", "cds")
    """The methods to compare: any of zero-shot, few-shot, linear-probe, field-queries, csp,
    baseline, cams and cds, or a method that another package installs.
    """
    seeds: tuple[int, ...] = (0, 1, 2)
    """The random seeds. Each method is trained once with each seed."""
    worlds: tuple[World, ...] = ("closed", "open")
    """The candidate pairs. The closed world has the seen pairs and the pairs of the scored split.
    The open world has every combination of an attribute and an object.
    """
    filters: tuple[FilterKind, ...] | None = None
    """The filters that remove implausible pairs from the open world. Only CDS has the specificity
    filter. By default no filter is used, and a paper's preset also reports the papers' filters.
    """
    split: Literal["val", "test"] = "test"
    """The split to score. Use val while you are tuning settings."""
    ablation: tuple[Ablation, ...] = ()
    """Also run the ablation tables of these papers."""
    adapt: bool = False
    """Add a table of the same models after adapting them to the scored photos, without the labels.
    Those results are transductive.
    """
    photos_per_pair: tuple[int, ...] = ()
    """Add a learning curve, by training on at most this many photos of each pair (for example, 2 4
    8) as well as on all the photos.
    """
    preset: str = "quick"
    """The named set of training settings: quick, large, demo or general, or the papers' settings
    for mit-states, ut-zappos or c-gqa.
    """
    backbone: str | None = None
    """The backbone to use instead of the preset's."""
    set: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Override settings of czsl train, for every method (epochs=10) or for one method
    (cams.lora-rank=8).
    """
    pool: tuple[Path, ...] = ()
    """The --out folders of finished benchmarks on other datasets. The differences between methods
    are then also averaged over all the datasets.
    """
    split_seed: int = 0
    """The random seed for splitting data that has no split. All the runs use the same split."""
    fast: Fast = None
    json: bool = False
    """Print JSON instead of Markdown."""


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
