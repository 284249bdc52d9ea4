"""`czsl review`."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import tyro

from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.fast_flag import Fast
from czsl_core.data.wording import counted, percent
from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT

if TYPE_CHECKING:
    from czsl_core.collection.review import Duplicates, Verdict

log = logging.getLogger(__name__)

_SHOWN = 20


@dataclass(kw_only=True)
class Options(DataOptions):
    """List the labels that are most likely wrong, and the near-duplicates. No file is changed."""

    skip_bad_photos: tyro.conf.Suppress[bool] = True
    top_k: int | None = None
    """How many labels to list. The default is 20, or every suspect label with --json."""
    all: bool = False
    """Rank every label, and not only the suspect ones."""
    duplicates: bool = False
    """List every group of near-duplicate photos instead of labels."""
    model: str = ZERO_SHOT
    """The model whose predictions help to judge the labels. Do not use one that was trained on
    these labels, because it would agree with their mistakes.
    """
    backbone: str | None = None
    """The backbone for zero-shot, or the path of a trained model's backbone on this machine."""
    fast: Fast = None
    json: bool = False
    """Print one JSON line for each label or, with --duplicates, for each group."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl review")
    if options.top_k is not None and options.top_k < 1:
        raise UserError(f"top-k is {options.top_k}: ask for at least 1.")

    from czsl_core.collection.review import review_dataset

    found = review_dataset(
        options.sources,
        columns=options.columns,
        model=options.model,
        backbone=options.backbone,
        fast=options.fast,
    )
    verdicts = found.verdicts if options.all else found.suspects
    summary = (
        f"Possibly wrong: {len(found.suspects):,} of {counted(len(found.verdicts), 'label')}. "
        f"Near-duplicates: {counted(len(found.duplicates), 'group')}."
    )
    if options.json:
        for item in found.duplicates if options.duplicates else verdicts[: options.top_k]:
            print(json.dumps(item.to_dict()))
        if found.duplicates:
            summary += " --duplicates lists them."
        log.info(summary)
        return 0
    if options.duplicates:
        parts = [*map(_describe_group, found.duplicates)]
    else:
        usual_count = len(verdicts) if options.all else _SHOWN
        parts = list(_label_table(verdicts, options.top_k or usual_count))
        parts += map(_describe_group, found.duplicates[:_SHOWN])
        if len(found.duplicates) > _SHOWN:
            parts.append("--duplicates lists every group.")
    print("\n\n".join([summary, *parts]))
    return 0


def _label_table(verdicts: "Sequence[Verdict]", shown: int) -> Iterator[str]:
    if not verdicts:
        return
    rows = [("score", "label", "suggested", "suspect part", "image")] + [
        (f"{percent(v.score)}%", " ".join(v.label), " ".join(v.suggested), v.doubt, str(v.photo))
        for v in verdicts[:shown]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if len(verdicts) > shown:
        yield f"--top-k {len(verdicts)} lists them all."


def _describe_group(group: "Duplicates") -> str:
    title = "Near-duplicates"
    if group.straddles_splits:
        title += f" in different splits ({', '.join(group.splits)})"
    labels = ", ".join(map(" ".join, group.labels))
    return "\n  ".join([f"{title}, labelled {labels}:", *map(str, group.photos)])
