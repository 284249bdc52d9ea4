"""The flags of every command that uses a model."""

from dataclasses import dataclass

from czsl_core.cli.fast_flag import Fast
from czsl_core.models.lookup import DEFAULT_MODEL


@dataclass(kw_only=True)
class ModelOptions:
    model: str = DEFAULT_MODEL
    """zero-shot, baseline, cams, cds, shoes-baseline, shoes-cams, a folder or a Hub repo."""
    backbone: str | None = None
    """zero-shot's backbone, or where a trained model's is on this machine."""
    low: float | None = None
    """Drop unseen pairs below this, in place of the filter's validated threshold."""
    high: float | None = None
    """Drop unseen pairs above this, in place of the filter's validated threshold."""
    min_score: float | None = None
    """The least score of a sure answer, from 0 to 1, in place of the validated one."""
    fast: Fast = None
    json: bool = False
    """Print JSON, not tables."""
