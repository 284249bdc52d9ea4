"""What a run records of each epoch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    loss: float
    closed_auc: float | None
    open_auc: float | None
    merit: float | None
    """What the kept epoch is chosen by. None without validation photos."""
    kept: bool
    seconds: float
