"""The int8 block as an export traces it, with ONNX's operator for its products."""

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

from czsl_core.backbones.base import BlockLayers, Runtime
from czsl_core.backbones.int8 import Activation, Int8Block, quantise
from czsl_core.publishing.onnx_graph import OPSET


class OnnxProduct:
    """An int8 matrix product as an ONNX operator. It only works while it is being traced."""

    def __init__(self, levels: Tensor, steps: Tensor, bias: Tensor | None) -> None:
        self.weights, self.steps, self.bias = levels.T.contiguous(), steps, bias
        # The fast kernels take unsigned inputs, in which this value stands for zero.
        self.zero = torch.tensor(128, dtype=torch.uint8)

    def __call__(self, levels: Tensor, activation: Activation, dtype: torch.dtype) -> Tensor:
        sums = torch.onnx.ops.symbolic(
            "MatMulInteger",
            [(levels + 128).to(torch.uint8), self.weights, self.zero],
            dtype=torch.int32,
            shape=(*levels.shape[:-1], len(self.steps)),
            version=OPSET,
        )
        outputs = sums.to(dtype) * self.steps
        if self.bias is not None:
            outputs = outputs + self.bias
        if activation in ("gelu", "gelu_tanh"):
            return gelu(outputs, approximate="tanh" if activation == "gelu_tanh" else "none")
        return silu(outputs) if activation == "silu" else outputs


def _convert(layers: BlockLayers, key: str | None) -> Int8Block:
    # The file may run on any processor, so it cannot count on VNNI.
    return Int8Block(layers, quantise(layers, has_vnni=False), OnnxProduct, torch.float32)


ONNX_INT8 = Runtime("onnx-int8", torch.float32, _convert)
