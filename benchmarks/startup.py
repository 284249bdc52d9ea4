"""Start-up time and memory, beside those of another checkout."""

import socket
import subprocess
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median

import psutil

from benchmarks.commands import THIS_CHECKOUT, run_czsl, start_python
from czsl_core.data.examples import example_photos
from czsl_core.models.lookup import GENERAL_MODELS

_REPEATS = 3


def table(photo: Path, scratch: Path, beside: Path | None) -> Iterator[str]:
    checkouts = [THIS_CHECKOUT, *([beside.resolve()] if beside else [])]
    columns = [
        _measure(checkout, photo, scratch / f"start-{n}") for n, checkout in enumerate(checkouts)
    ]
    yield "| work | this checkout |" + " the other |" * bool(beside)
    yield "|---|" + "--:|" * len(checkouts)
    for work in columns[0]:
        yield f"| {work} | {' | '.join(column[work] for column in columns)} |"


def _measure(checkout: Path, photo: Path, scratch: Path) -> dict[str, str]:
    """Each prediction is a new process with an empty cache. The weights are already on disk."""
    runs = [
        run_czsl("predict", photo, cache=scratch / str(turn), checkout=checkout)
        for turn in range(_REPEATS)
    ]
    seconds, gigabytes = _app(checkout, scratch / "app")
    return {
        "`czsl predict PHOTO`, from cold": f"{median(run.seconds for run in runs):.1f} s",
        "its peak memory": f"{median(run.peak_gb for run in runs):.2f} GB",
        "the app's start": f"{seconds:.1f} s",
        "the app's memory, once three models have answered": f"{gigabytes:.2f} GB",
    }


def _app(checkout: Path, cache: Path) -> tuple[float, float]:
    from gradio_client import Client, handle_file

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = time.perf_counter()
    options = {"env": {"GRADIO_SERVER_PORT": str(port)}, "stdout": subprocess.DEVNULL}
    server = start_python("-m", "czsl_core", "app", cache=cache, checkout=checkout, **options)
    try:
        while not any(c.status == psutil.CONN_LISTEN for c in server.net_connections()):
            if server.poll() is not None:
                raise RuntimeError("The app stopped before it listened.")
            time.sleep(0.2)
        seconds = time.perf_counter() - started
        client = Client(f"http://127.0.0.1:{port}", verbose=False)
        for model, photo in product(GENERAL_MODELS, example_photos()[:4]):
            client.predict(handle_file(photo), model, api_name="/predict")
        return seconds, server.memory_info().rss / 1e9
    finally:
        server.terminate()
        server.wait()
