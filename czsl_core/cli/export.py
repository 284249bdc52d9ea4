"""`czsl export`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import tyro

import czsl_core
from czsl_core.models.lookup import DEFAULT_MODEL
from czsl_core.publishing.export_folder import EXAMPLE_FILE

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options:
    """Export a model as one ONNX file, which runs without czsl or torch."""

    model: str = DEFAULT_MODEL
    """The model to export: zero-shot, baseline, cams, cds, shoes-baseline, shoes-cams, shoes-cds,
    a checkpoint folder or a Hub repo.
    """
    out: Path
    """The folder for model.onnx, labels.json and example.py."""
    int8: bool = False
    """Quantise the model to int8, which makes it about a third of the size and faster on a CPU. A
    prediction may change when two pairs have nearly equal scores.
    """
    attributes: str | None = None
    """Attributes to use in place of the model's own, separated by commas."""
    objects: str | None = None
    """Objects to use in place of the model's own, separated by commas."""
    backbone: str | None = None
    """The backbone for zero-shot, or the path of a trained model's backbone on this machine."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl export")
    predictor = czsl_core.load(options.model, backbone=options.backbone, device="cpu", fast=False)

    from czsl_core.publishing.onnx_export import export_onnx

    words = {"attributes": options.attributes, "objects": options.objects}
    print(*export_onnx(predictor, options.out, int8=options.int8, **words), sep="\n")
    log.info("Try it with: python %s PHOTO", options.out / EXAMPLE_FILE)
    return 0
