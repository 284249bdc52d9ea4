"""Peak memory and CPU time on very many photos, and on very large ones.

`python -m benchmarks.large_datasets` makes the photos, and runs each command under a cap on memory.
The backbone is the tiny one, so the figures are of everything but the tower.
"""

import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from PIL import Image

# The loaders use up to eight threads. Claiming eight cores shows their worst case on any machine.
_CZSL = "import os; os.cpu_count = lambda: 8; from czsl_core.cli import main; exit(main())"
_TINY = ("--backbone", "tiny-siglip", "--method", "cams", "--epochs", "1")
_LARGE_SIDE = 15_800


def main(
    only: Literal["many", "large"] | None = None, photos: int = 20_000, cap_gb: int = 6
) -> None:
    """Print a Markdown table."""
    print("| photos | command | peak memory | CPU time |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["CZSL_CACHE"] = str(folder / "cache")
        if only != "large":
            data, model = _many_photos(folder / "many", photos), folder / "model"
            _measure(f"{photos:,}", cap_gb, "inspect", "--data", data)
            _measure(f"{photos:,}", cap_gb, "train", "--data", data, "--out", model, *_TINY)
            _measure(f"{photos:,}", cap_gb, "predict", data, "--model", model, "--json")
        if only != "many":
            data, model = _many_photos(folder / "few", 200), folder / "small-model"
            _measure("200", cap_gb, "train", "--data", data, "--out", model, *_TINY)
            for suffix in ("png", "jpg"):
                # In another process, since a child's peak memory starts from its parent's.
                with ProcessPoolExecutor(1) as pool:
                    data = pool.submit(_large_photos, folder / suffix).result()
                name = f"8 of 250 megapixels, {suffix}"
                _measure(name, cap_gb, "inspect", "--data", data, "--skip-bad-photos")
                _measure(name, cap_gb, "predict", data, "--model", model, "--json")


def _many_photos(folder: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"a{number % 10} o{number // 10 % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(6, 6, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((64, 64)).save(path)
    return folder


def _large_photos(folder: Path) -> Path:
    """PNGs or progressive JPEGs: neither can be decoded without being held whole."""
    first = folder / "red cap" / f"0.{folder.name}"
    first.parent.mkdir(parents=True)
    Image.new("RGB", (_LARGE_SIDE, _LARGE_SIDE), "red").save(first, progressive=True)
    for number in range(1, 8):
        first.with_stem(str(number)).write_bytes(first.read_bytes() + bytes(number))
    return folder


def _measure(photos: str, cap_gb: int, *command: str | Path) -> None:
    cap = cap_gb * 10**9
    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [sys.executable, "-c", _CZSL, *command],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )
        _, status, usage = os.wait4(child.pid, 0)
        errors.seek(0)
        said = errors.read()
    outcome = f"{usage.ru_maxrss * 1024 / 10**9:.2f} GB"
    if status or "not enough memory" in said:
        outcome += f", failed: {said.strip().splitlines()[-1:]}"
    seconds = usage.ru_utime + usage.ru_stime
    print(f"| {photos} | `{command[0]}` | {outcome} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
