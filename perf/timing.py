"""The unit of the speed benchmark, and ways to time work against it."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil
import torch
from transformers import SiglipModel

from czsl_core.backbones import load_backbone
from czsl_core.data.images import load_photo
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.runtime.device import pick_dtype


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    target: str = ""

    def __str__(self) -> str:
        return f"| {self.work} | {self.measured} | {self.target} |"


class Pass:
    """transformers' own SigLIP image tower in float32, on pixels that are already prepared."""

    def __init__(self, photos: Sequence[Path]) -> None:
        backbone = load_backbone(DEFAULT_BACKBONE)
        self.pixels = torch.stack([backbone.preprocess(load_photo(path)) for path in photos[:8]])
        self.tower = SiglipModel.from_pretrained(DEFAULT_BACKBONE, dtype=torch.float32).vision_model

    @torch.no_grad()
    def seconds(self, batch: int = 1) -> float:
        """For one photo, when it is one of a batch."""
        return timed(lambda: self.tower(self.pixels[:batch])) / batch

    def in_bulk(self) -> float:
        return median(self.seconds(len(self.pixels)) for _ in range(3))

    def ratio(self, work: Callable[[int], object], repeats: int = 15) -> float:
        """The median cost of `work(turn)`. Turns alternate with passes, so drift cancels out."""
        return median(timed(work, turn) / self.seconds() for turn in range(repeats))


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def run_czsl(*arguments: object, cache: Path) -> tuple[float, float]:
    """The seconds and the peak resident gigabytes of one command, start-up included."""
    command = [sys.executable, "-m", "czsl_core", *map(str, arguments)]
    environment = os.environ | {"CZSL_CACHE": str(cache)}
    started = time.perf_counter()
    process, peak = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak / 1e9


def hardware() -> str:
    cpu = torch.device("cpu")
    return (
        f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} threads, training in {pick_dtype('auto', cpu)}, "
        f"torch {torch.__version__}"
    )
