"""`czsl_core.train`, which the command line and the page call too."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl_core.data.checks import require_readable, unmeasurable_figures
from czsl_core.data.dataset import Dataset
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.selection import reading_options
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import DEFAULT_BACKBONE, Settings
from czsl_core.training.run import Run

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

log = logging.getLogger(__name__)


def train(
    data: "Sources | Dataset",
    out: str | Path,
    *,
    start_from: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool = False,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    **settings: Any,
) -> "Predictor":
    """Train a model on labelled photos, save it in `out`, and return it.

    Data that names its own validation or test photos is trained by the benchmarks' protocol. Other
    data is cross-validated, and the model then learns from all of it.

    Args:
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        out: the folder for the checkpoint.
        start_from: a model to add these photos to. It keeps its own settings and weights.
        resume: go on from the last whole epoch of the run in `out`, with its settings.
        overwrite: replace the run in `out`.
        fast: on a CPU, encode the photos in int8.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        settings: `method`, `preset`, `epochs`, or any other setting of `czsl train`.
    """
    run = Run(Path(out).expanduser())
    run.check_free(resume=resume, overwrite=overwrite)
    if start_from == ZERO_SHOT:
        raise UserError("zero-shot has learned nothing to add to: train a new model.")
    chosen = resolve_settings(run if resume else None, **settings)
    saved_split = run.saved_split() if resume else None
    # The papers' recipes, and the models of the broad vocabulary, need a split made for them.
    needs_split = chosen.as_published or chosen.vocabulary == "broad" or saved_split is not None
    keep_whole = start_from is not None or not needs_split
    if not isinstance(data, Dataset):
        data = load_dataset(
            data,
            columns=reading_options(columns, skip_bad_photos),
            seed=chosen.seed,
            saved_split=saved_split,
            keep_whole=keep_whole,
        )
    for note in data.notes:
        log.info(note)
    data = require_readable(data, skip_bad=skip_bad_photos)
    is_whole = keep_whole and len(data.split("train")) == len(data.samples)
    for sentence in [] if is_whole or start_from else unmeasurable_figures(data):
        log.warning(sentence)

    # Imported only now, so that a mistake in the data is reported without waiting for torch.
    from czsl_core.models.checkpoint import load_checkpoint
    from czsl_core.predictor import Predictor
    from czsl_core.training import addition, trainer

    backbone = chosen.backbone
    if start_from is None:
        trainer.train(
            data, chosen, run.folder, resume=resume, overwrite=overwrite, fast=fast,
            cross_validate=is_whole,
        )  # fmt: skip
    elif not (resume and run.finished):
        given = None if backbone == DEFAULT_BACKBONE else backbone
        backbone = addition.train_from(start_from, data, run, backbone=given, fast=fast)
    predictor = Predictor(load_checkpoint(run.folder, backbone=backbone, fast=fast))
    record = predictor.model.record
    if record.calibration.classifier and record.held_out and not record.held_out.beats_zero_shot:
        log.warning("Training did not help: on held-out photos zero-shot does at least as well.")
    return predictor


def resolve_settings(resumed: Run | None, **given: Any) -> Settings:
    """The given settings, over those of the resumed run or else of the preset."""
    plan = resumed.plan() if resumed else None
    if plan and given.get("method", plan.settings.method) == plan.settings.method:
        given = asdict(plan.settings) | given
    return make_settings(**given)
