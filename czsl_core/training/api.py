"""`czsl_core.train`, which the command line and the page call too."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.checks import require_readable, unmeasurable_figures
from czsl_core.data.dataset import Dataset
from czsl_core.data.loading import Columns, Sources, load_dataset, reading_options
from czsl_core.errors import UserError
from czsl_core.methods import AUTO, ZERO_SHOT
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.lookup import SHIPPED
from czsl_core.training.run import Run
from czsl_core.vocabulary import parse_groups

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
    fast: bool | None = None,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    **settings: Any,
) -> "Predictor":
    """Train a model on labelled photos, save it in `out`, and return it.

    Data with no validation photos is cross-validated, and the model learns every training photo.

    Args:
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        out: the folder for the checkpoint.
        start_from: a model to add these photos to. It keeps its own settings and weights.
        resume: go on with the stopped run in `out`, with its settings.
        overwrite: replace the run in `out`.
        fast: whether to encode the photos in int8. By default they are on an x86 processor.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        settings: `method`, `preset`, `epochs`, or any other setting of `czsl train`.
    """
    run = Run(Path(out).expanduser())
    run.check_free(resume=resume, overwrite=overwrite)
    plan = run.plan() if resume else None
    start = plan.start_from if plan else None
    if start_from is not None:
        start = _start(start_from)
    chosen = resolve_settings(run if resume else None, **settings)
    if start and not plan and chosen != make_settings(AUTO, backbone=chosen.backbone):
        log.warning("The model keeps its own settings, so those that were given are not used.")
    saved_split = plan.split if plan else None
    needs_split = not start and (chosen.needs_validation_split or saved_split is not None)
    if not isinstance(data, Dataset):
        data = load_dataset(
            data,
            columns=reading_options(columns, skip_bad_photos),
            seed=chosen.seed,
            saved_split=saved_split,
            keep_whole=not needs_split,
            groups=_groups(chosen),
        )
    for note in data.notes:
        log.info(note)
    data = require_readable(data, skip_bad=skip_bad_photos)
    for sentence in unmeasurable_figures(data) if data.split("val") and not start else []:
        log.warning(sentence)

    # Imported only now, so that a mistake in the data is reported without waiting for torch.
    from czsl_core.models.checkpoint import load_checkpoint
    from czsl_core.predictor import Predictor
    from czsl_core.training import trainer

    trainer.train(
        data, chosen, run.folder, start_from=start, resume=resume, overwrite=overwrite, fast=fast
    )
    plan = run.plan()
    assert plan is not None
    saved = load_checkpoint(run.folder, backbone=plan.settings.backbone, fast=bool(plan.fast))
    predictor = Predictor(saved)
    answers = predictor.model.record.first_answers
    if answers and not answers.overall.beats_zero_shot:
        log.warning("Training did not help: on held-out photos zero-shot does at least as well.")
    return predictor


def _groups(settings: Settings) -> dict[str, str]:
    """The fields within which a later source's label replaces an earlier one's."""
    built_in = broad_vocabulary().group_of if settings.vocabulary == "broad" else {}
    return built_in | parse_groups(settings.groups)


def _start(model: str | Path) -> str:
    """The model to add photos to, under a name that holds in any working folder."""
    if model == ZERO_SHOT:
        raise UserError(
            "zero-shot is not a trained model, so photos cannot be added to it: train a new model."
        )
    is_folder = model not in SHIPPED and Path(model).expanduser().is_dir()
    return str(Path(model).expanduser().resolve()) if is_folder else str(model)


def resolve_settings(resumed: Run | None, **given: Any) -> Settings:
    """The given settings, over those of the resumed run or else of the preset."""
    plan = resumed.plan() if resumed else None
    if plan and given.get("method", plan.settings.method) == plan.settings.method:
        given = asdict(plan.settings) | given
    settings = make_settings(**{"method": AUTO} | given)
    if unused := sorted(given.keys() - asdict(settings).keys()):
        if given.get("method", AUTO) == AUTO:
            raise UserError(
                f"The setting {unused[0]} belongs to a method that auto does not configure: name "
                "that method.",
                hint="Add --method; 'czsl train --method NAME --help' lists its settings.",
            )
        log.warning("%s has no setting %s, so it is not used.", settings.method, ", ".join(unused))
    return settings
