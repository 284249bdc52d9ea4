"""Tracing a function of one photo into an ONNX graph, and reshaping that graph."""

import logging
import warnings
from collections.abc import Callable, Sequence

import onnx
import torch
from onnx import helper
from torch import Tensor, nn

OPSET = 20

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
