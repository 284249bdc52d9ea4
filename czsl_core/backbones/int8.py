"""A transformer block whose linear layers multiply in int8. The runtime and the export share it.

A few channels of a ViT's activations are far larger than the rest, which would leave the others
only a few of the 255 levels. So inputs and weights are first turned by the same rotation, which
keeps their product and spreads each large channel over many (as in QuaRot, Ashkboos and others,
2024). Nothing is calibrated on sample photos, and no photo depends on the others in its batch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from czsl_core.backbones.base import BlockLayers

Activation = Literal["none", "gelu", "gelu_tanh", "silu"]

_MAX_LEVEL = 127
# A normalised token has an RMS of at most 1, and once it is rotated its channels are about
# Gaussian. So one fixed step serves every token, with values past this many deviations clipped.
_CLIP = 4.0
_GROUP = 32
# QuickGELU(x) is SiLU(k x) / k, and the factors are folded into the layers on either side.
_QUICK_GELU = 1.702


class Product(Protocol):
    """Multiplies whole numbers (..., K) from -127 to 127 by a layer's int8 weights, to (..., N)."""

    def __call__(self, levels: Tensor, activation: Activation, dtype: torch.dtype) -> Tensor: ...


MakeProduct = Callable[[Tensor, Tensor, Tensor | None], Product]
"""From the weights' levels (N, K), each output's step (N,), and any bias (N,)."""


def quantise(block: BlockLayers, *, has_vnni: bool) -> dict[str, Tensor]:
    """The tensors of an `Int8Block`. Those made without VNNI are right on every processor."""
    width = block.mlp_input.in_features
    query_scale = torch.ones(3 * width)
    query_scale[:width] = (width // block.heads) ** -0.5
    factor = _QUICK_GELU if block.activation == "quick_gelu" else 1.0
    layers = {
        "query_key_value": _after_norm(block.attention_norm, block.query_key_value, query_scale),
        "attention_output": _with_token_steps(block.attention_output, 1.0),
        "mlp_input": _after_norm(block.mlp_norm, [block.mlp_input], torch.tensor(factor)),
        "mlp_output": _with_token_steps(block.mlp_output, 1 / factor),
    }
    tensors: dict[str, Tensor] = {}
    for name, own in layers.items():
        weight = own.pop("weight")
        steps = _weight_steps(weight, has_vnni)
        own["levels"] = weight.div_(steps[:, None]).round_().to(torch.int8)
        own["steps"] = steps * own.pop("output_scale")
        tensors |= {f"{name}.{part}": tensor for part, tensor in own.items()}
    return tensors


class Int8Block(nn.Module):
    """Stands in for a block whose weights are final. It passes no gradient."""

    def __init__(
        self,
        block: BlockLayers,
        tensors: Mapping[str, Tensor],
        make_product: MakeProduct,
        dtype: torch.dtype,
    ) -> None:
        """`dtype` is that of everything between the products, except the residual stream."""
        super().__init__()
        self.heads, self.dtype = block.heads, dtype
        self.activation: Activation = (
            "silu" if block.activation == "quick_gelu" else block.activation
        )

        def parts(layer: str) -> dict[str, Tensor]:
            return {n.partition(".")[2]: t for n, t in tensors.items() if n.startswith(f"{layer}.")}

        self.query_key_value, self.mlp_input = (
            _NormalisedInput(norm.eps, make_product, dtype, **parts(name))
            for name, norm in (
                ("query_key_value", block.attention_norm),
                ("mlp_input", block.mlp_norm),
            )
        )
        self.attention_output, self.mlp_output = (
            _ResidualOutput(make_product, dtype, **parts(name))
            for name in ("attention_output", "mlp_output")
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Tokens (B, T, W) in float32 to new ones."""
        projected = self.query_key_value(tokens, "none").unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # Each is (B, heads, T, W / heads).
        if self.dtype == torch.bfloat16:  # Its fused kernel takes twice as long.
            read = (query @ key.mT).softmax(-1) @ value
        else:
            read = scaled_dot_product_attention(query, key, value, scale=1.0)
        tokens = self.attention_output(read.transpose(1, 2).flatten(2), tokens)
        return self.mlp_output(self.mlp_input(tokens, self.activation), tokens)


class _NormalisedInput:
    """A LayerNorm and the linear layer that reads it. Its step is fixed, so all after it fuses."""

    def __init__(
        self,
        epsilon: float,
        make_product: MakeProduct,
        dtype: torch.dtype,
        *,
        levels: Tensor,
        steps: Tensor,
        bias: Tensor,
        gain: Tensor,
    ) -> None:
        self.epsilon, self.gain, self.dtype = epsilon, gain, dtype
        self.product = make_product(levels, steps, bias)
        self.rotations = [matrix.to(dtype) for matrix in _rotations(len(gain), whole=True)]

    def __call__(self, tokens: Tensor, activation: Activation) -> Tensor:
        scaled = layer_norm(tokens, self.gain.shape, self.gain, eps=self.epsilon).to(self.dtype)
        levels = _rotate(scaled, self.rotations).round_().clamp_(-_MAX_LEVEL, _MAX_LEVEL)
        return self.product(levels, activation, self.dtype)


class _ResidualOutput:
    """A linear layer that adds to the residual stream. Each token of its input has its own step."""

    def __init__(
        self,
        make_product: MakeProduct,
        dtype: torch.dtype,
        *,
        levels: Tensor,
        steps: Tensor,
        bias: Tensor,
    ) -> None:
        self.product, self.bias = make_product(levels, steps, None), bias
        self.rotations = [matrix.to(dtype) for matrix in _rotations(levels.shape[1], whole=False)]

    def __call__(self, inputs: Tensor, residual: Tensor) -> Tensor:
        rotated = _rotate(inputs, self.rotations)
        # One level is left spare for the rounding of this factor in bfloat16.
        factor = (_MAX_LEVEL - 1) / _largest_magnitude(rotated).clamp_min(1e-12)
        product = self.product(rotated.mul_(factor).round_(), "none", torch.float32)
        return torch.addcmul(residual, product, factor.float().reciprocal()).add_(self.bias)


def _after_norm(
    norm: nn.LayerNorm, layers: Sequence[nn.Linear], output_scale: Tensor
) -> dict[str, Tensor]:
    """The layers side by side, with the norm's bias and most of its gain folded into them.

    A gain below the median stays with the input, since it is what tames an outlying channel.
    """
    weight, bias = (
        torch.cat([getattr(one, name) for one in layers]) for name in ("weight", "bias")
    )
    kept = (norm.weight.abs() / norm.weight.abs().median().clamp_min(1e-12)).clamp(1e-6, 1)
    return {
        "weight": _rotate(weight * (norm.weight / kept), _rotations(len(kept), whole=True)),
        "output_scale": output_scale * (_CLIP / _MAX_LEVEL),
        "bias": output_scale * (bias + weight @ norm.bias),
        "gain": kept * (_MAX_LEVEL / _CLIP),
    }


def _with_token_steps(layer: nn.Linear, output_scale: float) -> dict[str, Tensor]:
    return {
        "weight": _rotate(layer.weight, _rotations(layer.in_features, whole=False)),
        "output_scale": torch.tensor(output_scale),
        "bias": layer.bias.clone(),
    }


def _weight_steps(weight: Tensor, has_vnni: bool) -> Tensor:
    """The step between levels, for each output.

    Without VNNI, a CPU adds the products of two neighbouring weights in 16 bits. An input can be
    255, so the two levels may add up to 128 at most, which leaves 127 before rounding.
    """
    largest = weight.abs().amax(1)
    if not has_vnni:
        largest = torch.maximum(largest, (weight[:, :-1:2] + weight[:, 1::2]).abs().amax(1))
    return largest.clamp_min(1e-12) / _MAX_LEVEL


def _largest_magnitude(values: Tensor) -> Tensor:
    """The largest magnitude in each row, (..., 1)."""
    if values.dtype != torch.bfloat16:
        return values.abs().amax(-1, keepdim=True)
    # Without their sign, floats sort as their bits do, and integers are compared far faster.
    return (values.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True).view(torch.bfloat16)


def _rotate(values: Tensor, rotations: Sequence[Tensor]) -> Tensor:
    """Rotate within each group of channels and then, given a second matrix, across the groups."""
    within, *across = rotations
    rotated = values.reshape(-1, len(within)) @ within
    for matrix in across:
        rotated = matrix @ rotated.view(-1, len(matrix), len(within))
    return rotated.view(values.shape)


def _rotations(width: int, *, whole: bool) -> list[Tensor]:
    group = math.gcd(width, _GROUP)
    return [_orthogonal(group), *([_orthogonal(width // group)] if whole else [])]


@cache
def _orthogonal(size: int) -> Tensor:
    """Hadamard's matrix or, for other sizes than powers of two, Hartley's, which is nearly as flat.

    Its rows have random signs, so that it spreads a mean too.
    """
    positions = np.arange(size)
    if size.bit_count() == 1:
        matrix = (-1.0) ** np.bitwise_count(positions[:, None] & positions)
    else:
        angles = 2 * np.pi * np.outer(positions, positions) / size
        matrix = np.cos(angles) + np.sin(angles)
    signs = np.random.RandomState(0).choice([-1, 1], (size, 1))
    return torch.from_numpy(signs * matrix / size**0.5).float()
