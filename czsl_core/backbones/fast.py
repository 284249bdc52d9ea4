"""The fast runtime: a backbone whose image blocks run in int8, in ONNX Runtime."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from czsl_core.backbones.base import Backbone, BlockLayers, BlockRun, Features
from czsl_core.backbones.int8_graph import int8_block
from czsl_core.runtime.device import cpu_has

T = TypeVar("T")

# Few enough for a block's intermediate values to stay in the CPU's cache.
_TOKENS_A_RUN = 256
# Threads that each take a photo never wait for one another, so a run is divided among threads
# only if there are more of them than a batch has photos.
_RUNS_AT_ONCE = 8
# Every block has a session, so an idle one must hold neither working memory nor a core.
_SHARING = ("use_env_allocators", "use_device_allocator_for_initializers", "force_spinning_stop")


class Int8Block(nn.Module):
    """Stands in for a block whose weights are final. It passes no gradient."""

    def __init__(self, layers: BlockLayers, has_vnni: bool) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = max(1, torch.get_num_threads() - _RUNS_AT_ONCE + 1)
        _register_arena()
        for setting in _SHARING:
            options.add_session_config_entry(f"session.{setting}", "1")
        model = int8_block(layers, has_vnni=has_vnni).SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def forward(self, tokens: Tensor) -> Tensor:
        # Joined by NumPy, since torch would start threads of its own inside each of ours.
        return torch.from_numpy(np.concatenate(_in_parts(self._run, tokens)))

    def _run(self, tokens: Tensor) -> NDArray[np.float32]:
        return self._session.run(None, {"tokens": tokens.float().numpy()})[0]


def _in_parts(work: Callable[[Tensor], T], tokens: Tensor) -> list[T]:
    parts = tokens.split(max(1, _TOKENS_A_RUN // tokens.shape[1]))
    if len(parts) == 1:
        return [work(tokens)]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _RUNS_AT_ONCE)) as pool:
        return [*pool.map(work, parts)]


def _share_out(run: BlockRun, tokens: Tensor) -> Features:
    """Each thread takes its own photos through all the blocks, and so waits for no other."""
    outputs = _in_parts(run, tokens)
    return {depth: torch.cat([output[depth] for output in outputs]) for depth in outputs[0]}


@cache
def _register_arena() -> None:
    """Working memory for all the blocks. With none, every run would fault its pages in anew."""
    arena, plain = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", arena, 0, plain),
        onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1}),  # It grows by what is asked for.
    )


@cache
def in_int8(backbone: Backbone) -> Backbone:
    if backbone.layers_of(backbone.copy_block(0)) is None:
        return backbone
    onnxruntime.disable_telemetry_events()
    has_vnni = cpu_has("avx512_vnni") or cpu_has("avx_vnni")
    name = "int8-vnni" if has_vnni else "int8"
    return backbone.with_runtime(name, partial(Int8Block, has_vnni=has_vnni), _share_out)
