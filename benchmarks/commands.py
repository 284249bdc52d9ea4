"""The time and the memory of a whole process, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

THIS_CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    """Resident memory, with the pages of libraries and weights that are mapped from disk."""
    output: str


def start_python(*arguments: object, cache: Path, checkout: Path, **options) -> psutil.Popen:
    """Start Python in a checkout, whose czsl_core it then imports."""
    variables = {"CZSL_CACHE": str(cache), "PYTHONPATH": str(checkout), **options.pop("env", {})}
    command = [sys.executable, *map(str, arguments)]
    return psutil.Popen(command, env=os.environ | variables, cwd=checkout, text=True, **options)


def run_python(*arguments: object, cache: Path, checkout: Path = THIS_CHECKOUT) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = start_python(
            *arguments, cache=cache, checkout=checkout, stdout=output, stderr=log
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        log.seek(0)
        if process.returncode:
            sys.stderr.write(log.read())
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return Run(seconds, peak / 1e9, output.read())


def run_czsl(*arguments: object, cache: Path, checkout: Path = THIS_CHECKOUT) -> Run:
    return run_python("-m", "czsl_core", *arguments, cache=cache, checkout=checkout)
