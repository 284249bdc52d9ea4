"""Tables for a terminal."""

from collections.abc import Mapping, Sequence

from czsl_core.metrics import HEADINGS
from czsl_core.models.record import Figures


def aligned(rows: Sequence[Sequence[str]], gap: str = "  ") -> str:
    """The first column to the left, and the others to the right."""
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        gap.join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]).rstrip() for row in rows
    )


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def figures_table(title: str, rows: Mapping[str, Figures]) -> str:
    body = [[name, *(percent(figures[key]) for key in HEADINGS)] for name, figures in rows.items()]
    return aligned([[f"{title} (%)", *HEADINGS.values()], *body])
