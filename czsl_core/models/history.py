"""What a run records of each epoch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    loss: float
    closed_auc: float | None
    open_auc: float | None
    validation_score: float | None
    """What epochs are compared by. None without validation photos."""
    kept: bool
    seconds: float
