"""Frozen image-text models. Each is loaded once a process, and shared by every method."""

import logging
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_core.errors import UserError

if TYPE_CHECKING:
    import torch

    from czsl_core.backbones.base import Backbone

log = logging.getLogger(__name__)
_TINY = ("tiny-siglip", "tiny-clip")
_ACTIVATION = "the wrong activation"
_PIXELS = "photos resized differently from its configuration"
_SPACING = "no spaces between words"
_loading = threading.Lock()


def load_backbone(
    source: str,
    device: "torch.device | str | None" = None,
    *,
    fast: bool | None = None,
    fingerprint: str | None = None,
    image_size: int = 0,
) -> "Backbone":
    """Load a backbone, or return the one that is already loaded.

    Args:
        source: a SigLIP or CLIP repo or folder in transformers' format, an open_clip
            `NAME[:TAG|FILE]`, `tiny-siglip` or `tiny-clip`.
        fast: whether to run the frozen blocks in int8, which needs an x86 processor. By default
            they do wherever that is faster.
        fingerprint: that of a model trained on this source. Some were trained before CLIP's
            activation or SigLIP 2's input was corrected, and they get what they trained on.
        image_size: the side in pixels at which photos are read, if not the backbone's own.
    """
    from czsl_core.backbones.fast import in_runtime
    from czsl_core.runtime.device import pick_device

    device = str(pick_device(device))
    with _loading:
        backbone = _load(source, device)
        if fingerprint not in (None, backbone.fingerprint):
            backbone = _as_trained(source, device, fingerprint) or backbone
        return _at_size(in_runtime(backbone, fast), image_size)


def _as_trained(source: str, device: str, fingerprint: str | None) -> "Backbone | None":
    """The backbone with the mistake that gives it this fingerprint, if one does."""
    for mistake in (_ACTIVATION,) if _is_open_clip(source) else (_PIXELS, _SPACING):
        backbone = _load(source, device, mistake)
        if backbone.fingerprint == fingerprint:
            log.warning(
                "This model was trained on %s with %s. It still gives the same predictions, and "
                "training it again should give better ones.",
                backbone.name,
                mistake,
            )
            return backbone
    return None


@cache
def _at_size(backbone: "Backbone", image_size: int) -> "Backbone":
    is_own = image_size in (0, backbone.image_size)
    return backbone if is_own else backbone.at_image_size(image_size)


def local_source(source: str) -> str | None:
    """The source with an absolute path, if it names something on this machine."""
    architecture, _, weights = source.partition(":")
    if Path(source).is_dir():
        return str(Path(source).resolve())
    return f"{architecture}:{Path(weights).resolve()}" if Path(weights).is_file() else None


def public_name(source: str) -> str:
    """What a checkpoint may say of a backbone: never a path."""
    return f"local:{Path(source).name}" if local_source(source) else source


def _is_open_clip(source: str) -> bool:
    return not (source in _TINY or Path(source).is_dir() or "/" in source.partition(":")[0])


@cache
def _load(source: str, device: str, mistake: str | None = None) -> "Backbone":
    name = public_name(source)
    try:
        if source in _TINY:
            from czsl_core.backbones.tiny import load_tiny

            backbone = load_tiny(source)
        elif _is_open_clip(source):
            from czsl_core.backbones.clip import load_clip, with_right_activation

            backbone = load_clip(source if mistake else with_right_activation(source), name)
        else:
            backbone = _load_transformers_format(source, name, mistake)
    except UserError:
        raise
    except Exception as error:  # Three libraries and their HTTP clients, each with its own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise UserError(
            f"The backbone '{source}' could not be downloaded or read ({cause}): check its name "
            "and your connection, or use a local copy.",
            hint="Give the copy with --backbone.",
        ) from error
    backbone.model.to(device)
    return backbone


def _load_transformers_format(source: str, name: str, mistake: str | None) -> "Backbone":
    from czsl_core.backbones.pretrained import Pretrained

    files = Pretrained(source)
    kind = files.config.get("model_type", "unknown")
    if kind == "siglip":
        from czsl_core.backbones.siglip import load_siglip

        return load_siglip(files, name, own_pixels=mistake is None, space_words=mistake != _SPACING)
    if kind == "clip":
        from czsl_core.backbones.clip_conversion import load_transformers_clip

        return load_transformers_clip(files, name)
    raise UserError(
        f"The type of '{source}' is '{kind}': use a SigLIP or CLIP model in transformers' format "
        "(of SigLIP 2, one with a fixed resolution), or an open_clip name such as ViT-B-32."
    )
