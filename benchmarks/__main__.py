"""Speed and memory, as Markdown tables: `python -m benchmarks --data DATASET`."""

import os
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import agreement, peers, prediction, startup, training
from benchmarks.timing import Pass, Row, hardware
from czsl_core.data.loading import load_dataset
from czsl_core.models.lookup import DEFAULT_MODEL

Part = Literal["peers", "start", "passes", "agreement", "folder", "quick", "demo", "large"]


def main(
    data: Path,
    only: tuple[Part, ...] = ("peers", "start", "passes", "agreement"),
    beside: Path | None = None,
    model: str = DEFAULT_MODEL,
    photos: int = 300,
) -> None:
    """Print Markdown tables. Run nothing else meanwhile.

    Args:
        data: labelled photos of the shipped models' own objects.
        only: the parts to run. Those that are left out by default take minutes each.
        beside: another checkout, such as a release, whose start-up is measured too.
        model: the model whose agreement with its fast form is measured.
        photos: how many test photos that is measured on.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["CZSL_CACHE"] = str(scratch / "cache")
        os.environ["CZSL_DEVICE"] = "cpu"
        dataset = load_dataset(data.resolve())
        samples = random.Random(0).sample(dataset.split("test"), len(dataset.split("test")))
        paths = [sample.path for sample in samples]
        tables = {
            "peers": lambda: peers.table(paths, scratch),
            "start": lambda: startup.table(paths[0], scratch, beside),
            "passes": lambda: _table(prediction.warm(Pass(paths), paths)),
            "agreement": lambda: agreement.table(model, dataset, samples[:photos]),
            "folder": lambda: _table(prediction.folder(Pass(paths), paths, scratch)),
            "quick": lambda: _table(training.quick(Pass(paths), dataset, scratch)),
            "demo": lambda: _table(training.steps(dataset, "demo", "≥ 4 times")),
            "large": lambda: _table(training.steps(dataset, "large", "≥ 8 times")),
        }
        print(hardware())
        for part in only:
            _show(tables[part]())


def _table(rows: Iterable[Row]) -> Iterator[str]:
    yield "| work | measured (in passes, if no unit) | target |\n|---|--:|--:|"
    yield from map(str, rows)


def _show(lines: Iterable[str]) -> None:
    print()
    for line in lines:
        print(line, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
