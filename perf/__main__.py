"""Speed, as ratios within one run: `python -m perf --data DATASET`, or `--gpu`."""

import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import torch
import tyro

from czsl_core.data.loading import load_dataset
from perf import gpu as gpu_mode
from perf import prediction, training
from perf.timing import Pass, Row, hardware

Part = Literal["start", "photo", "slider", "app", "folder", "quick", "demo"]


def main(data: Path | None = None, only: tuple[Part, ...] = (), gpu: bool = False) -> None:
    """Print a Markdown table. Run nothing else meanwhile.

    Args:
        data: labelled photos of the shipped models' own objects.
        only: run just these parts.
        gpu: time the CAMS paper's recipe on a CUDA device instead, which needs no data.
    """
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CZSL_CACHE"] = str(Path(folder) / "cache")
        if gpu and torch.cuda.is_available():
            print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
            rows = gpu_mode.paper_recipe(Path(folder))
        elif data and not gpu:
            os.environ["CZSL_DEVICE"] = "cpu"
            print(hardware())
            rows = _cpu_rows(data, only or get_args(Part), Path(folder))
        else:
            sys.exit("Give --data, or --gpu on a machine with a CUDA device.")
        print("\n| work | measured (in passes, if no unit) | target |\n|---|---|---|")
        for row in rows:
            print(row, flush=True)


def _cpu_rows(data: Path, parts: tuple[Part, ...], scratch: Path) -> Iterator[Row]:
    dataset = load_dataset(data)
    photos = [sample.path for sample in dataset.split("test")]
    random.Random(0).shuffle(photos)
    unit = Pass(photos)
    bulk = unit.in_bulk()
    yield Row("a pass, alone and in a batch of 8", f"{unit.seconds():.3f} and {bulk:.3f} s")
    measures = {
        "start": lambda: _start(data),
        "photo": lambda: prediction.single_photos(unit, photos),
        "slider": lambda: prediction.slider(unit, photos),
        "app": prediction.app,
        "folder": lambda: prediction.folder(unit, photos, scratch),
        "quick": lambda: training.quick(unit, dataset, scratch),
        "demo": lambda: training.demo_epoch(dataset),
    }
    for part in parts:
        yield from measures[part]()


def _start(data: Path) -> Iterator[Row]:
    for arguments in (["--help"], ["inspect", "--data", str(data)]):
        command = [sys.executable, "-X", "importtime", "-m", "czsl_core", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = any(line.endswith(" torch") for line in log.splitlines())
        yield Row(f"`czsl {arguments[0]}` imports torch", "yes" if imported else "no", "no")


if __name__ == "__main__":
    tyro.cli(main)
