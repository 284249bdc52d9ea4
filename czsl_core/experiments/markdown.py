"""A benchmark's summary as Markdown, padded so that it reads in a terminal too."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from tabulate import tabulate

from czsl_core.experiments.plan import ADAPTED
from czsl_core.experiments.summary import Json
from czsl_core.metrics import HEADINGS
from czsl_core.models.adaptation import TRANSDUCTIVE
from czsl_core.models.card import markdown_text

_COLUMNS = (
    {"trained_accuracy": "top-1 seen", "new_accuracy": "top-1 unseen"} | HEADINGS | {"ece": "ECE"}
)
_ADAPTED_COLUMNS = {
    "accuracy": "top-1",
    "sure": "coverage",
    "sure_accuracy": "precision",
} | _COLUMNS
_METHOD = (
    "Figures are percentages: the mean and the standard deviation over seeds. zero-shot and the "
    "linear probe do not depend on a seed. The first two columns are the top-1 accuracy among "
    "the row's candidates, on seen and on unseen pairs; zero-shot is not calibrated. The next six "
    "are the standard CZSL metrics. ECE is the expected calibration error of the top-1 pair. An "
    "interval is a 95% paired bootstrap over photos and seeds."
)
_PUBLISHED = (
    "Rows marked *published* are copied from the papers, which use CLIP ViT-L/14 unless the row "
    "names another backbone. They were not measured here. "
    "The published similarity filters use other word embeddings and thresholds "
    "than ours, so they keep other pairs. CDS-CZSL's Table 4 does not say whether SPM, "
    "3branch and DDS were filtered."
)


def to_markdown(summary: Json) -> str:
    return "\n\n".join(_blocks(summary)) + "\n"


def _blocks(summary: Json) -> Iterator[str]:
    rows = [row for table in summary["tables"] for row in table["rows"]]
    devices = sorted({run["device"] for row in rows for run in row["runs"]})
    yield f"# Benchmark on {markdown_text(summary['dataset'])}"
    yield (
        f"Measured on {summary['photos']:,} {summary['split']} photos. {_setup(summary)} "
        f"Device: {', '.join(devices)}."
    )
    yield _METHOD
    if tuned := next((row["runs"][0]["tuned"] for row in rows if row["runs"][0]["tuned"]), None):
        chosen = ", ".join(f"`{name}={value:g}`" for name, value in tuned.items())
        yield f"The linear probe was tuned on validation, which chose {chosen}."
    if summary["split"] == "val":
        yield (
            "Epochs, tuning and thresholds were chosen on these photos, which inflates the results."
        )
    if any(row["published"] for row in rows):
        yield _PUBLISHED
    for table in summary["tables"]:
        columns = _ADAPTED_COLUMNS if table["key"] == ADAPTED else _COLUMNS
        for world in dict.fromkeys(row["world"] for row in table["rows"]):
            yield f"## {table['title']}, {world} world"
            if table["key"] == ADAPTED:
                yield TRANSDUCTIVE
            lines = (_lines(row, columns) for row in table["rows"] if row["world"] == world)
            yield _table(["", *columns.values(), "pairs"], [x for each in lines for x in each])
            if differences := [d for d in table["differences"] if d["world"] == world]:
                yield _difference_table(differences)
    if pooled := summary.get("pooled"):
        yield from _pooled_blocks(pooled, summary["tables"])
    if summary["failures"]:
        yield "## Failed runs, whose rows are left out"
        yield "\n".join(
            f"- {run}: {markdown_text(cause)}" for run, cause in summary["failures"].items()
        )


def _pooled_blocks(pooled: Json, tables: list[Json]) -> Iterator[str]:
    yield "## Pooled over datasets"
    yield "Each difference is the mean over these benchmarks, which count equally:"
    yield "\n".join(
        f"- {markdown_text(each['dataset'])}. {_setup(each)}" for each in pooled["benchmarks"]
    )
    if not pooled["differences"]:
        yield "They have no comparison in common."
    titles = {table["key"]: table["title"] for table in tables}
    for (key, world), differences in groupby(pooled["differences"], itemgetter("table", "world")):
        yield f"### {titles[key]}, {world} world"
        yield _difference_table(list(differences))


def _setup(summary: Json) -> str:
    changes = "".join(f", {name}={value}" for name, value in summary["overrides"].items())
    size = f" at {summary['image_size']} pixels" if summary.get("image_size") else ""
    return (
        f"Backbone: {markdown_text(summary['backbone'])}{size}. "
        f"Settings: the {summary['preset']} preset{markdown_text(changes)}. "
        f"Seeds: {', '.join(map(str, summary['seeds']))}."
    )


def _lines(row: Json, columns: dict[str, str]) -> Iterator[list[str]]:
    cells = [_percent(row["mean"][key], row["std"][key]) for key in columns]
    yield [_label(row), *cells, f"{row['mean']['pairs']:,.0f}"]
    if paper := row["published"]:
        cells = [_percent(paper[key]) if key in paper else "" for key in columns]
        yield [f"{_label(row)}, *published* ({paper['source']})", *cells, ""]


def _difference_table(differences: list[Json]) -> str:
    headings = ["difference", "AUC", "95% interval", "reading"]
    return _table(headings, [_difference(difference) for difference in differences])


def _difference(difference: Json) -> list[str]:
    auc, low, high = (100 * difference[key] for key in ("auc", "low", "high"))
    return [
        f"{_label(difference['first'])} − {_label(difference['second'])}",
        f"{auc:+z.1f}",
        f"{low:+z.1f} to {high:+z.1f}",
        "better" if low > 0 else "worse" if high < 0 else "within the noise",
    ]


def _label(row: Json) -> str:
    return row["name"] + ("" if row["filter"] == "none" else f" with the {row['filter']} filter")


def _percent(mean: float | None, spread: float | None = None) -> str:
    if mean is None:
        return "n/a"
    return f"{100 * mean:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")


def _table(headings: list[str], rows: list[list[str]]) -> str:
    alignment = ["left", *["right"] * (len(headings) - 1)]
    return tabulate(rows, headings, "pipe", colalign=alignment, disable_numparse=True)
