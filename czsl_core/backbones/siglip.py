"""SigLIP and SigLIP 2, from files in transformers' format."""

import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from czsl_core.backbones.base import Backbone, BlockLayers, Box, Runtime
from czsl_core.backbones.layers import copy_sharing_weights
from czsl_core.backbones.pretrained import Pretrained
from czsl_core.backbones.siglip_towers import Block, ImageTower, TextTower, TowerConfig
from czsl_core.runtime.workers import in_parallel

Tower = TypeVar("Tower", ImageTower, TextTower)
_PROMPTS_PER_PART = 4
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Pixels:
    """How a photo becomes the tower's input. The defaults are those of the first SigLIP."""

    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)


_FIRST_SIGLIPS = Pixels()


class Siglip(Backbone):
    """`model` holds the image tower alone. The text tower is loaded when a word needs it."""

    mlp_layers = ("fc1", "fc2")
    can_focus = True

    def __init__(
        self,
        name: str,
        image_tower: ImageTower,
        load_text_tower: Callable[[], TextTower],
        tokenize: Callable[[str], list[int]],
        logit_scale: Tensor,
        weights: Iterable[Tensor],
        word_gap: str = "",
        pixels: Pixels = _FIRST_SIGLIPS,
    ) -> None:
        image_tower.logit_scale = nn.Parameter(logit_scale)
        architecture = "siglip2" if word_gap else "siglip"
        if pixels != _FIRST_SIGLIPS:  # So a checkpoint's fingerprint says how it was trained.
            architecture += f" {pixels.interpolation} {pixels.mean} {pixels.std}"
        super().__init__(name, image_tower, architecture, weights)
        self.interpolation = pixels.interpolation
        self.pixel_mean, self.pixel_std = pixels.mean, pixels.std
        self._vision, self._tokenize, self.word_gap = image_tower, tokenize, word_gap
        self._text = cache(lambda device: load_text_tower().to(device).requires_grad_(False))
        self._converted_text_blocks = cache(self._convert_text_blocks)
        config = image_tower.config
        self.blocks = image_tower.encoder.layers
        self.width = self.embedding_width = config.hidden_size
        self.image_size = config.image_size
        side = config.image_size // config.patch_size
        self.grid, self.tokens_per_photo = (side, side), side * side
        self.preprocessing = f"squash-{self.interpolation}-{self.image_size}"

    @property
    def token_embedding(self) -> nn.Embedding:  # type: ignore[override]
        return self._text(self.device).embeddings.token_embedding

    def _fit_to_size(self) -> None:
        self.model = self._vision = copy_sharing_weights(self._vision)
        self.blocks = self._vision.encoder.layers
        table = self._vision.embeddings.position_embedding
        table.weight = self._interpolated(table.weight)
        self.preprocessing = f"squash-{self.interpolation}-{self.image_size}"

    def preprocess(self, photo: Image.Image) -> Tensor:
        resampling = Image.Resampling[self.interpolation.upper()]
        square = photo.resize((self.image_size, self.image_size), resampling)
        return self.normalize(torch.from_numpy(np.array(square)))

    def visible_box(self, size: tuple[int, int]) -> Box:
        return 0, 0, *size

    def embed_patches(self, pixels: Tensor) -> Tensor:
        return self._vision.embed_patches(pixels)

    def run_block(self, block: nn.Module, tokens: Tensor) -> Tensor:
        return block(tokens)

    def layers_of(self, block: nn.Module) -> BlockLayers | None:
        if not isinstance(block, Block):
            return None
        attention, mlp = block.self_attn, block.mlp
        return BlockLayers(
            block.layer_norm1,
            (attention.q_proj, attention.k_proj, attention.v_proj),
            attention.heads,
            attention.out_proj,
            block.layer_norm2,
            mlp.fc1,
            "gelu_tanh" if mlp.approximate == "tanh" else "gelu",
            mlp.fc2,
        )

    def pool(self, tokens: Tensor) -> Tensor:
        return self._vision.pool(tokens)

    def focus(self, tokens: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        return self._vision.focus(tokens, directions)

    def tokenize(self, text: str) -> list[int]:
        return self._tokenize(text)

    def encode_text(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        # The tower is bidirectional and reads its padding, so the context cannot be cut.
        return self._text(self.device)(embeddings)

    @property
    def text_runtime_name(self) -> str:
        return self.runtime.name if self.runtime else ""

    def embed_prompts(self, ids: Tensor) -> Tensor:
        """A prompt costs a third as much as a photo, so the runtime runs this tower too."""
        if self.runtime is None:
            return super().embed_prompts(ids)
        tower, blocks = self._text(self.device), self._converted_text_blocks(self.runtime)
        parts = self.token_embedding(ids).split(_PROMPTS_PER_PART)
        return torch.cat([*in_parallel(lambda part: tower(part, blocks), parts)])

    def _convert_text_blocks(self, runtime: Runtime) -> list[nn.Module]:
        layers = map(self.layers_of, self._text(self.device).encoder.layers[:-1])
        return runtime.convert_all([*filter(None, layers)], f"{self.fingerprint}:text")


def load_siglip(
    files: Pretrained, name: str, *, own_pixels: bool = True, space_words: bool = True
) -> Siglip:
    """Load the model as it is configured, or as some stored checkpoints were trained on it.

    Args:
        own_pixels: if not, photos are prepared as for the first SigLIP.
        space_words: if not, SigLIP 2 reads "a photo ofredhat".
    """
    is_siglip2 = files.json("tokenizer_config.json")["eos_token"] == "<eos>"
    encode, end, padding = (_gemma_tokenizer if is_siglip2 else _siglip_tokenizer)(files)
    image, text = (TowerConfig.of(files.config.get(f"{t}_config", {})) for t in ("vision", "text"))
    context = text.max_position_embeddings
    return Siglip(
        name,
        _load_tower(ImageTower, image, files, "vision_model."),
        partial(_load_tower, TextTower, text, files, "text_model."),
        lambda prompt: [*encode(prompt)[: context - 1], end, *[padding] * context][:context],
        files.tensors("logit_scale")[""],
        files.each_tensor(),
        word_gap=" " if is_siglip2 and space_words else "",
        pixels=_configured_pixels(files) if own_pixels else _FIRST_SIGLIPS,
    )


def _configured_pixels(files: Pretrained) -> Pixels:
    # These are known, so a machine that already has their weights needs no network.
    if files.source.startswith("google/siglip-"):
        return _FIRST_SIGLIPS
    try:
        given = files.image_processor()
    except FileNotFoundError:  # A folder that a model alone was saved in.
        return _FIRST_SIGLIPS
    return Pixels(
        Image.Resampling(given.get("resample", Image.Resampling.BICUBIC)).name.lower(),
        tuple(given.get("image_mean", _FIRST_SIGLIPS.mean)),
        tuple(given.get("image_std", _FIRST_SIGLIPS.std)),
    )


def _load_tower(kind: type[Tower], config: TowerConfig, files: Pretrained, prefix: str) -> Tower:
    with torch.device("meta"):
        tower = kind(config)
    tower.load_state_dict(files.tensors(prefix), assign=True)
    return tower


def _siglip_tokenizer(files: Pretrained) -> tuple[Callable[[str], list[int]], int, int]:
    """A function from text to ids, the id that ends a text, and the padding's."""
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_proto=files.find("spiece.model").read_bytes())

    def encode(text: str) -> list[int]:
        return pieces.encode(" ".join(text.lower().translate(_NO_PUNCTUATION).split()))

    return encode, pieces.eos_id(), pieces.eos_id()


def _gemma_tokenizer(files: Pretrained) -> tuple[Callable[[str], list[int]], int, int]:
    """SigLIP 2's tokenizer function, the id that ends a text, and the padding's id."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(files.find("tokenizer.json")))
    tokenizer.no_padding()

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    ids = tokenizer.get_vocab()
    return encode, ids["<eos>"], ids["<pad>"]
