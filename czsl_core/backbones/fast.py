"""The fast runtime: a backbone whose image blocks run in int8, in ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from czsl_core.backbones.base import Backbone, BlockLayers
from czsl_core.backbones.int8_graph import int8_block
from czsl_core.runtime.device import cpu_has

# Few enough for a block's intermediate values to stay in the CPU's cache.
_TOKENS_A_RUN = 256
# Threads that each take a photo never wait for one another, so a run is divided among threads
# only if there are more of them than a batch has photos.
_RUNS_AT_ONCE = 8


class Int8Block(nn.Module):
    """Stands in for a block whose weights are final. It passes no gradient."""

    def __init__(self, layers: BlockLayers, has_vnni: bool) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = max(1, torch.get_num_threads() - _RUNS_AT_ONCE + 1)
        # Every block has a session, so an idle one must hold neither memory nor a core.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.force_spinning_stop", "1")
        model = int8_block(layers, has_vnni=has_vnni).SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def forward(self, tokens: Tensor) -> Tensor:
        runs = tokens.float().split(max(1, _TOKENS_A_RUN // tokens.shape[1]))
        with ThreadPoolExecutor(min(torch.get_num_threads(), _RUNS_AT_ONCE)) as pool:
            return torch.from_numpy(np.concatenate([*pool.map(self._run, runs)]))

    def _run(self, tokens: Tensor) -> NDArray[np.float32]:
        return self._session.run(None, {"tokens": tokens.numpy()})[0]


@cache
def in_int8(backbone: Backbone) -> Backbone:
    onnxruntime.disable_telemetry_events()
    has_vnni = cpu_has("avx512_vnni") or cpu_has("avx_vnni")
    name = "int8-vnni" if has_vnni else "int8"
    return backbone.with_runtime(name, partial(Int8Block, has_vnni=has_vnni))
