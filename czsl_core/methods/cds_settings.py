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
    """Passes over the training photos. The first warms up the clusters."""
    branches: str = "cao"
    """cao for all three branches, or c for the composition branch alone (SPM)."""
    width: Annotated[int, Field(ge=0, le=2_048)] = 64
    """Of the adapters; 0 is the image tower's own."""
    heads: SmallCount = 2
    """Attention heads in each adapter."""
    attention_dropout: Dropout = 0.0
    """Inside the adapters' attention."""
    specificity: Literal["learned", "diversity", "none"] = "learned"
    """CDS: the whole method, its DDS ablation, or 3branch."""
    alpha: Share = 0.5
    """CDS: the composition branch's share (Eq. 14 and 17)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.branches) not in ({"c"}, set("cao")):
            raise UserError("CDS has three branches: set branches to cao, or to c for SPM.")
