"""Tables and summaries for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import simple_separated_format, tabulate

from czsl_core.data.wording import counted, percent
from czsl_core.evaluation.comparison import Change
from czsl_core.evaluation.result import Result
from czsl_core.metrics import HEADINGS
from czsl_core.models.answers import PairResult, worst_pairs
from czsl_core.models.record import Figures

if TYPE_CHECKING:
    from czsl_core.models.model import Model

_LISTED_CHANGES = 10


def aligned(rows: Sequence[Sequence[str]], gap: str = "  ") -> str:
    """The first column to the left, and the others to the right."""
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return tabulate(
        rows, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=alignment
    )


def figures_table(title: str, rows: Mapping[str, Figures]) -> str:
    body = [[name, *(percent(figures[key]) for key in HEADINGS)] for name, figures in rows.items()]
    return aligned([[f"{title} (%)", *HEADINGS.values()], *body])


def describe_result(result: Result) -> str:
    """The summary sentences, then the least accurate pairs, then the standard CZSL metrics."""
    lines = [*result.summary(), *([] if result.fields else _listed(result.worst_pairs()))]
    for each in result.comparisons:
        lines += _changes(f"Fixed (this model is right, and {each.rival} is wrong):", each.fixed)
        lines += _changes(f"Broken (this model is wrong, and {each.rival} is right):", each.broken)
    among = counted(result.images, "photo")
    if not result.fields:
        among += f" among {counted(result.pairs, 'pair')}"
    lines += [
        "",
        "\n\n".join(result.tables()),
        f"{among}. Expected calibration error: {result.ece:.3f}.",
    ]
    if result.auc is None and not result.fields:
        lines.append("n/a: these figures need photos of both seen and unseen pairs.")
    return "\n".join(lines)


def describe_training(model: "Model", out: Path) -> str:
    """What was saved, and then the same order as `describe_result`."""
    record = model.record
    if record.started_from:
        return "\n".join(
            [f"Saved {record.started_from} with the new photos in {out}.", *record.summary()]
        )
    answers, saved = [*model.photos.held_out.values()], record.method
    if not model.method.has_closed_form:
        saved = f"epoch {record.epoch} of {saved}"
    lines = [f"Saved {saved} in {out}.", *record.summary()]
    if record.fields:
        return "\n".join(lines)
    lines += _listed(worst_pairs(answers, model.method.vocabulary.seen))
    if record.validation:
        lines += ["", figures_table("standard CZSL metrics", record.validation)]
    return "\n".join(lines)


def _changes(title: str, changes: Sequence[Change]) -> list[str]:
    lines = [f"  {change.path}: {change}" for change in changes[:_LISTED_CHANGES]]
    if len(changes) > _LISTED_CHANGES:
        lines.append(f"  and {len(changes) - _LISTED_CHANGES:,} more, which --json lists")
    return ["", title, *lines] if changes else []


def _listed(worst: Sequence[PairResult]) -> list[str]:
    return (
        ["", "The pairs with the lowest accuracy:", *(f"  {pair}" for pair in worst)]
        if worst
        else []
    )
