"""A model as one ONNX file, from pixels to pair probabilities. docs/export.md has the format."""

from pathlib import Path

import torch
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.errors import UserError
from czsl_core.methods.base import Method
from czsl_core.models.model import collect_embeddings
from czsl_core.predictor import Predictor
from czsl_core.publishing.export_folder import check_free, write_export
from czsl_core.publishing.onnx_graph import Int8Blocks, over_a_batch, trace
from czsl_core.runtime import progress
from czsl_core.scoring.candidates import Request, Words
from czsl_core.scoring.scorer import Scorer

# One ONNX file holds 2 GiB, of which the blocks may take this much.
_MOST_BYTES = 1.9e9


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
    _check(model.backbone, int8=int8)
    check_free(out)
    own = "model" if model.trained else "broad"
    candidates = predictor.resolver.choose(
        Request(vocabulary=own, attributes=attributes, objects=objects)
    )
    scorer = predictor.scorer(candidates)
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
            "interpolation": model.backbone.interpolation,
            "pairs": candidates.grid.vocabulary.pairs(candidates.ids),
        }
        files = write_export(out, graph.SerializeToString(), labels)
        advance(1)
    return files


@torch.no_grad()
def _probabilities(method: Method, scorer: Scorer, image: Tensor) -> Tensor:
    """One resized photo (S, S, 3) to (pairs,), by the same steps as `Predictor.rank`."""
    backbone, frozen = method.backbone, [POOLED] if scorer.grid.needs_frozen else []
    features = backbone.lower(backbone.normalize(image[None]), {*method.reads, *frozen})
    embeddings = collect_embeddings(method(features), features)
    return scorer.calibrated(embeddings)[0].softmax(-1)


def _check(backbone: Backbone, *, int8: bool) -> None:
    if backbone.runtime:
        raise UserError("A model loaded as fast cannot be exported: export it as int8 instead.")
    if sum(p.numel() for p in backbone.blocks.parameters()) * (1 if int8 else 4) > _MOST_BYTES:
        raise UserError(
            f"{backbone.name} is too large for one ONNX file, which holds 2 GB.",
            hint="" if int8 else "Add --int8.",
        )
