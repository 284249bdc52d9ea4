"""A catalogue's figures as tables, which the terminal, the report and the page all show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from czsl_core.data.wording import percent, some_of
from czsl_core.evaluation.comparison import Comparison
from czsl_core.models.field_figures import FieldTally

FIELDS_MEANING = (
    "Each field is measured on the photos that label it. Accuracy counts the top-1 value, whether "
    "or not it is confident. Coverage is the share of cells that are filled, and precision is the "
    "share of those in which every value is right."
)
_LISTED_VALUES, _LISTED_CONFUSIONS = 20, 2


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]

    def render(self, style: str) -> str:
        """`style` is a format of tabulate's. The title takes the first heading's place."""
        headings = [self.title, *self.headings[1:]]
        alignment = [
            "left" if at == 0 or "taken" in h else "right" for at, h in enumerate(headings)
        ]
        return tabulate(self.rows, headings, style, disable_numparse=True, colalign=alignment)


def field_tables(
    fields: Mapping[str, FieldTally], comparisons: Sequence[Comparison]
) -> Iterator[Table]:
    """All the fields, then the difference from each other model, then each field's values."""
    rows = [
        [name, f"{own.photos:,}", *map(percent, (own.accuracy, own.coverage, own.precision))]
        for name, own in fields.items()
    ]
    yield Table("Each field (%)", ["field", "photos", "accuracy", "coverage", "precision"], rows)
    yield from (_differences(each) for each in comparisons if each.fields)
    yield from (_values(name, tally) for name, tally in fields.items())


def _differences(comparison: Comparison) -> Table:
    rows = [
        [
            name,
            percent(own.accuracy),
            percent(own.rival_accuracy),
            f"{100 * own.difference:+.1f}",
            " to ".join(f"{100 * bound:+.1f}" for bound in own.interval),
        ]
        for name, own in comparison.fields.items()
    ]
    headings = ["field", comparison.model, comparison.rival, "difference", "95% interval"]
    return Table(f"Accuracy against {comparison.rival} (%)", headings, rows)


def _values(name: str, tally: FieldTally) -> Table:
    rows = []
    for value, own in [*tally.values.items()][:_LISTED_VALUES]:
        wrong = [f"{other} ({count:,})" for other, count in own.taken_for.items()]
        taken_for = some_of(wrong[:_LISTED_CONFUSIONS])
        rows.append([value, f"{own.photos:,}", percent(own.recall), taken_for])
    title = f"Values of {name}"
    if len(tally.values) > _LISTED_VALUES:
        title = f"The {_LISTED_VALUES} commonest values of {name}"
    return Table(title, ["value", "photos", "recall (%)", "most often confused with"], rows)
