"""Which device and which precision to compute with."""

import os
from contextlib import AbstractContextManager

import torch

_DTYPES = {"no": torch.float32, "fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.half}


def pick_device() -> torch.device:
    """CUDA, then MPS, then the CPU. `CZSL_DEVICE` overrides the choice."""
    if chosen := os.environ.get("CZSL_DEVICE"):
        return torch.device(chosen)
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    if (launched := os.environ.get("ACCELERATE_MIXED_PRECISION")) in _DTYPES:
        return _DTYPES[launched]
    # Emulated bfloat16 is hundreds of times slower than float32, so ask for the real thing.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)
