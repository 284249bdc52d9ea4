"""Which device and which precision to compute with."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from czsl_core.errors import UserError

log = logging.getLogger(__name__)

_DTYPES = {"no": torch.float32, "fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.half}
_mps_lock = threading.RLock()


def pick_device(asked: torch.device | str | None = None) -> torch.device:
    """The one that is asked for, or that `CZSL_DEVICE` names. Else CUDA, MPS or the CPU."""
    if chosen := asked or os.environ.get("CZSL_DEVICE"):
        return _usable(chosen)
    if torch.cuda.is_available():
        gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        # Processes that train together cannot each choose a kind of device.
        return gpu if "LOCAL_RANK" in os.environ or _runs_torch(gpu) else torch.device("cpu")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def _usable(name: torch.device | str) -> torch.device:
    try:
        torch.empty(1, device=name)
    except (AssertionError, ImportError, RuntimeError) as error:  # Each backend has its own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise UserError(
            f"The device '{name}' cannot be used ({cause}): use cpu, or leave the choice open.",
            hint="Check CZSL_DEVICE.",
        ) from error
    return torch.device(name)


@cache
def _runs_torch(gpu: torch.device) -> bool:
    """torch calls a GPU available even if it was built with no kernels for it."""
    try:
        torch.ones(1, device=gpu).sum().item()
    except RuntimeError as error:
        log.warning(
            "The CPU is used, since torch %s cannot run on this GPU (%s). For an older card, "
            "install a build of torch that supports it.",
            torch.__version__,
            str(error).strip().partition("\n")[0],
        )
        return False
    return True


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    if (launched := os.environ.get("ACCELERATE_MIXED_PRECISION")) in _DTYPES:
        return _DTYPES[launched]
    # Emulated bfloat16 is hundreds of times slower than float32, so ask for the real thing.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def cpu_has(feature: str) -> bool:
    """Whether torch may use a CPU feature. `ATEN_CPU_CAPABILITY=avx2` turns off AVX-512's."""
    if feature.startswith("avx512") and torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    # Older releases of torch do not list the features, so they compute in float32.
    features: dict = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get(feature))


def exclusive(device: torch.device | None = None) -> AbstractContextManager:
    """Hold this around a thread's tensor work: two threads on MPS can abort the process.

    It can be nested, and does nothing on other devices.
    """
    return _mps_lock if (device or pick_device()).type == "mps" else nullcontext()


def random_state(device: torch.device) -> torch.Tensor:
    """The state of the generator that dropout on this device draws from."""
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def set_random_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


@contextmanager
def autocast_for_training(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Autocast for a forward pass whose gradients will be computed.

    In bfloat16 on a CPU, the fused attention kernel has a slower backward pass than the unfused
    one, so the unfused kernel is used there.
    """
    is_fused_slow = device.type == "cpu" and dtype == torch.bfloat16
    with autocast(device, dtype), sdpa_kernel(SDPBackend.MATH) if is_fused_slow else nullcontext():
        yield
