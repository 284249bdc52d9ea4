"""`czsl_core.train`, which the command line and the page call too."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl_core.data.checks import require_readable, unmeasurable_figures
from czsl_core.data.dataset import Dataset
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.training.run import Run

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

log = logging.getLogger(__name__)


def train(
    data: "Sources | Dataset",
    out: str | Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool = False,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    **settings: Any,
) -> "Predictor":
    """Train a model on labelled photos, save it in `out`, and return it.

    Args:
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        out: the folder for the checkpoint.
        resume: go on from the last whole epoch of the run in `out`, with its settings.
        overwrite: replace the run in `out`.
        fast: on a CPU, encode the photos in int8.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        settings: `method`, `preset`, `epochs`, or any other setting of `czsl train`.
    """
    run = Run(Path(out).expanduser())
    run.check_free(resume=resume, overwrite=overwrite)
    chosen = resolve_settings(run if resume else None, **settings)
    if not isinstance(data, Dataset):
        saved_split = run.saved_split() if resume else None
        data = load_dataset(data, columns=columns, seed=chosen.seed, saved_split=saved_split)
    for note in data.notes:
        log.info(note)
    data = require_readable(data, skip_bad=skip_bad_photos)
    for sentence in unmeasurable_figures(data):
        log.warning(sentence)

    # Imported only now, so that a mistake in the data is reported without waiting for torch.
    from czsl_core.models.checkpoint import load_checkpoint
    from czsl_core.predictor import Predictor
    from czsl_core.training import trainer

    trainer.train(data, chosen, run.folder, resume=resume, overwrite=overwrite, fast=fast)
    return Predictor(load_checkpoint(run.folder, backbone=chosen.backbone, fast=fast))


def resolve_settings(resumed: Run | None, **given: Any) -> Settings:
    """The given settings, over those of the resumed run or else of the preset."""
    plan = resumed.plan() if resumed else None
    if plan and given.get("method", plan.settings.method) == plan.settings.method:
        given = asdict(plan.settings) | given
    return make_settings(**given)
