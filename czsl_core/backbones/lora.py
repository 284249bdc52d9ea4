"""LoRA (Hu and others, 2021) on a block's linear layers.

The tensors have peft's names. peft itself is not used, since importing it takes longer than all
the rest of a first prediction.
"""

import copy
from collections.abc import Collection
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class LoraLinear(nn.Module):
    """W x + scale * B A x. B starts at zero, so training starts from the frozen layer."""

    def __init__(self, frozen: nn.Linear, rank: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.base_layer, self.scale, self.dropout = frozen, scale, dropout
        down = nn.Linear(frozen.in_features, rank, bias=False)
        up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(up.weight)
        self.lora_A, self.lora_B = nn.ModuleDict({"default": down}), nn.ModuleDict({"default": up})
        self.to(frozen.weight.device)

    def forward(self, inputs: Tensor) -> Tensor:
        low_rank = self.lora_A["default"](dropout(inputs, self.dropout, self.training))
        return self.base_layer(inputs) + self.scale * self.lora_B["default"](low_rank)

    @torch.no_grad()
    def merged(self) -> nn.Linear:
        """A plain layer with the same output. The frozen weight is left as it is."""
        layer = copy_sharing_weights(self.base_layer)
        change = self.lora_B["default"].weight @ self.lora_A["default"].weight
        layer.weight = nn.Parameter(layer.weight + self.scale * change, requires_grad=False)
        return layer


def add_lora(
    module: nn.Module, layers: Collection[str], *, rank: int, scale: float = 1, dropout: float = 0
) -> None:
    """Adapt each linear layer in the module that has one of these names."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if name in layers and isinstance(child, nn.Linear):
                setattr(parent, name, LoraLinear(child, rank, scale, dropout))


def merge_lora(module: nn.Module) -> None:
    """Replace each adapted layer with a plain one, after which LoRA costs nothing."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, LoraLinear):
                setattr(parent, name, child.merged())


def copy_sharing_weights(module: ModuleT) -> ModuleT:
    """A copy whose layers can be replaced or moved, and whose weights take no more memory."""
    shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, shared)
