"""Running a benchmark. Any number of processes can share its folder."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.experiments.output import write_summary
from czsl_core.experiments.plan import Plan, Recipe, Row
from czsl_core.experiments.pooling import Benchmark, pool, read_benchmarks
from czsl_core.experiments.results import Results
from czsl_core.experiments.summary import Json, summarise

log = logging.getLogger(__name__)


def run_benchmark(
    plan: Plan, dataset: Dataset, out: Path, pooled_with: Sequence[Path] = ()
) -> Json:
    """Do the runs that `out` lacks, write the tables there, and return their content."""
    for split in ("train", plan.split):
        if not dataset.split(split):
            raise UserError(
                f"'{dataset.name}' has no {split} photos: add some to its {split} split."
            )
    results = Results(out, dataset, plan.split)
    others = read_benchmarks(pooled_with, results)
    summary = summarise(plan, dataset, results, _run_missing(plan, dataset, results))
    if others:
        summary["pooled"] = pool([Benchmark(out, summary), *others])
    write_summary(summary, out)
    return summary


def _run_missing(plan: Plan, dataset: Dataset, results: Results) -> dict[Recipe, str]:
    """Return once every run is done or has failed here, with the cause of each failure."""
    rows_of: dict[Recipe, list[Row]] = defaultdict(list)
    for row in (row for table in plan.tables() for row in table.rows):
        for recipe in row.recipes:
            rows_of[recipe].append(row)

    def is_done(recipe: Recipe) -> bool:
        return all(results.get(recipe, row) for row in rows_of[recipe])

    pending, failures = [recipe for recipe in rows_of if not is_done(recipe)], {}
    log.info("%d of %d runs are already done.", len(rows_of) - len(pending), len(rows_of))
    if pending:
        from czsl_core.experiments.encoding import encode_for_all
        from czsl_core.training.run import Run

        with FileLock(results.out / "encoding.lock"):
            trained = {each for each in pending if Run(results.folder(each)).finished}
            encode_for_all(pending, dataset, plan.split, trained)
    # First take whatever is free. Then wait for the others, and take over any that was killed.
    for timeout in (0, -1):
        busy = []
        for recipe in pending:
            folder = results.folder(recipe)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(folder / "lock", timeout=timeout):
                    if not is_done(recipe):
                        from czsl_core.experiments.measurement import measure

                        log.info("Running %s.", folder.name)
                        measure(recipe, rows_of[recipe], dataset, results)
            except Timeout:
                busy.append(recipe)
            except UserError as error:
                log.error("%s failed. %s", folder.name, error)
                failures[recipe] = str(error)
        if pending := busy:
            log.info("Waiting for the runs that other processes hold: %d.", len(busy))
    return failures
