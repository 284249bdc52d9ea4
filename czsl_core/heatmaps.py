"""Maps of what a model sees in a photo, and how they are laid over it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from czsl_core.backbones.base import Box
from czsl_core.errors import UserError
from czsl_core.explain.evidence import word_evidence
from czsl_core.models.model import Model
from czsl_core.photo import Photo, Source
from czsl_core.predictor import Predictor
from czsl_core.runtime.files import write_atomically
from czsl_core.scoring.focus import object_directions
from czsl_core.vocabulary import Pair, Vocabulary

EVIDENCE = (
    "Each patch is scored on its own, and is bright where it favours the word more than the rest "
    "of this photo does. The attribute counts only where the object is."
)
_ATTENTION = "The map shows the latent units' cross-attention weights over each block's patches."
FIELD_ATTENTION = "Each field has its own learned query, which weights the patches that it reads."
FOCUS = (
    "The focus shows the patches that count most when the model judges the object's colour, "
    "material or pattern."
)
_NO_LATENTS = (
    "This model has no latent units, so this is not attention: it is the evidence for the whole "
    "pair, from scoring each patch on its own."
)
_LONGEST_SIDE, _SHORTEST_SHOWN = 1_024, 448

PatchMap = NDArray[np.float32]
"""One value a patch, (rows, columns)."""


@dataclass(frozen=True, eq=False)
class Maps:
    pair: Pair
    box: Box
    """The (left, top, right, bottom) of the photo that every map covers, in its pixels."""
    attribute: PatchMap
    object: PatchMap
    """Each word's evidence, from 0 to 1 at its peak: it says where, and not how much."""
    attention: NDArray[np.float32] | None = None
    """(M blocks, K latent units, rows, columns). Each unit's map sums to 1."""
    gate: NDArray[np.float32] | None = None
    """(M, K), from 0 for shut to 1 for open."""
    blocks: tuple[int, ...] = ()
    """The image tower's numbers, from 1, for the M blocks."""
    fields: dict[str, PatchMap] = field(default_factory=dict)
    """Where each field's query looked, if the model has those. Each map sums to 1."""
    focus: PatchMap | None = None
    """The object's map, in standard deviations, if the model has object-focused scoring."""

    @property
    def description(self) -> str:
        """What `looked_at` shows for this model."""
        return _NO_LATENTS if self.attention is None else _ATTENTION

    def looked_at(self, block: int = -1, unit: int | None = None) -> PatchMap:
        """The attention in one of the M blocks: of one latent unit, or the mean of them all."""
        if self.attention is None:
            return self.attribute + self.object
        blocks, units = self.attention.shape[:2]
        if not (-blocks <= block < blocks and 0 <= (unit or 0) < units):
            raise UserError(f"This model has {blocks} blocks of {units} latent units: choose one.")
        return self.attention[block].mean(0) if unit is None else self.attention[block, unit]


def explain(predictor: Predictor, photo: Source | Photo, pair: Pair) -> Maps:
    """The maps for any pair of words. An encoded photo is not encoded again."""
    words = Vocabulary.of([pair[0]], [pair[1]])
    pair, photo = (words.attributes[0], words.objects[0]), predictor.encode(photo)
    backbone, method = predictor.model.backbone, predictor.model.method
    box, encoding = backbone.visible_box(photo.image.size), photo.encoding(method)
    attribute, object_ = word_evidence(predictor, photo, pair)
    maps = Maps(pair, box, attribute, object_, focus=_focus(predictor.model, photo, pair[1]))
    if encoding.field_attention is not None:
        record = predictor.model.record
        names = [
            *sorted(set(record.groups.values()) or ["attribute"]),
            record.object_field or "object",
        ]
        grids = encoding.field_attention[0].unflatten(-1, backbone.grid).cpu().numpy()
        return replace(maps, fields=dict(zip(names, grids, strict=True)))
    if encoding.attention is None:
        return maps
    attention = encoding.attention[0].unflatten(-1, backbone.grid).cpu().numpy()
    gate = None if encoding.gate is None else encoding.gate[0].cpu().numpy()
    blocks = tuple(range(backbone.depth - len(attention) + 1, backbone.depth + 1))
    return replace(maps, attention=attention, gate=gate, blocks=blocks)


def _focus(model: Model, photo: Photo, object_: str) -> PatchMap | None:
    if not model.has_focus:
        return None
    backbone = model.backbone
    tokens = photo.features(backbone, [backbone.depth])[backbone.depth]
    _, maps = backbone.focus(tokens, object_directions(model, (object_,))[None])
    return maps.view(backbone.grid).cpu().numpy()


def overlay(image: Image.Image, grid: PatchMap, box: Box, opacity: float = 0.6) -> Image.Image:
    """The map over its box of the photo. What the model never saw, outside the box, is greyed."""
    if not 0 <= opacity <= 1:
        raise UserError(f"The opacity is {opacity}: use 0 to 1.")
    scale = min(max(max(image.size), _SHORTEST_SHOWN), _LONGEST_SIDE) / max(image.size)
    photo = image.convert("RGB").resize([max(1, round(side * scale)) for side in image.size])
    left, top, right, bottom = (round(edge * scale) for edge in box)
    seen = photo.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    heat = (grid - grid.min()) / max(np.ptp(grid), 1e-12)
    smooth = Image.fromarray(heat.astype(np.float32)).resize(seen.size, Image.Resampling.BICUBIC)
    colours = colormaps["inferno"](np.asarray(smooth).clip(0, 1), bytes=True)[..., :3]
    result = ImageEnhance.Contrast(ImageOps.grayscale(photo)).enhance(0.3).convert("RGB")
    result.paste(Image.blend(seen, Image.fromarray(colours), opacity), (left, top))
    return result


def save_heatmaps(
    maps: Maps, image: Image.Image, folder: Path, opacity: float = 0.6, unit: int | None = None
) -> list[Path]:
    """Write each overlay, and the numbers behind them. No file is named after a user's word."""
    grids = {"attribute": maps.attribute, "object": maps.object}
    if maps.focus is not None:
        grids["focus"] = maps.focus
    for at, block in enumerate(maps.blocks):
        grids[f"attention-block-{block:02}"] = maps.looked_at(at, unit)
    if maps.attention is None:
        grids["pair"] = maps.looked_at()
    files = {name: f"field-{number}" for number, name in enumerate(maps.fields, 1)}
    grids |= {file: maps.fields[name] for name, file in files.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, grid in grids.items():
        overlay(image, grid, maps.box, opacity).save(folder / f"{name}.png", compress_level=3)
    left, top, right, bottom = maps.box
    numbers = {
        "attribute": maps.pair[0],
        "object": maps.pair[1],
        "description": maps.description,
        "box": [left / image.width, top / image.height, right / image.width, bottom / image.height],
        "unit": unit,
        "gate": None if maps.gate is None else maps.gate.tolist(),
        "fields": files,
        "maps": {name: grid.tolist() for name, grid in grids.items()},
    }
    write_atomically(folder / "maps.json", json.dumps(numbers))
    return [*(folder / f"{name}.png" for name in grids), folder / "maps.json"]
