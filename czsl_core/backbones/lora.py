"""LoRA (Hu and others, 2021) on a block's linear layers: W x + scale * B A x.

peft trains it. A prediction only adds the stored products to the weights, since importing peft
takes longer than all the rest of the first prediction.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from czsl_core.backbones.layers import linear_from


def add_lora(
    module: nn.Module, layers: Collection[str], *, rank: int, scale: float, dropout: float
) -> None:
    """Adapt each layer in the module that has one of these names. B starts at zero."""
    from peft import LoraConfig, inject_adapter_in_model
    from peft.tuners.lora import LoraLayer

    alpha: Any = scale * rank  # peft declares an integer, and only divides it by the rank.
    config = LoraConfig(r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=list(layers))
    for layer in inject_adapter_in_model(config, module).modules():
        if isinstance(layer, LoraLayer):
            # peft would copy a half-precision input to float32, and autocast would cast it back.
            layer.cast_input_dtype_enabled = False


@torch.no_grad()
def merge_lora(
    module: nn.Module,
    layers: Collection[str],
    tensors: Mapping[str, Tensor],
    *,
    rank: int,
    scale: float,
) -> None:
    """Replace each of these plain layers with one whose weight is W + scale * B A.

    `tensors` have peft's names. The frozen weights, which other models share, are left as they are.
    """
    adapted = {
        name: layer
        for name, layer in module.named_modules()
        if name.rpartition(".")[2] in layers and isinstance(layer, nn.Linear)
    }
    shapes = {}
    for name, layer in adapted.items():
        shapes[_key(name, "A")] = rank, layer.in_features
        shapes[_key(name, "B")] = layer.out_features, rank
    if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError("its LoRA tensors do not match its settings")
    for name, layer in adapted.items():
        down, up = (tensors[_key(name, matrix)].to(layer.weight) for matrix in "AB")
        weight = torch.addmm(layer.weight, up, down, alpha=scale)
        module.set_submodule(name, linear_from(weight, layer.bias))


def _key(layer: str, matrix: str) -> str:
    return f"{layer}.lora_{matrix}.default.weight"
