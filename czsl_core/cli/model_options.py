"""The flags of every command that uses a model."""

from dataclasses import dataclass

from czsl_core.cli.fast_flag import Fast
from czsl_core.models.lookup import DEFAULT_MODEL


@dataclass(kw_only=True)
class ModelOptions:
    model: str = DEFAULT_MODEL
    """The model to use: zero-shot, baseline, cams, cds, shoes-baseline, shoes-cams, shoes-cds,
    a checkpoint folder or a Hub repo.
    """
    backbone: str | None = None
    """The backbone for zero-shot, or the path of a trained model's backbone on this machine."""
    low: float | None = None
    """Remove the unseen pairs whose filter value is below this threshold. By default, the threshold
    that was chosen on validation photos is used.
    """
    high: float | None = None
    """Remove the unseen pairs whose filter value is above this threshold. By default, the threshold
    that was chosen on validation photos is used.
    """
    min_score: float | None = None
    """The confidence threshold, from 0 to 1: a prediction with a lower probability is not
    confident. By default, the model's own threshold is used.
    """
    fast: Fast = None
    json: bool = False
    """Print JSON instead of tables."""
