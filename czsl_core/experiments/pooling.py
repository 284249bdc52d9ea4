"""Differences between methods, averaged over the benchmarks of several datasets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from czsl_core.errors import UserError
from czsl_core.experiments.bootstrap import paired_draws, pooled_interval
from czsl_core.experiments.results import Results, read_result, result_name
from czsl_core.experiments.summary import Json


@dataclass(frozen=True)
class Benchmark:
    """A finished benchmark: its folder, and the content of its results.json."""

    out: Path
    summary: Json

    def differences(self) -> dict[str, Json]:
        """Each difference, under a key that is the same for the same one on another dataset."""
        return {
            json.dumps([table["key"], d["world"], d["first"], d["second"]]): d | {"table": table}
            for table in self.summary["tables"]
            for d in sorted(table["differences"], key=itemgetter("world"))
        }

    def resampled_aucs(self, difference: Json, side: str) -> list[list[float]]:
        """Each seed's resampled AUCs, for the difference's "first" or "second" row."""
        wanted = difference[side] | {"world": difference["world"]}
        row = next(row for row in difference["table"]["rows"] if wanted.items() <= row.items())
        name = result_name(
            self.summary["split"], row["world"], row["filter"], row.get("adapted_to")
        )
        results = [read_result(self.out / run["folder"] / name) for run in row["runs"]]
        if not all(results):
            raise UserError(f"'{self.out}' has lost some of its runs: run that benchmark again.")
        return [result.resampled_aucs for result in results if result]


def read_benchmarks(folders: Sequence[Path], own: Results) -> list[Benchmark]:
    """The benchmarks in these folders, if they can be pooled with the one that is being run."""
    benchmarks, datasets = [], {own.data_digest}
    for folder in folders:
        try:
            summary = json.loads((folder / "results.json").read_bytes())
            split, data = summary["split"], summary["data_digest"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"'{folder}' has no results.json that can be pooled: run its benchmark first."
            ) from error
        if split != own.split:
            raise UserError(f"'{folder}' scored the {split} split, and not the {own.split} split.")
        if data in datasets:
            raise UserError(f"'{folder}' repeats a dataset, whose photos would count twice.")
        datasets.add(data)
        benchmarks.append(Benchmark(folder, summary))
    return benchmarks


def pool(benchmarks: Sequence[Benchmark]) -> Json:
    """The mean of each difference that all the benchmarks have. Every dataset counts equally."""
    found = [benchmark.differences() for benchmark in benchmarks]
    pooled = []
    for key, first in found[0].items():
        if all(key in differences for differences in found):
            each = [differences[key] for differences in found]
            draws = [
                paired_draws(b.resampled_aucs(d, "first"), b.resampled_aucs(d, "second"))
                for b, d in zip(benchmarks, each, strict=True)
            ]
            low, high = pooled_interval(draws)
            auc = fmean(difference["auc"] for difference in each)
            pooled.append(
                first | {"table": first["table"]["key"], "auc": auc, "low": low, "high": high}
            )
    described = ("dataset", "backbone", "preset", "overrides", "seeds")
    return {
        "benchmarks": [{name: b.summary[name] for name in described} for b in benchmarks],
        "differences": pooled,
    }
