"""A model as one ONNX file, from pixels to predictions. docs/export.md has the format."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from onnx import helper
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.errors import UserError
from czsl_core.methods.base import Method
from czsl_core.models.checkpoint import with_backbone
from czsl_core.models.model import collect_embeddings
from czsl_core.predictor import Predictor
from czsl_core.publishing.export_folder import check_free, write_export
from czsl_core.publishing.onnx_graph import over_a_batch, trace
from czsl_core.publishing.onnx_int8 import ONNX_INT8
from czsl_core.runtime import progress
from czsl_core.scoring.candidates import Candidates, Request, Words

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
    if model.backbone.runtime:
        model = with_backbone(model, model.backbone.with_runtime(None))
        predictor = Predictor(model)
    _check(model.backbone, int8=int8)
    check_free(out)
    own = "model" if model.trained else "broad"
    request = Request(vocabulary=own, attributes=attributes, objects=objects)
    candidates = predictor.resolver.choose(request)
    answer = partial(_answer, predictor, request, candidates)
    size = model.backbone.image_size
    image = torch.zeros(size, size, 3, dtype=torch.uint8, device=model.backbone.device)
    # A first real run fills the lazy tables, which would otherwise be traced too.
    outputs = list(answer(model.method, image))

    method = model.method
    if int8:
        method = with_backbone(model, model.backbone.with_runtime(ONNX_INT8)).method
    with progress.stage("exporting", 3, "step") as advance:
        advance(0)
        graph = trace(lambda image: tuple(answer(method, image).values()), image)
        advance(1)
        graph = over_a_batch(graph, "image", outputs)
        advance(1)
        labels = _labels(predictor, candidates)
        metadata = {"name": model.name, "version": labels["version"], "labels": json.dumps(labels)}
        helper.set_model_props(graph, metadata)
        files = write_export(out, graph.SerializeToString(), labels)
        advance(1)
    return files


@torch.no_grad()
def _answer(
    predictor: Predictor, request: Request, candidates: Candidates, method: Method, image: Tensor
) -> dict[str, Tensor]:
    """One resized photo (S, S, 3) to the graph's outputs, by the steps of `Predictor.predict`."""
    backbone = method.backbone
    # Whatever the outputs do not depend on is left out of the graph.
    features = backbone.lower(backbone.normalize(image[None]), {*predictor.model.reads, POOLED})
    embeddings = collect_embeddings(method(features), features)
    decided = predictor.classifier.decide(embeddings, candidates, request)
    outputs = {"scores": decided.probabilities, "sure": decided.checks.is_confident}
    if candidates.grid.groups.groups:
        outputs["field_values"], outputs["field_scores"] = (
            decided.fields.words,
            decided.fields.scores,
        )
        outputs["field_sure"] = decided.fields.is_confident & decided.checks.is_recognised[:, None]
    return {name: values[0] for name, values in outputs.items()}


def _labels(predictor: Predictor, candidates: Candidates) -> dict[str, Any]:
    model, is_own = predictor.model, candidates.vocabulary_name == "model"
    fields = predictor.task.field_reader(candidates.grid, is_own_vocabulary=is_own)
    names = fields.names if candidates.grid.groups.groups else []
    return {
        "format_version": 1,
        "name": model.name,
        "version": model.record.version,
        "method": model.record.method,
        "size": model.backbone.image_size,
        "resize": model.backbone.resize,
        "interpolation": model.backbone.interpolation,
        "pairs": candidates.grid.vocabulary.pairs(candidates.ids),
        "fields": [{"name": name, "values": fields.values[name]} for name in names],
    }


def _check(backbone: Backbone, *, int8: bool) -> None:
    if sum(p.numel() for p in backbone.blocks.parameters()) * (1 if int8 else 4) > _MOST_BYTES:
        raise UserError(
            f"{backbone.name} is too large for one ONNX file, which holds 2 GB.",
            hint="" if int8 else "Add --int8.",
        )
