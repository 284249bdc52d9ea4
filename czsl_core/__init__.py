"""Compositional zero-shot recognition: name the object in a photo and its state."""

from pathlib import Path
from typing import TYPE_CHECKING

from czsl_core.errors import UserError

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

__all__ = ["UserError", "load"]


def load(
    model: str | Path = "cams", *, backbone: str | None = None, device: str | None = None
) -> "Predictor":
    """Load `zero-shot`, a shipped model, a checkpoint folder or a Hub repo.

    `backbone` chooses zero-shot's backbone, or says where a trained model's is.
    """
    from czsl_core.models.lookup import load_model

    loaded = load_model(model, backbone=backbone, device=device)

    from czsl_core.predictor import Predictor

    return Predictor(loaded)
