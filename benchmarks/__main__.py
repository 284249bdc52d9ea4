"""Speed and memory, as Markdown tables: `python -m benchmarks --data DATASET`."""

import os
import platform
import random
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import torch
import tyro

from benchmarks import agreement, features, peers
from czsl_core.data.loading import load_dataset
from czsl_core.models.lookup import DEFAULT_MODEL
from czsl_core.runtime.device import cpu_has

Part = Literal["peers", "features", "agreement"]


def main(
    data: Path,
    only: tuple[Part, ...] = ("peers", "features", "agreement"),
    beside: Path | None = None,
    model: str = DEFAULT_MODEL,
    photos: int = 1_000,
) -> None:
    """Print Markdown tables. Run nothing else meanwhile.

    Args:
        data: labelled photos of the shipped models' own objects.
        only: the parts to run.
        beside: another checkout, such as a release, whose features are timed too.
        model: the model whose agreement between int8 and float32 is measured.
        photos: how many test photos that is measured on.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["CZSL_CACHE"], os.environ["CZSL_DEVICE"] = str(scratch / "cache"), "cpu"
        dataset = load_dataset(data.resolve())
        samples = random.Random(0).sample(dataset.photos("test"), len(dataset.photos("test")))
        paths = [sample.path for sample in samples]
        tables = {
            "peers": lambda: peers.table(paths, scratch),
            "features": lambda: features.table(paths, scratch, beside),
            "agreement": lambda: agreement.table(model, dataset, samples[:photos]),
        }
        print(_hardware())
        for part in only:
            print()
            for line in tables[part]():
                print(line, flush=True)


def _hardware() -> str:
    capabilities = getattr(torch.cpu, "get_capabilities", dict)()
    extensions = ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8", "dot")
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return (
        f"{capabilities.get('cpu_name', platform.machine())} with "
        f"{', '.join(filter(cpu_has, extensions))}; {torch.get_num_threads()} threads; {versions}"
    )


if __name__ == "__main__":
    tyro.cli(main)
