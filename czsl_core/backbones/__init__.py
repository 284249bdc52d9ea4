"""Frozen image-text models. Each is loaded once a process, and shared by every method."""

import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_core.errors import UserError

if TYPE_CHECKING:
    import torch

    from czsl_core.backbones.base import Backbone

_loading = threading.Lock()


def load_backbone(
    source: str, device: "torch.device | str | None" = None, *, fast: bool = False
) -> "Backbone":
    """A SigLIP repo or folder, an open_clip `NAME[:TAG|FILE]`, `tiny-siglip` or `tiny-clip`."""
    from czsl_core.runtime.device import pick_device

    with _loading:
        return _load(source, str(device or pick_device()))


def local_source(source: str) -> str | None:
    """The source with an absolute path, if it names something on this machine."""
    architecture, _, weights = source.partition(":")
    if Path(source).is_dir():
        return str(Path(source).resolve())
    return f"{architecture}:{Path(weights).resolve()}" if Path(weights).is_file() else None


def public_name(source: str) -> str:
    """What a checkpoint may say of a backbone: never a path."""
    return f"local:{Path(source).name}" if local_source(source) else source


@cache
def _load(source: str, device: str) -> "Backbone":
    try:
        if source in ("tiny-siglip", "tiny-clip"):
            from czsl_core.backbones.tiny import load_tiny

            backbone = load_tiny(source)
        elif Path(source).is_dir() or "/" in source.partition(":")[0]:
            from czsl_core.backbones.siglip import load_siglip

            backbone = load_siglip(source, public_name(source))
        else:
            from czsl_core.backbones.clip import load_clip

            backbone = load_clip(source, public_name(source))
    except UserError:
        raise
    except Exception as error:  # Three libraries and their HTTP clients, each with its own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise UserError(
            f"The backbone '{source}' could not be downloaded or read ({cause}): check its name "
            "and your connection, or give a local copy with --backbone."
        ) from error
    backbone.model.to(device)
    return backbone
