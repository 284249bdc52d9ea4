"""The unit of the speed benchmark, and ways to time work against it."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

import torch

from czsl_core.backbones import load_backbone
from czsl_core.data.images import load_photo
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.runtime.device import cpu_has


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
        from transformers import SiglipModel

        backbone = load_backbone(DEFAULT_BACKBONE)
        self.pixels = torch.stack([backbone.preprocess(load_photo(path)) for path in photos[:8]])
        self.tower = SiglipModel.from_pretrained(DEFAULT_BACKBONE, dtype=torch.float32).vision_model

    @torch.no_grad()
    def seconds(self, batch: int = 1) -> float:
        """For one photo, when it is one of a batch."""
        return timed(lambda: self.tower(self.pixels[:batch])) / batch

    def in_bulk(self) -> float:
        return median(self.seconds(len(self.pixels)) for _ in range(3))

    def ratio(self, work: Callable[[int], object], repeats: int = 9, batch: int = 1) -> float:
        """A photo's median cost in `work(turn)`. Turns alternate with passes, to cancel drift."""
        return median(timed(work, turn) / batch / self.seconds(batch) for turn in range(repeats))


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def hardware() -> str:
    capabilities = getattr(torch.cpu, "get_capabilities", dict)()
    features = ("avx2", "avx512_f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_int8", "dot")
    versions = ", ".join(f"{p} {version(p)}" for p in ("torch", "onnxruntime", "transformers"))
    return (
        f"{capabilities.get('cpu_name', platform.machine())} with "
        f"{', '.join(filter(cpu_has, features))}; {torch.get_num_threads()} threads; {versions}"
    )
