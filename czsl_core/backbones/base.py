"""What every method needs of a frozen image-text model."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import ClassVar, Literal, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate

from czsl_core.backbones.layers import InPrecision, copy_sharing_weights
from czsl_core.errors import UserError
from czsl_core.runtime.workers import in_parallel

Features = dict[int, Tensor]
"""Frozen outputs: the tokens (B, T, W) after so many blocks, and the embedding (B, D) at POOLED."""
POOLED = -1
# Few enough for a block's intermediate values to stay in the processor's cache.
_TOKENS_PER_PART = 400

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class BlockLayers:
    """The layers of a standard pre-norm transformer block, for another runtime to run."""

    attention_norm: nn.LayerNorm
    query_key_value: tuple[nn.Linear, nn.Linear, nn.Linear]
    heads: int
    attention_output: nn.Linear
    mlp_norm: nn.LayerNorm
    mlp_input: nn.Linear
    activation: Literal["gelu", "gelu_tanh", "quick_gelu"]
    mlp_output: nn.Linear


@dataclass(frozen=True)
class Runtime:
    """Runs transformer blocks in another precision than float32."""

    name: str
    dtype: torch.dtype
    """The type of whatever the runtime computes in floating point."""
    convert: Callable[[BlockLayers, str | None], nn.Module]
    """Given a key that identifies the block's weights, it may store what it converted."""

    def convert_all(self, blocks: Sequence[BlockLayers], key: str) -> list[nn.Module]:
        """`key` identifies the weights of the whole tower."""
        converted = in_parallel(
            lambda at: self.convert(blocks[at], f"{key}:{at}"), range(len(blocks))
        )
        return list(converted)


class Backbone(ABC):
    """Not a torch module, so a method can hold one without owning, moving or saving it."""

    attention_layers: ClassVar[tuple[str, ...]] = ("q_proj", "k_proj", "v_proj", "out_proj")
    mlp_layers: ClassVar[tuple[str, ...]]
    can_focus: ClassVar[bool] = False
    """Whether it pools by attention, which `focus` can then draw to an object."""

    model: nn.Module
    blocks: nn.ModuleList
    token_embedding: nn.Embedding
    width: int
    embedding_width: int
    image_size: int
    grid: tuple[int, int]
    tokens_per_photo: int
    preprocessing: str
    resize: Literal["squash", "crop"] = "squash"
    """How a photo is made square: stretched, or cut down to its centre."""
    interpolation = "bicubic"
    """The name of Pillow's filter for that."""
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.5, 0.5, 0.5)
    word_gap = ""
    """What goes before a word within a text, if the tokenizer does not put it there itself."""
    runtime: Runtime | None = None
    _converted_blocks: Sequence[nn.Module] = ()

    def __init__(
        self,
        name: str,
        model: nn.Module,
        architecture: str,
        weights: Iterable[Tensor] | None = None,
    ) -> None:
        """`weights` are all the model's tensors, if `model` does not hold them all."""
        self.name = name
        self.model = model.eval().requires_grad_(False)
        self.fingerprint = fingerprint_of(weights or model.parameters(), architecture)
        self.logit_scale = float(model.get_parameter("logit_scale").exp())
        self.word_tokens = lru_cache(maxsize=2**14)(self._word_tokens)

    @property
    def device(self) -> torch.device:
        return self.model.get_parameter("logit_scale").device

    @property
    def cache_key(self) -> str:
        """Everything but the photo that the frozen outputs depend on."""
        key = f"{self.fingerprint}:{self.preprocessing}"
        return f"{key}:{self.runtime.name}" if self.runtime else key

    @property
    def text_runtime_name(self) -> str:
        """What `embed_prompts` depends on besides the weights. It is empty in float32."""
        return ""

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def class_tokens(self) -> int:
        return self.tokens_per_photo - self.grid[0] * self.grid[1]

    @property
    def decode_side(self) -> int:
        """A JPEG may be decoded this small: enough for the resize to still do the smoothing."""
        return self.image_size * 3 // 2

    @abstractmethod
    def preprocess(self, photo: Image.Image) -> Tensor:
        """An RGB photo to pixels (3, S, S)."""

    def normalize(self, squares: Tensor) -> Tensor:
        """Resized RGB photos (..., S, S, 3) in uint8 to pixels (..., 3, S, S)."""
        values = squares.float() / 255
        mean, std = values.new_tensor(self.pixel_mean), values.new_tensor(self.pixel_std)
        return ((values - mean) / std).movedim(-1, -3).contiguous()

    @abstractmethod
    def visible_box(self, size: tuple[int, int]) -> Box:
        """The (left, top, right, bottom) of a photo of this size that the patch grid covers."""

    @abstractmethod
    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Pixels (B, 3, S, S) to the first block's input (B, T, W)."""

    @abstractmethod
    def run_block(self, block: nn.Module, tokens: Tensor) -> Tensor:
        """Run one image block, or a copy of one."""

    @abstractmethod
    def pool(self, tokens: Tensor) -> Tensor:
        """The last block's output (B, T, W) to the image embedding (B, D)."""

    def focus(self, tokens: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Pool the last block's output (B, T, W) again for each direction (B, K, D) of text.

        Returns the embeddings (B, K, D), and the standardised maps (B, K, T) that biased them.
        """
        raise NotImplementedError

    @abstractmethod
    def tokenize(self, text: str) -> list[int]:
        """The library's own token ids, padded or cut to the whole context."""

    @abstractmethod
    def encode_text(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        """The text tower: embeddings (N, L, E) that stand for the ids (N, L) to (N, D)."""

    def context_for(self, tokens: int) -> int:
        """How many positions the text tower must see to encode a prompt of so many tokens."""
        return self._frame[3]

    def copy_block(self, index: int) -> nn.Module:
        """A copy for LoRA to change, with the layers that `attention_layers` names."""
        return copy_sharing_weights(self.blocks[index])

    def layers_of(self, block: nn.Module) -> BlockLayers | None:
        """The layers of a copied block, or None if it is of a kind that only torch can run."""
        return None

    def for_inference(self, block: nn.Module) -> nn.Module:
        """A copied block whose weights are final, converted to this backbone's runtime."""
        layers = self.layers_of(block)
        return self.runtime.convert(layers, None) if self.runtime and layers else block

    def with_runtime(self, runtime: Runtime | None) -> Self:
        """A copy of the backbone with the same weights and fingerprint, in this runtime or else in
        float32.
        """
        twin = copy.copy(self)
        twin.runtime, twin._converted_blocks = runtime, ()
        layers = [self.layers_of(self.copy_block(index)) for index in range(1, self.depth)]
        if runtime and all(layers):
            # Quantising the first block would cause nearly half of the whole tower's error.
            first = InPrecision(self.copy_block(0), runtime.dtype)
            others = runtime.convert_all([*filter(None, layers)], f"{self.fingerprint}:image")
            twin._converted_blocks = first, *others
        return twin

    def at_image_size(self, size: int) -> Self:
        """A copy with the same weights and fingerprint, which reads photos at another size."""
        patch = self.image_size // self.grid[0]
        if size % patch:
            raise UserError(
                f"{self.name} cuts photos into patches of {patch} pixels: make image_size a "
                f"multiple of that, which {size} is not."
            )
        twin, side = copy.copy(self), size // patch
        twin.image_size, twin.grid = size, (side, side)
        twin.tokens_per_photo = self.class_tokens + side * side
        twin._fit_to_size()
        return twin

    @abstractmethod
    def _fit_to_size(self) -> None:
        """Give a copy its own preprocessing and position embeddings, for its size and grid."""

    def _interpolated(self, positions: Tensor) -> nn.Parameter:
        """Position embeddings (T, W) of a square grid, stretched over this backbone's grid.

        A smaller grid takes the nearest ones as they are. Blends of neighbours, which the tower
        never met, leave SigLIP's embeddings further from those at its own size.
        """
        of_class, of_patches = positions[: self.class_tokens], positions[self.class_tokens :]
        plane = of_patches.T.unflatten(1, (math.isqrt(len(of_patches)), -1))
        mode = "nearest-exact" if self.grid[0] < plane.shape[-1] else "bicubic"
        stretched = interpolate(plane[None], self.grid, mode=mode)[0].flatten(1).T
        return nn.Parameter(torch.cat([of_class, stretched]), requires_grad=False)

    def patches(self, tokens: Tensor) -> Tensor:
        """The tokens without any class token: (B, grid rows * grid columns, W)."""
        return tokens[:, self.class_tokens :]

    def lower(self, pixels: Tensor, wanted: Collection[int]) -> Features:
        """The wanted frozen outputs, running no more blocks than they need."""

        def run(part: Tensor) -> Features:
            return self._run_blocks(self.embed_patches(part), 0, wanted)

        return self._in_parts(run, pixels.to(self.device), self.tokens_per_photo)

    def resume(self, tokens: Tensor, depth: int, wanted: Collection[int]) -> Features:
        """As `lower`, from the tokens after `depth` blocks."""
        run = partial(self._run_blocks, depth=depth, wanted=wanted)
        return self._in_parts(run, tokens, tokens.shape[1])

    def _run_blocks(self, tokens: Tensor, depth: int, wanted: Collection[int]) -> Features:
        blocks = self._converted_blocks or self.blocks
        last = self.depth if POOLED in wanted else max(wanted)
        features = {depth: tokens} if depth in wanted else {}
        for done in range(depth + 1, last + 1):
            tokens = self.run_block(blocks[done - 1], tokens)
            if done in wanted:
                features[done] = tokens
        if POOLED in wanted:
            features[POOLED] = self.pool(tokens)
        return features

    def _in_parts(self, run: Callable[[Tensor], Features], batch: Tensor, tokens: int) -> Features:
        """Apply `run` to a batch of photos with `tokens` tokens each.

        In a runtime, each thread takes a few of the photos.
        """
        if self.runtime is None:
            return run(batch)
        per_thread = math.ceil(len(batch) / torch.get_num_threads())
        size = max(1, min(per_thread, _TOKENS_PER_PART // tokens))
        with torch.autocast("cpu", enabled=False):
            parts = list(in_parallel(run, batch.split(size)))
        return {depth: torch.cat([part[depth] for part in parts]) for depth in parts[0]}

    def embed_prompts(self, ids: Tensor) -> Tensor:
        """The text tower's output (N, D) for plain token ids (N, L), with no gradient."""
        return self.encode_text(ids, self.token_embedding(ids))

    @cached_property
    def _frame(self) -> tuple[list[int], list[int], int, int]:
        """The tokens before and after any text, the padding token and the context's length."""
        empty, word = self.tokenize(""), self.tokenize("a")
        start = next(i for i, (a, b) in enumerate(zip(empty, word, strict=True)) if a != b)
        padding = empty[-1]
        return empty[:start], [t for t in empty[start:] if t != padding], padding, len(empty)

    @property
    def first_word_position(self) -> int:
        return len(self._frame[0])

    def _word_tokens(self, phrase: str) -> tuple[int, ...]:
        return self._bare_tokens(self.word_gap + phrase if phrase else phrase)

    def _leading_tokens(self, phrase: str) -> tuple[int, ...]:
        """A phrase that starts a text has no gap before it, unless that would move its words."""
        within = self.word_tokens(phrase)
        leading = self._bare_tokens(phrase) if self.word_gap else within
        return leading if len(leading) == len(within) else within

    def _bare_tokens(self, text: str) -> tuple[int, ...]:
        opening, closing, padding, _ = self._frame
        ids = self.tokenize(text)
        while ids and ids[-1] == padding:
            ids.pop()
        return tuple(ids[len(opening) : len(ids) - len(closing)])

    def check_fits(self, phrases: Collection[str]) -> int:
        """The number of tokens in the prompt that these phrases make, if the tower can read it."""
        opening, closing, _, context = self._frame
        length = len(opening) + sum(len(self.word_tokens(p)) for p in phrases) + len(closing)
        if length >= context:
            raise UserError(
                f"'{' '.join(phrases).strip()}' is too long for the text tower, which reads "
                f"{context} tokens: shorten the attribute or the object."
            )
        return length

    def prompt_ids(self, prompts: Collection[Collection[str]]) -> Tensor:
        """Token ids (N, L) of prompts given as phrases, so that each phrase's place is known."""
        opening, closing, padding, _ = self._frame
        length = self.context_for(max(map(self.check_fits, prompts)))
        rows = [
            [*opening, *self._leading_tokens(first), *chain(*map(self.word_tokens, rest)), *closing]
            for first, *rest in prompts
        ]
        padded = [row + [padding] * (length - len(row)) for row in rows]
        return torch.tensor(padded, device=self.device)


def fingerprint_of(weights: Iterable[Tensor], architecture: str) -> str:
    """Identifies the weights from a sample of each tensor, whatever their names or precision."""
    digests = []
    for tensor in weights:
        sample = tensor.flatten()[:: tensor.numel() // 1024 | 1]
        digests.append(hashlib.sha256(sample.half().cpu().numpy().tobytes()).digest())
    return hashlib.sha256(b"".join([architecture.encode(), *sorted(digests)])).hexdigest()[:16]
