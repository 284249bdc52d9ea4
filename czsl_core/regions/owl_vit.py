"""OWL-ViT (Minderer and others, 2022), a detector of any words, run by transformers."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from czsl_core.backbones.base import Backbone, BlockLayers, fingerprint_of
from czsl_core.backbones.layers import linear_from, replace_layers
from czsl_core.backbones.pretrained import Pretrained
from czsl_core.backbones.text_store import Embeddings, embed_once
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.errors import UserError
from czsl_core.regions.detection import Detection
from czsl_core.runtime import progress

REPO = "google/owlvit-base-patch32"
_FILES = ("vocab.json", "merges.txt", "tokenizer_config.json", "model.safetensors")
_PROMPT = "a photo of a {}"
_MIN_SCORE = 0.1
_loading = threading.Lock()


class OwlVit:
    """A `Detector`. Each patch of the picture proposes one box, with a score for each name."""

    side = 640
    """The input's side in pixels. The detector was trained at 768, which takes 50% longer."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import AutoTokenizer, OwlViTForObjectDetection

        self.folder, self.device = folder, device
        # Held here too, since a public app's visitors share no cache on disk.
        self._broad_queries: Embeddings = {}
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        model = OwlViTForObjectDetection.from_pretrained(folder).eval().requires_grad_(False)
        self.model: Any = replace_layers(model, _faster_linear).to(device)  # type: ignore[arg-type]

    @torch.no_grad()
    def __call__(self, picture: Image.Image, names: Sequence[str]) -> list[Detection]:
        grid = self.patches(picture)
        patches = grid.flatten(1, 2)
        logits, _ = self.model.class_predictor(patches, self._queries(names)[None])
        scores, named = logits[0].sigmoid().max(1)
        centred = self.model.box_predictor(patches, grid, interpolate_pos_encoding=True)[0]
        centres, sizes = centred.chunk(2, dim=1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1)
        boxes = (corners * corners.new_tensor(picture.size * 2)).round().int()
        return [
            Detection(tuple(box), names[name], score)
            for box, name, score in zip(
                boxes.tolist(), named.tolist(), scores.tolist(), strict=True
            )
            if score >= _MIN_SCORE
        ]

    def patches(self, picture: Image.Image) -> Tensor:
        """The image tower's output, (1, rows, columns, width)."""
        pixels = clip_pixels(picture, self.side).to(self.device)
        return self.model.image_embedder(pixels, interpolate_pos_encoding=True)[0]

    def convert_blocks(self, backbone: Backbone) -> None:
        """Run the image blocks in the backbone's runtime."""
        if backbone.runtime is None:
            return
        blocks = self.model.owlvit.vision_model.encoder.layers
        key = fingerprint_of(blocks.parameters(), "owl-vit")
        converted = backbone.runtime.convert_all([*map(_layers_of, blocks)], key)
        self.model.owlvit.vision_model.encoder.layers = nn.ModuleList(map(Unmasked, converted))

    def _queries(self, names: Sequence[str]) -> Tensor:
        prompts, towers = [_PROMPT.format(name) for name in names], self.model.owlvit

        def embed(rows: list[int]) -> Tensor:
            tokens = self.tokenizer(
                [prompts[row] for row in rows], padding=True, return_tensors="pt", verbose=False
            )
            lengths = tokens.attention_mask.sum(1)
            if lengths.max() > (limit := towers.config.text_config.max_position_embeddings):
                raise UserError(
                    f"'{names[rows[lengths.argmax()]]}' is too long for the detector, which reads "
                    f"{limit} tokens: give the object a shorter name."
                )
            return towers.text_projection(towers.text_model(**tokens.to(self.device)).pooler_output)

        keys = [f"{self.folder}:{prompt}" for prompt in prompts]
        table = embed_once(
            keys, embed, width=towers.projection_dim, chunk=64, saved_text=self._broad_queries
        )
        for key, name, row in zip(keys, names, table.numpy(), strict=True):
            if name in broad_vocabulary().object_index:
                self._broad_queries[key] = row
        return table.float().to(self.device)


class Unmasked(nn.Module):
    """Takes the arguments that transformers gives a block, of which a picture needs the first."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        return self.block(tokens)


def clip_pixels(picture: Image.Image, side: int) -> Tensor:
    """The picture squashed to a square and normalised as for CLIP, (1, 3, side, side)."""
    from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    square = picture.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)
    values = (np.asarray(square) / 255 - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD
    return torch.from_numpy(values).float().permute(2, 0, 1)[None]


def load_detector(backbone: Backbone) -> OwlVit:
    """The detector, on the backbone's device. `CZSL_DETECTOR` names a copy in a folder."""
    source = os.environ.get("CZSL_DETECTOR") or REPO
    try:
        folder = _download(source)
        with _loading:
            return _load(folder, backbone)
    except Exception as error:  # Two libraries and their HTTP client, each with its own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise UserError(
            f"The detector '{source}' could not be downloaded or read ({cause}): check your "
            "connection, or set CZSL_DETECTOR to the folder of a copy."
        ) from error


@cache
def _download(source: str) -> Path:
    """The model's folder. The Hub's client draws its own bar, so this stage only gives a name."""
    with progress.stage("loading the detector (a 613 MB download on first use)", 0, "file") as step:
        step(0)
        files = Pretrained(source)
        paths = [files.find(name) for name in _FILES]
    return paths[0].parent.resolve()


@cache
def _load(folder: Path, backbone: Backbone) -> OwlVit:
    detector = OwlVit(folder, backbone.device)
    detector.convert_blocks(backbone)
    return detector


def _faster_linear(_: str, layer: nn.Module) -> nn.Module:
    return linear_from(layer.weight, layer.bias) if isinstance(layer, nn.Linear) else layer


def _layers_of(block: Any) -> BlockLayers:
    attention = block.self_attn
    return BlockLayers(
        attention_norm=block.layer_norm1,
        query_key_value=(attention.q_proj, attention.k_proj, attention.v_proj),
        heads=attention.num_heads,
        attention_output=attention.out_proj,
        mlp_norm=block.layer_norm2,
        mlp_input=block.mlp.fc1,
        activation="quick_gelu",
        mlp_output=block.mlp.fc2,
    )
