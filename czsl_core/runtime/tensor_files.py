"""Safetensors files with a checksum in their metadata, so that reading notices damage."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from czsl_core.runtime.files import write_atomically

_CHECKSUM = "tensors_sha256"


def write_checked(path: Path, tensors: Mapping[str, Tensor]) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(stored, {_CHECKSUM: _checksum(stored)}))


def read_checked(path: Path) -> dict[str, Tensor]:
    """The tensors, or ValueError if the file has this checksum and they do not match it."""
    # Read whole, since Windows cannot replace a file while a tensor maps it.
    tensors = safetensors.torch.load(path.read_bytes())
    with safe_open(path, "pt") as file:
        expected = (file.metadata() or {}).get(_CHECKSUM)
    if expected is not None and expected != _checksum(tensors):
        raise ValueError(f"{path.name} does not match its checksum")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
