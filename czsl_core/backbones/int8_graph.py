"""One transformer block as an ONNX graph whose linear layers multiply in int8.

A few channels of a ViT's activations are far larger than the rest, which would leave the others
only a few of the 255 levels. So inputs and weights are first turned by the same rotation, which
keeps their product and spreads each large channel over its group (as in QuaRot, Ashkboos and
others, 2024). Each token then has its own scale, so nothing is calibrated on sample photos, and a
photo's answer does not depend on the others in its batch.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from czsl_core.backbones.base import BlockLayers

OPSET = 20
RUNTIME_DOMAIN = "com.microsoft"
"""ONNX Runtime's own operators."""
_ACTIVATIONS = {"gelu": "Gelu", "gelu_tanh": "FastGelu", "quick_gelu": "QuickGelu"}
_GROUP = 32
# The kernels take unsigned inputs, in which 128 stands for zero.
_STEP, _ZERO = np.float32(1 / 127), np.uint8(128)


def int8_block(block: BlockLayers, *, has_vnni: bool) -> onnx.ModelProto:
    """A model from tokens (B, T, W) to tokens. One made without VNNI is right on every CPU."""
    graph = _Graph(has_vnni)
    projected = graph.linear(graph.norm("tokens", block.attention_norm), *block.query_key_value)
    query, key, value = graph.split(projected, 3)
    read = graph.runtime_op("MultiHeadAttention", query, key, value, num_heads=block.heads)
    tokens = graph.op("Add", "tokens", graph.linear(read, block.attention_output))
    hidden = graph.linear(graph.norm(tokens, block.mlp_norm), block.mlp_input)
    hidden = graph.runtime_op(_ACTIVATIONS[block.activation], hidden)
    output = graph.op("Add", tokens, graph.linear(hidden, block.mlp_output))
    return graph.model("tokens", output, block.mlp_input.in_features)


class _Graph:
    """Each method adds nodes and returns the name of their output."""

    def __init__(self, has_vnni: bool) -> None:
        self.has_vnni = has_vnni
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def linear(self, inputs: str, *layers: nn.Linear) -> str:
        """The layers' outputs side by side."""
        weight = torch.cat([layer.weight for layer in layers]).cpu()
        bias = torch.cat([layer.bias for layer in layers])
        rotation = _rotation(math.gcd(weight.shape[1], _GROUP))
        weight = (weight.view(-1, len(rotation)) @ rotation).view(weight.shape)
        weight_scale = _weight_scale(weight, self.has_vnni)
        weight_levels = weight.div_(weight_scale[:, None]).round_().to(torch.int8).T

        groups = self.op("Reshape", inputs, [-1, len(rotation)])
        rotated = self.op("Reshape", self.op("MatMul", groups, rotation), self.op("Shape", inputs))
        lowest, highest = (self.op(end, rotated, [-1]) for end in ("ReduceMin", "ReduceMax"))
        scale = self.op("Max", highest, self.op("Neg", lowest), np.float32(1e-12))
        within_one = self.op("Mul", rotated, self.op("Reciprocal", scale))
        levels = self.op("QuantizeLinear", within_one, _STEP, _ZERO)
        product = self.runtime_op(
            "MatMulIntegerToFloat", levels, weight_levels, _STEP, weight_scale, _ZERO
        )
        return self.op("Add", self.op("Mul", product, scale), bias)

    def norm(self, inputs: str, layer: nn.LayerNorm) -> str:
        return self.op("LayerNormalization", inputs, layer.weight, layer.bias, epsilon=layer.eps)

    def split(self, inputs: str, count: int) -> list[str]:
        parts = [f"{inputs}_part{number}" for number in range(count)]
        self.nodes.append(helper.make_node("Split", [inputs], parts, axis=-1, num_outputs=count))
        return parts

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def runtime_op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.op(kind, *inputs, domain=RUNTIME_DOMAIN, **attributes)

    def model(self, input_name: str, output_name: str, width: int) -> onnx.ModelProto:
        first, last = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "count", width])
            for name in (input_name, output_name)
        )
        graph = helper.make_graph(self.nodes, "block", [first], [last], self.constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


@cache
def _rotation(size: int) -> Tensor:
    """An orthogonal Hadamard matrix. Its rows have random signs, so that it spreads a mean too."""
    matrix: np.ndarray = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    signs = np.random.RandomState(0).choice([-1, 1], (size, 1))
    return torch.from_numpy(signs * matrix / size**0.5).float()


def _weight_scale(weight: Tensor, has_vnni: bool) -> Tensor:
    """The step between levels, for each output.

    Without VNNI, a CPU adds the products of two neighbouring weights in 16 bits. An input can be
    255, so the two levels may add up to 128 at most, which leaves 127 before rounding.
    """
    largest = weight.abs().amax(1)
    if not has_vnni:
        largest = torch.maximum(largest, (weight[:, :-1:2] + weight[:, 1::2]).abs().amax(1))
    return largest.clamp_min(1e-12) / 127
