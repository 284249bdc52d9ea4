"""Whether a prediction is confident, and if not, why."""

from typing import NamedTuple

import torch
from torch import Tensor

from czsl_core.errors import UserError
from czsl_core.models.record import ConfidenceThresholds
from czsl_core.prediction import PairScore, WordScore
from czsl_core.vocabulary import Vocabulary

OUT_OF_DISTRIBUTION = "The photo is out of distribution: it is unlike the model's training photos."
OUTSIDE_THE_VOCABULARY = "The photo seems to show something that is not in the vocabulary."
_MANY_ATTRIBUTES = 50


class Checks(NamedTuple):
    """Masks (B,) of what a confident prediction needs. They are tensors so that they export."""

    is_in_distribution: Tensor
    is_in_vocabulary: Tensor
    """No built-in object suits the photo far better than all of the typed ones."""
    has_pair_score: Tensor
    has_object_score: Tensor

    @property
    def is_recognised(self) -> Tensor:
        return self.is_in_distribution & self.is_in_vocabulary

    @property
    def is_confident(self) -> Tensor:
        return self.is_recognised & self.has_pair_score & self.has_object_score


def reaches_thresholds(
    thresholds: ConfidenceThresholds, pair_score: Tensor, is_seen: Tensor, object_score: Tensor
) -> tuple[Tensor, Tensor]:
    """Masks (B,) of the photos whose best pair, and whose best object, score highly enough."""
    of_pair = torch.where(is_seen, thresholds.of_pair(seen=True), thresholds.of_pair(seen=False))
    return pair_score >= of_pair, object_score >= thresholds.object


def doubt(
    checks: Checks, thresholds: ConfidenceThresholds, pair: PairScore, object_: WordScore
) -> str | None:
    """Why one photo's best pair and best object are not confident, if they are not."""
    if not checks.is_in_distribution:
        return OUT_OF_DISTRIBUTION
    if not checks.is_in_vocabulary:
        return OUTSIDE_THE_VOCABULARY
    if not checks.has_pair_score:
        threshold = thresholds.of_pair(seen=pair.seen)
        return (
            f"The best pair's score, {pair.score:.0%}, is below the threshold of {threshold:.0%}."
        )
    if not checks.has_object_score:
        return (
            f"The best object's score, {object_.score:.0%}, is below the threshold of "
            f"{thresholds.object:.0%}."
        )
    return None


def has_several_right_answers(words: Vocabulary) -> bool:
    """Whether many attributes can hold at once, so that even a right pair has a small score."""
    return bool(words.groups) or len(words.attributes) > _MANY_ATTRIBUTES


def check_min_score(min_score: float | None) -> None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"The confidence threshold is {min_score}: use a probability, from 0 to 1.")


def thresholds_for(
    words: Vocabulary, fitted: ConfidenceThresholds | None, min_score: float | None
) -> ConfidenceThresholds:
    """The user's threshold, else the one fitted on held-out photos, else more likely than not."""
    if min_score is not None:
        check_min_score(min_score)
        return ConfidenceThresholds(pair=min_score)
    if fitted:
        return fitted
    if has_several_right_answers(words):
        return ConfidenceThresholds(object=0.5)
    return ConfidenceThresholds(pair=0.5)
