"""BLIP (Li and others, 2022; Salesforce, BSD-3-Clause), which answers questions about a photo."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoTokenizer, BlipForQuestionAnswering

from czsl_core.backbones.base import BlockLayers, Runtime
from czsl_core.backbones.layers import linear_from
from czsl_core.regions.owl_vit import Unmasked, clip_pixels

REPO = "Salesforce/blip-vqa-base"
_SIDE = 256

Answer = tuple[str, float]
"""The answer's first word, and its probability. Label smoothing keeps that under about 0.9."""


class Teacher:
    def __init__(self, runtime: Runtime) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(REPO)
        self.model = BlipForQuestionAnswering.from_pretrained(REPO).eval().requires_grad_(False)
        blocks = self.model.vision_model.encoder.layers
        for index, block in enumerate(blocks):
            blocks[index] = Unmasked(runtime.convert(_layers_of(block), None))

    @torch.no_grad()
    def ask(self, picture: Image.Image, questions: Sequence[str]) -> list[Answer]:
        model, words = self.model, self.tokenizer(questions, padding=True, return_tensors="pt")
        # A batch of one picture is broadcast over the questions, so it is encoded only once.
        asked = model.text_encoder(
            words.input_ids, words.attention_mask, encoder_hidden_states=self._encode(picture)
        ).last_hidden_state
        start = torch.full((len(questions), 1), model.decoder_start_token_id)
        logits = model.text_decoder(start, encoder_hidden_states=asked).logits[:, 0]
        probabilities, tokens = logits.softmax(1).max(1)
        first_words = self.tokenizer.convert_ids_to_tokens(tokens.tolist())
        return list(zip(first_words, probabilities.tolist(), strict=True))

    def _encode(self, picture: Image.Image) -> Tensor:
        pixels = clip_pixels(picture, _SIDE)
        return self.model.vision_model(pixels, interpolate_pos_encoding=True).last_hidden_state


def _layers_of(block: torch.nn.Module) -> BlockLayers:
    attention = block.self_attn
    thirds = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
    return BlockLayers(
        attention_norm=block.layer_norm1,
        query_key_value=tuple(map(linear_from, *thirds)),
        heads=attention.num_heads,
        attention_output=attention.projection,
        mlp_norm=block.layer_norm2,
        mlp_input=block.mlp.fc1,
        activation="gelu",
        mlp_output=block.mlp.fc2,
    )
