"""CDS-CZSL's own settings. They stand apart from cds.py so that `--help` needs no torch."""

from typing import Annotated, Literal

from pydantic import Field

from czsl_core.errors import UserError
from czsl_core.methods.settings import (
    Count,
    Dropout,
    FrozenTowerSettings,
    HeadSettings,
    Share,
    SmallCount,
    checked,
)


@checked
class CdsSettings(HeadSettings, FrozenTowerSettings):
    epochs: Count = 8
    """The number of passes over the training photos. The first is a warm-up for the clusters."""
    branches: str = "cao"
    """The branches to use: cao for all three, or c for the composition branch alone (the paper's
    SPM ablation).
    """
    width: Annotated[int, Field(ge=0, le=2_048)] = 64
    """The width of the adapters. With 0, it is the image tower's width."""
    heads: SmallCount = 2
    """The number of attention heads in each adapter."""
    attention_dropout: Dropout = 0.0
    """The dropout rate inside the adapters' attention."""
    specificity: Literal["learned", "diversity", "none"] = "learned"
    """CDS: the variant to train, which is the full method or the paper's DDS or 3branch ablation.
    """
    alpha: Share = 0.5
    """CDS: the weight of the composition branch (Eq. 14 and 17)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.branches) not in ({"c"}, set("cao")):
            raise UserError("CDS has three branches: set branches to cao, or to c for SPM.")
