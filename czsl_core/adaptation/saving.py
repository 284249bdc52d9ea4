"""Writing an adapted model to a folder of its own."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from czsl_core.backbones import local_source
from czsl_core.errors import UserError
from czsl_core.models.checkpoint import save_checkpoint
from czsl_core.models.model import Model
from czsl_core.models.record import (
    CARD_FILE,
    CONFIG_FILE,
    LOCAL_BACKBONE_FILE,
    RUN_FOLDER,
    read_record,
)
from czsl_core.runtime.files import write_atomically


def check_free(out: Path, *, overwrite: bool) -> None:
    """Only an earlier adapted model may be replaced, and only if that is asked for."""
    if any(path.is_file() for path in (out, *out.parents)):
        raise UserError(f"'{out}' is a file, or lies inside one: give a folder for the model.")
    if not any((out / name).exists() for name in (CONFIG_FILE, CARD_FILE, RUN_FOLDER)):
        return
    if not _holds_adapted_model(out):
        raise UserError(
            f"'{out}' holds a trained model, or files that one would replace: use another folder."
        )
    if not overwrite:
        raise UserError(
            f"'{out}' already holds an adapted model.",
            hint="Add --overwrite to replace it, or choose another --out.",
        )


def save_adapted(model: Model, out: Path, *, overwrite: bool) -> Model:
    """The folder is a whole checkpoint, which does not need the original model."""
    check_free(out, overwrite=overwrite)
    text = model.method.prompts.saved_text
    record = save_checkpoint(out, model.record, model.weights, text, model.photos, model.statistics)
    if local := model.backbone_source and local_source(model.backbone_source):
        (out / RUN_FOLDER).mkdir(exist_ok=True)
        write_atomically(out / LOCAL_BACKBONE_FILE, json.dumps(local))
    return replace(model, name=out.resolve().name, record=record)


def _holds_adapted_model(folder: Path) -> bool:
    with suppress(UserError):
        return read_record(folder).adaptation is not None
    return False
