"""The default runtime on x86 processors: int8 blocks on oneDNN's kernels, which torch includes."""

from functools import cache

import safetensors.torch
import torch
from torch import Tensor

from czsl_core.backbones.base import Backbone, BlockLayers, Runtime
from czsl_core.backbones.int8 import Activation, Int8Block, quantise
from czsl_core.runtime import caches
from czsl_core.runtime.device import cpu_has
from czsl_core.runtime.paths import cache_dir

_VERSION = 3
"""Part of every cache key. Raise it whenever the runtime's arithmetic changes."""
# In a narrower tower, converting the activations costs more than the products save.
_MIN_WIDTH = 256
_POST_OPERATIONS = {
    "none": ("none", ""),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
    "silu": ("swish", ""),
}


class OneDnnProduct:
    """An int8 matrix product that fuses the bias and the activation, using oneDNN."""

    def __init__(self, levels: Tensor, steps: Tensor, bias: Tensor | None) -> None:
        self.weights = torch.ops.onednn.qlinear_prepack(levels, [196, levels.shape[1]])
        self.steps, self.bias = steps, bias
        self.zero_points = torch.zeros(len(steps), dtype=torch.long)

    def __call__(self, levels: Tensor, activation: Activation, dtype: torch.dtype) -> Tensor:
        # Signed inputs fall back to a kernel that is thousands of times slower, so 128 is zero.
        unsigned = levels.to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        operation, algorithm = _POST_OPERATIONS[activation]
        return torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 128, self.weights, self.steps, self.zero_points, self.bias,
            1.0, 0, dtype, operation, [], algorithm,
        )  # fmt: skip


def in_runtime(backbone: Backbone, fast: bool | None) -> Backbone:
    """The backbone in int8 if that is asked for or, with None, if it is faster on this machine."""
    if fast is None:
        fast = backbone.width >= _MIN_WIDTH
    can_run = (
        backbone.device.type == "cpu" and cpu_has("avx2") and torch.backends.mkldnn.is_available()
    )
    return _in_int8(backbone) if fast and can_run else backbone


@cache
def _in_int8(backbone: Backbone) -> Backbone:
    if backbone.layers_of(backbone.copy_block(0)) is None:
        return backbone
    has_vnni = _sums_in_32_bits()
    dtype = torch.bfloat16 if cpu_has("avx512_bf16") else torch.float32
    weights_name = f"int8-v{_VERSION}" + "-vnni" * has_vnni

    def convert(layers: BlockLayers, key: str | None) -> Int8Block:
        if stored := key and caches.get("weights", f"{weights_name}:{key}"):
            return Int8Block(layers, safetensors.torch.load(stored), OneDnnProduct, dtype)
        tensors = quantise(layers, has_vnni=has_vnni)
        if key:
            # They hold nothing of any visitor, so a public app shares them too.
            with caches.private(cache_dir()):
                caches.put("weights", {f"{weights_name}:{key}": safetensors.torch.save(tensors)})
        return Int8Block(layers, tensors, OneDnnProduct, dtype)

    return backbone.with_runtime(Runtime(f"{weights_name}-{dtype}", dtype, convert))


def _sums_in_32_bits() -> bool:
    """Whether the kernels use VNNI. They are asked, since a variable can limit them to less."""
    levels = torch.full((64, 64), 127, dtype=torch.int8)
    sums = OneDnnProduct(levels, torch.ones(64), None)(levels.float(), "none", torch.float32)
    return bool((sums == 64 * 127 * 127).all())
