"""From single runs to means, spreads and intervals: the content of results.json."""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

from czsl_core.backbones import public_name
from czsl_core.data.dataset import Dataset
from czsl_core.experiments.bootstrap import paired_interval
from czsl_core.experiments.plan import Plan, Recipe, Row, Table
from czsl_core.experiments.published import published
from czsl_core.experiments.results import Measurement, Results

Json = dict[str, Any]


def summarise(
    plan: Plan, dataset: Dataset, results: Results, failures: Mapping[Recipe, str]
) -> Json:
    """A row with a failed run is left out, since the mean of the other runs would be biased."""

    def describe(table: Table) -> Json:
        found = {row: [results.get(recipe, row) for recipe in row.recipes] for row in table.rows}
        done = {row: [*filter(None, runs)] for row, runs in found.items() if all(runs)}
        return {
            "key": table.key,
            "title": table.title,
            "rows": [
                _row(row, runs, results) | {"published": published(plan, dataset, row)}
                for row, runs in done.items()
            ],
            "differences": [
                _difference(first, second, done[first], done[second])
                for first, second in table.comparisons
                if first in done and second in done and done[first][0].resampled_aucs
            ],
        }

    return {
        "dataset": dataset.name,
        "data_digest": results.data_digest,
        "split": plan.split,
        "photos": len(dataset.photos(plan.split)),
        "backbone": public_name(plan.backbone),
        "image_size": plan.image_size,
        "preset": plan.preset,
        "overrides": {
            name if method == "*" else f"{method}.{name}": value
            for method, values in plan.overrides.items()
            for name, value in values.items()
            if name != "backbone"
        },
        "seeds": plan.seeds,
        "tables": [describe(table) for table in plan.tables()],
        "failures": {results.folder(recipe).name: cause for recipe, cause in failures.items()},
    }


def _row(row: Row, runs: list[Measurement], results: Results) -> Json:
    recipe = row.recipes[0]
    columns = {name: [run.figures[name] for run in runs] for name in runs[0].figures}
    known = {name: [v for v in values if v is not None] for name, values in columns.items()}
    settings = asdict(recipe.settings) | runs[0].tuned if recipe.settings else {}
    return {
        "name": row.name,
        "method": recipe.method,
        "world": row.world,
        "filter": row.filter,
        "adapted_to": row.adapted_to,
        "photos_per_pair": recipe.photos_per_pair,
        "mean": {name: fmean(values) if values else None for name, values in known.items()},
        "std": {name: stdev(values) if len(values) > 1 else None for name, values in known.items()},
        "runs": [
            {"seed": each.seed, "folder": f"runs/{results.folder(each).name}"}
            | {"device": run.device, "tuned": run.tuned, **run.figures}
            for each, run in zip(row.recipes, runs, strict=True)
        ],
        "settings": {name: v for name, v in settings.items() if name not in ("seed", "backbone")},
    }


def _difference(first: Row, second: Row, *runs: list[Measurement]) -> Json:
    means = [fmean(run.figures["auc"] or 0 for run in side) for side in runs]
    low, high = paired_interval(*([run.resampled_aucs for run in side] for side in runs))
    return {
        "world": first.world,
        "first": {"name": first.name, "filter": first.filter},
        "second": {"name": second.name, "filter": second.filter},
        "auc": means[0] - means[1],
        "low": low,
        "high": high,
    }
