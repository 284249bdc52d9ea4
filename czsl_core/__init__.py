"""Compositional zero-shot recognition: name the object in a photo and its state.

`load` and `train` give a predictor, `evaluate` measures one, and `search` and `review` work on a
collection of photos. Each is imported when it is first used, so importing this needs no torch.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl_core.errors import UserError

if TYPE_CHECKING:
    from czsl_core.collection.review import review
    from czsl_core.collection.search import search
    from czsl_core.evaluation.api import evaluate
    from czsl_core.predictor import Predictor
    from czsl_core.training.api import train

__all__ = ["UserError", "evaluate", "load", "review", "search", "train"]

_HOMES = {
    "evaluate": "evaluation.api",
    "review": "collection.review",
    "search": "collection.search",
    "train": "training.api",
}


def load(
    model: str | Path = "cams",
    *,
    backbone: str | None = None,
    device: str | None = None,
    fast: bool | None = None,
) -> "Predictor":
    """Load `zero-shot`, a shipped model, a checkpoint folder or a Hub repo.

    `backbone` chooses zero-shot's backbone, or says where a trained model's is. On an x86
    processor the frozen blocks run in int8, unless `fast` is False, which gives float32.
    """
    from czsl_core.models.lookup import load_model

    loaded = load_model(model, backbone=backbone, device=device, fast=fast)

    from czsl_core.predictor import Predictor

    return Predictor(loaded)


def __getattr__(name: str) -> Any:
    """Import a function, or a module such as `heatmaps`, on first use."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
