"""Writing a benchmark's summary: results.json, results.md and the photos-per-pair chart."""

import json
from pathlib import Path

from filelock import FileLock

from czsl_core.experiments.markdown import to_markdown
from czsl_core.experiments.plan import CURVE
from czsl_core.experiments.summary import Json
from czsl_core.runtime.files import write_atomically


def write_summary(summary: Json, out: Path) -> None:
    with FileLock(out / "runs" / "lock"):  # Processes that share the work all finish at once.
        write_atomically(out / "results.json", json.dumps(summary, indent=1) + "\n")
        write_atomically(out / "results.md", to_markdown(summary).encode(errors="replace"))
        for table in summary["tables"]:
            if table["key"] == CURVE:
                _draw_curve(table["rows"], out / f"{CURVE}.png")


def _draw_curve(rows: list[Json], path: Path) -> None:
    from czsl_core.evaluation import plots

    panels: dict[str, dict[str, dict[str, tuple[float, float]]]] = {}
    for row in rows:
        if row["mean"]["auc"] is not None:
            title = f"{row['world']} world, filter: {row['filter']}".removesuffix(", filter: none")
            points = panels.setdefault(title, {}).setdefault(row["method"], {})
            points[str(row["photos_per_pair"] or "all")] = (
                row["mean"]["auc"],
                row["std"]["auc"] or 0,
            )
    if panels:
        plots.to_image(plots.photos_per_pair_curves(panels)).save(path)
