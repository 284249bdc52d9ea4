"""Swapping a module's linear layers, and the float32 layer that runs fastest on a CPU."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from czsl_core.runtime.device import cpu_has

ModuleT = TypeVar("ModuleT", bound=nn.Module)
# With fewer rows than this, arranging the weights for oneDNN costs more than it saves.
_MIN_ROWS = 128


def replace_layers(module: ModuleT, replacement: Callable[[str, nn.Module], nn.Module]) -> ModuleT:
    """Put `replacement(name, layer)` in the place of every layer, at any depth."""
    for name, child in module.named_children():
        setattr(module, name, replacement(name, replace_layers(child, replacement)))
    return module


def copy_sharing_weights(module: ModuleT) -> ModuleT:
    """A frozen copy whose layers can be replaced or moved, and which takes no more memory."""
    shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, shared)


def linear_from(weight: Tensor, bias: Tensor | None) -> "Linear":
    """A frozen layer that uses these tensors, with no copy."""
    layer = Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer.eval()


class InPrecision(nn.Module):
    """Runs a copied module in another floating-point type, on float32 inputs and outputs."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.module, self.dtype = module.to(dtype), dtype

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs.to(self.dtype)).float()


class Linear(nn.Linear):
    """Multiplies with oneDNN where it can. torch's default, MKL, is slow on AMD's CPUs."""

    def forward(self, inputs: Tensor) -> Tensor:
        if _suits_onednn(inputs):
            return linear(inputs.contiguous().to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(inputs)

    def reset_parameters(self) -> None:
        """Its weights always come from a pretrained model."""


def _suits_onednn(inputs: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not (inputs.requires_grad or torch.is_autocast_enabled("cpu"))
        and inputs.shape[:-1].numel() >= _MIN_ROWS
        and cpu_has("avx2")
        and torch.backends.mkldnn.is_available()
    )
