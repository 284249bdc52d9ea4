"""Finding and loading a model by its name, its folder or its Hub repo."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.models.record import CONFIG_FILE
from czsl_core.runtime.paths import assets_dir

if TYPE_CHECKING:
    from czsl_core.models.model import Model

log = logging.getLogger(__name__)

GENERAL_MODELS = ("baseline", "cams", "cds")
SHOE_MODELS = ("shoes-baseline", "shoes-cams", "shoes-cds")
SHIPPED = (*GENERAL_MODELS, *SHOE_MODELS)
DEFAULT_MODEL = "cams"


def find_checkpoint(model: str | Path) -> Path:
    """The folder of a shipped model, a local checkpoint or a Hub repo, in that order."""
    if model in SHIPPED:
        if Path(model, CONFIG_FILE).is_file():
            log.warning(
                "Using the shipped model '%s'. For the one in this folder, write ./%s.",
                model,
                model,
            )
        return assets_dir() / "models" / str(model)
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if (
        isinstance(model, str)
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model)
        and not path.parent.is_dir()
    ):
        from czsl_core.models.hub import download_checkpoint

        return download_checkpoint(model)
    raise UserError(
        f"There is no model '{model}': use zero-shot, {', '.join(SHIPPED)}, a checkpoint folder or "
        "a Hub repo such as user/name."
    )


def load_model(
    model: str | Path,
    *,
    backbone: str | None = None,
    device: str | None = None,
    fast: bool | None = None,
) -> "Model":
    folder = None if model == ZERO_SHOT else find_checkpoint(model)

    from czsl_core.backbones import load_backbone
    from czsl_core.models.checkpoint import load_checkpoint
    from czsl_core.models.model import Model

    if folder is None:
        frozen = load_backbone(backbone or DEFAULT_BACKBONE, device, fast=fast)
        return Model.zero_shot(frozen).with_focus()
    loaded = load_checkpoint(folder, backbone=backbone, device=device, fast=fast)
    return loaded if Path(model).expanduser().is_dir() else replace(loaded, name=str(model))
