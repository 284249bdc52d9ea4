"""A model as one ONNX file, from pixels to pair probabilities. docs/export.md has the format."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.errors import UserError
from czsl_core.methods.base import Method
from czsl_core.models.model import collect_embeddings
from czsl_core.predictor import Predictor, Words
from czsl_core.publishing.onnx_graph import Int8Blocks, over_a_batch, trace
from czsl_core.runtime import progress
from czsl_core.runtime.files import write_atomically
from czsl_core.scoring.scorer import Scorer

MODEL_FILE, LABELS_FILE, EXAMPLE_FILE = FILES = "model.onnx", "labels.json", "example.py"
# One ONNX file holds 2 GiB, of which the blocks may take this much.
_MOST_BYTES = 1.9e9

_EXAMPLE = '''\
"""python example.py PHOTO. It needs: pip install onnxruntime numpy pillow"""
import json, pathlib, sys, numpy as np, onnxruntime
from PIL import Image, ImageOps

here = pathlib.Path(__file__).parent
labels = json.loads((here / "labels.json").read_bytes())
photo, size = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGBA"), [labels["size"]] * 2
photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
square = ImageOps.fit(photo, size) if labels["resize"] == "crop" else photo.resize(size)
model = onnxruntime.InferenceSession(here / "model.onnx", providers=["CPUExecutionProvider"])
scores = model.run(["scores"], {"image": np.asarray(square)[None]})[0][0]
print(*labels["pairs"][scores.argmax()], f"{scores.max():.0%}")
'''


def export_onnx(
    predictor: Predictor,
    out: str | Path,
    *,
    int8: bool = False,
    attributes: Words = None,
    objects: Words = None,
) -> list[Path]:
    """Write the model, its labels and an example into a folder, and return their paths.

    Args:
        int8: store and run the image blocks in int8, as `fast` does.
        attributes, objects: words to use in place of the model's own, as in `Predictor.rank`.
    """
    out, model = Path(out), predictor.model
    _check(model.backbone, out, int8=int8)
    name, words = predictor.choose_vocabulary(
        {}, "model" if model.trained else "broad", attributes, objects
    )
    scorer = Scorer(predictor.grid(words), np.flatnonzero(predictor.kept(name, words)))
    size = model.backbone.image_size
    image = torch.zeros(size, size, 3, dtype=torch.uint8, device=model.backbone.device)
    # A first real run fills the scorer's lazy tables, which would otherwise be traced too.
    _probabilities(model.method, scorer, image)

    blocks = Int8Blocks()
    method = blocks.stand_in(model.method) if int8 else model.method
    with progress.stage("exporting", 3, "step") as advance:
        advance(0)
        graph = trace(lambda image: _probabilities(method, scorer, image), image)
        advance(1)
        graph = over_a_batch(blocks.fill_in(graph), "image", "scores")
        advance(1)
        labels = {
            "format_version": 1,
            "size": size,
            "resize": model.backbone.resize,
            "pairs": words.pairs(scorer.ids),
        }
        out.mkdir(parents=True, exist_ok=True)
        contents = graph.SerializeToString(), json.dumps(labels), _EXAMPLE
        for file, content in zip(FILES, contents, strict=True):
            write_atomically(out / file, content)
        advance(1)
    return [out / file for file in FILES]


@torch.no_grad()
def _probabilities(method: Method, scorer: Scorer, image: Tensor) -> Tensor:
    """One resized photo (S, S, 3) to (pairs,), by the same steps as `Predictor.rank`."""
    backbone, frozen = method.backbone, [POOLED] if scorer.grid.needs_frozen else []
    features = backbone.lower(backbone.normalize(image[None]), {*method.reads, *frozen})
    embeddings = collect_embeddings(method(features), features)
    return scorer(embeddings, calibrated=True).fused[0].softmax(-1)


def _check(backbone: Backbone, out: Path, *, int8: bool) -> None:
    if backbone.runtime:
        raise UserError("A model loaded as fast cannot be exported: export it as int8 instead.")
    if sum(p.numel() for p in backbone.blocks.parameters()) * (1 if int8 else 4) > _MOST_BYTES:
        raise UserError(
            f"{backbone.name} is too large for one ONNX file, which holds 2 GB.",
            hint="" if int8 else "Add --int8.",
        )
    present = [file for file in FILES if (out / file).exists()]
    if out.is_file() or 0 < len(present) < len(FILES):
        raise UserError(f"'{out}' holds files that an export would replace: use another folder.")
