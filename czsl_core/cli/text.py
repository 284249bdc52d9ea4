"""Tables and summaries for a terminal."""

from collections.abc import Mapping, Sequence

from tabulate import simple_separated_format, tabulate

from czsl_core.data.wording import counted
from czsl_core.evaluation.result import Result, percent
from czsl_core.metrics import HEADINGS
from czsl_core.models.record import Figures

__all__ = ["aligned", "describe_result", "figures_table", "percent"]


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
    """The plain figures, then the worst pairs, then the field's metrics."""
    lines = result.summary()
    if worst := result.worst_pairs():
        lines += ["", "The worst pairs:", *(f"  {pair}" for pair in worst)]
    among = f"{counted(result.images, 'photo')} among {counted(result.pairs, 'pair')}"
    lines += ["", result.table(), f"{among}. Calibration error {result.ece:.3f}."]
    if result.auc is None:
        lines.append("n/a: these figures need photos of both seen and unseen pairs.")
    return "\n".join(lines)
