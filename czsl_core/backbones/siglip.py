"""SigLIP, through transformers."""

import threading
from collections.abc import Callable
from typing import Any

from PIL import Image
from torch import Tensor, float32, nn
from torchvision.transforms.functional import to_tensor
from transformers import AutoConfig, AutoTokenizer, SiglipModel
from transformers.utils import logging as transformers_logging

from czsl_core.backbones.base import Backbone, Box
from czsl_core.errors import UserError


class Siglip(Backbone):
    mlp_layers = ("fc1", "fc2")

    def __init__(self, name: str, model: SiglipModel, tokenize: Callable[[str], list[int]]) -> None:
        super().__init__(name, model, "siglip")
        self._vision, self._text, self._tokenize = model.vision_model, model.text_model, tokenize
        config = self._vision.config
        self.blocks = self._vision.encoder.layers
        self.token_embedding = self._text.embeddings.token_embedding
        self.width = self.embedding_width = config.hidden_size
        self.image_size = config.image_size
        side = config.image_size // config.patch_size
        self.grid, self.tokens_per_photo = (side, side), side * side
        self.preprocessing = f"squash-bicubic-{self.image_size}"

    def preprocess(self, photo: Image.Image) -> Tensor:
        square = photo.resize((self.image_size, self.image_size), Image.Resampling.BICUBIC)
        return to_tensor(square) * 2 - 1

    def visible_box(self, size: tuple[int, int]) -> Box:
        return 0, 0, *size

    def embed_patches(self, pixels: Tensor) -> Tensor:
        # The library leaves these transposed in memory, which every later sum would inherit.
        return self._vision.embeddings(pixels).contiguous()

    def run_block(self, block: nn.Module, tokens: Tensor) -> Tensor:
        return block(tokens, None)

    def pool(self, tokens: Tensor) -> Tensor:
        return self._vision.head(self._vision.post_layernorm(tokens))

    def tokenize(self, text: str) -> list[int]:
        return self._tokenize(text)

    def encode_text(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        # The tower is bidirectional and reads its padding, so the context cannot be cut.
        tokens = self._text.embeddings(inputs_embeds=embeddings)
        *layers, last = self._text.encoder.layers
        for layer in layers:
            tokens = layer(tokens, None)
        # Only the last position is pooled, so the last MLP can skip the others.
        final = (tokens + last.self_attn(last.layer_norm1(tokens))[0])[:, -1]
        final = final + last.mlp(last.layer_norm2(final))
        return self._text.head(self._text.final_layer_norm(final))


def load_siglip(source: str, name: str) -> Siglip:
    config = _pretrained(AutoConfig, source)
    if config.model_type != "siglip":
        raise UserError(
            f"'{source}' is a {config.model_type} model: use a SigLIP model, or an open_clip "
            "name such as ViT-B-32-quickgelu."
        )
    model = _pretrained(SiglipModel, source, dtype=float32, use_safetensors=True)
    tokenizer, lock = _pretrained(AutoTokenizer, source), threading.Lock()
    context = config.text_config.max_position_embeddings

    def tokenize(text: str) -> list[int]:
        with lock:
            return tokenizer(
                text, padding="max_length", truncation=True, max_length=context
            ).input_ids

    return Siglip(name, model, tokenize)


def _pretrained(loader: Any, source: str, **options: Any) -> Any:
    """Load from disk if it is there, so that nothing waits on the network; else download."""
    transformers_logging.set_verbosity_error()
    try:
        transformers_logging.disable_progress_bar()
        return loader.from_pretrained(source, local_files_only=True, **options)
    except (OSError, ValueError, TypeError):
        transformers_logging.enable_progress_bar()
        return loader.from_pretrained(source, **options)
