"""What validation measures after an epoch, and the one number that epochs are compared by."""

from statistics import mean

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.metrics import Metrics, World
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol
from czsl_core.vocabulary import MAX_SAVED_PAIRS


def epoch_worlds(model: Model) -> tuple[World, ...]:
    """The open world too, where it costs no more text than the model needs anyway."""
    method = model.method
    is_cheap = method.settings.words == "offsets" and len(method.vocabulary) <= MAX_SAVED_PAIRS
    is_published = model.record.protocol is Protocol.PUBLISHED
    return ("closed", "open") if is_cheap and not is_published else ("closed",)


def measure(evaluator: Evaluator, worlds: tuple[World, ...]) -> dict[str, Metrics]:
    return {world: evaluator.run(world).metrics for world in worlds}


def selection_score(metrics: dict[str, Metrics]) -> float:
    """The worlds' mean AUC or, where the photos cannot give one, accuracy."""
    return mean(
        next(v for v in (m.auc, m.seen, m.unseen) if v is not None) for m in metrics.values()
    )
