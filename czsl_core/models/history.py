"""What a run records of each epoch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    loss: float
    closed_auc: float | None
    open_auc: float | None
    merit: float | None
    """The validation score that epochs are compared by. None without validation photos."""
    kept: bool
    seconds: float
