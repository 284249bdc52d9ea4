"""LoRA (Hu and others, 2021) on a block's linear layers.

The tensors have peft's names. peft itself is not used, since importing it takes longer than all
the rest of a first prediction.
"""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from czsl_core.backbones.layers import linear_from, replace_layers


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
        down, up = self.lora_A["default"].weight, self.lora_B["default"].weight
        weight = torch.addmm(self.base_layer.weight, up, down, alpha=self.scale)  # type: ignore[arg-type]
        return linear_from(weight, self.base_layer.bias)


def add_lora(
    module: nn.Module, layers: Collection[str], *, rank: int, scale: float = 1, dropout: float = 0
) -> None:
    """Adapt each linear layer in the module that has one of these names."""

    def adapted(name: str, layer: nn.Module) -> nn.Module:
        wanted = name in layers and isinstance(layer, nn.Linear)
        return LoraLinear(layer, rank, scale, dropout) if wanted else layer  # type: ignore[arg-type]

    replace_layers(module, adapted)


def merge_lora(module: nn.Module) -> None:
    """Replace each adapted layer with a plain one, after which LoRA costs nothing."""
    replace_layers(module, lambda _, old: old.merged() if isinstance(old, LoraLinear) else old)
