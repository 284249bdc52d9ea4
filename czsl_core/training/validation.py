"""What validation measures after an epoch, and the one number that epochs are compared by."""

from statistics import mean

from czsl_core.evaluation.evaluator import Evaluator, World
from czsl_core.methods.settings import Settings
from czsl_core.metrics import Metrics
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary


def epoch_worlds(settings: Settings, vocabulary: Vocabulary) -> tuple[World, ...]:
    """The open world too, where it costs no more text than the model needs anyway."""
    cheap = settings.words == "offsets" and len(vocabulary) <= MAX_SAVED_PAIRS
    return ("closed", "open") if cheap and not settings.as_published else ("closed",)


def measure(evaluator: Evaluator, worlds: tuple[World, ...]) -> dict[str, Metrics]:
    return {world: evaluator.run(world).metrics for world in worlds}


def selection_score(metrics: dict[str, Metrics]) -> float:
    """The worlds' mean AUC or, where the photos cannot give one, accuracy."""
    return mean(
        next(v for v in (m.auc, m.seen, m.unseen) if v is not None) for m in metrics.values()
    )
