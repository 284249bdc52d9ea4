"""CAMS's own settings. They stand apart from cams.py so that `--help` needs no torch."""

from typing import Annotated

from pydantic import Field

from czsl_core.methods.settings import HeadSettings, Share, SmallCount, Weight, checked


@checked
class CamsSettings(HeadSettings):
    latents: Annotated[int, Field(ge=1, le=512)] = 8
    """CAMS: the number of latent units."""
    space_heads: SmallCount = 4
    """CAMS: the number of attention heads in each of the attribute, object and composition spaces.
    """
    space_expansion: Annotated[int, Field(ge=1, le=8)] = 2
    """CAMS: how many times wider than the latent units the feed-forward layers are."""
    class_token: bool = False
    """CAMS: let the latent units attend to the class token, if there is one, as well as to the
    patches.
    """
    gate: bool = True
    """CAMS: gate the cross-attention (Eq. 5)."""
    beta: Share = 0.5
    """CAMS: the weight of the global branch relative to the composition branch (Eq. 14)."""
    primitive_loss: Weight = 0.5
    """CAMS: the weight of the attribute and object losses (Eq. 13)."""
    diversity_loss: Weight = 0.0
    """CAMS: the weight of a loss that keeps the latent units looking at different patches."""
