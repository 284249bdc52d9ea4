"""The last layer of a branch, from a head's width into the space shared with text."""

from torch import Tensor, nn

from czsl_core.errors import UserError
from czsl_core.methods.base import unit
from czsl_core.methods.settings import HeadSettings


class Projection(nn.Module):
    def __init__(self, width: int, embedding_width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.residual = settings.residual
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(settings.dropout)
        self.linear = nn.Linear(width, embedding_width)
        if self.residual:
            nn.init.zeros_(self.linear.weight)
            nn.init.zeros_(self.linear.bias)

    def forward(self, summary: Tensor, pooled: Tensor) -> Tensor:
        """A head's summary (B, W) and the tower's unit embedding (B, D) to a unit one (B, D)."""
        projected = self.linear(self.dropout(self.norm(summary)))
        if not self.residual:
            return unit(projected)
        # Scaled to a unit vector's elements, or one Adam step would swamp the pooled embedding.
        return unit(pooled + projected.float() * pooled.shape[-1] ** -0.5)


def head_width(settings: HeadSettings, tower_width: int, *head_counts: str) -> int:
    """The heads' width, which each named number of attention heads must divide."""
    width = settings.width or tower_width
    for name in head_counts:
        if width % getattr(settings, name):
            raise UserError(f"The setting {name} must divide the width, {width}: change either.")
    return width
