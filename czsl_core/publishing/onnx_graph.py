"""Tracing a function of one photo into an ONNX graph, and reshaping that graph."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from czsl_core.backbones.base import BlockLayers
from czsl_core.backbones.int8_graph import OPSET, RUNTIME_DOMAIN, int8_block
from czsl_core.backbones.layers import replace_layers
from czsl_core.methods.base import Method

_PLACEHOLDER_DOMAIN = "czsl"

Traced = Callable[[Tensor], Sequence[Tensor]]


class _Function(nn.Module):
    """Holds no weights, since torch swaps out a traced module's, and other threads use them."""

    def __init__(self, function: Traced) -> None:
        super().__init__()
        self.function = function

    def forward(self, photo: Tensor) -> Sequence[Tensor]:
        return self.function(photo)


def trace(function: Traced, example: Tensor) -> onnx.ModelProto:
    # The exporter warns of its own internals, which a user can do nothing about.
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Function(function).eval(), (example,), opset_version=OPSET, dynamo=True, verbose=False
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's source line, with this machine's paths.
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        part.ClearField("metadata_props")
    return model


def over_a_batch(model: onnx.ModelProto, input_name: str, names: Sequence[str]) -> onnx.ModelProto:
    """A model that runs this one on each photo of a batch in turn. `names` are its outputs'.

    So a method need not be traceable at every batch size, and memory does not grow with the batch.
    """

    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type
        shape = ["photos", *(dimension.dim_value for dimension in kind.shape.dim)]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    body = model.graph
    scan = helper.make_node("Scan", [input_name], names, body=body, num_scan_inputs=1)
    inputs = [batched(input_name, body.input[0])]
    outputs = [batched(name, value) for name, value in zip(names, body.output, strict=True)]
    return helper.make_model(
        helper.make_graph([scan], "czsl", inputs, outputs),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
        producer_name="czsl",
    )


class _Placeholder(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number

    def forward(self, tokens: Tensor) -> Tensor:
        name = f"{_PLACEHOLDER_DOMAIN}::Block{self.number}"
        marked = torch.onnx.ops.symbolic(
            name, [tokens], dtype=tokens.dtype, shape=tokens.shape, version=1
        )
        return marked.to(tokens.device)


class Int8Blocks:
    """Each image block is traced as a placeholder, which its int8 graph then replaces."""

    def __init__(self) -> None:
        self._layers: dict[str, BlockLayers] = {}

    def stand_in(self, method: Method) -> Method:
        """A copy of the method in which every image block, frozen or its own, is a placeholder."""
        backbone = method.backbone.with_runtime("placeholders", self._placeholder)
        copied = copy.deepcopy(method, {id(method.backbone): backbone})
        return replace_layers(copied, lambda _, layer: backbone.for_inference(layer))

    def fill_in(self, model: onnx.ModelProto) -> onnx.ModelProto:
        if not self._layers:
            return model
        nodes = []
        for position, node in enumerate(model.graph.node):
            if node.domain != _PLACEHOLDER_DOMAIN:
                nodes.append(node)
                continue
            # The file may run on any CPU, so it cannot count on VNNI.
            block = int8_block(self._layers[node.op_type], has_vnni=False)
            graph = compose.add_prefix_graph(block.graph, f"block{position}_")
            model.graph.initializer.extend(graph.initializer)
            nodes += [
                helper.make_node("Identity", node.input, [graph.input[0].name]),
                *graph.node,
                helper.make_node("Identity", [graph.output[0].name], node.output),
            ]
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
        for opset in model.opset_import:
            if opset.domain == _PLACEHOLDER_DOMAIN:
                opset.domain = RUNTIME_DOMAIN
        return model

    def _placeholder(self, layers: BlockLayers) -> nn.Module:
        number = len(self._layers)
        self._layers[f"Block{number}"] = layers
        return _Placeholder(number)
