"""Whether an answer is sure, and if not, why."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from czsl_core.errors import UserError
from czsl_core.models.record import SureThresholds
from czsl_core.prediction import PairScore, WordScore
from czsl_core.scoring.novelty import Novelty
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.vocabulary import Vocabulary

UNFAMILIAR = "The photo is unlike those that the model learned."
OUTSIDE_THE_WORDS = "The photo seems to show something that is not among the words."
TYPED_OBJECTS_MAY_TRAIL = 3.5
"""The logits by which a near-synonym of a typed object may suit the photo better.

Of three sets of real photos with their own objects typed, 94% or more of each stayed within this.
"""
_MANY_ATTRIBUTES = 50


class Checks(NamedTuple):
    """Masks (1,) of what a sure answer needs. An export traces them, so they are tensors."""

    is_familiar: Tensor
    is_within_words: Tensor
    has_pair_score: Tensor
    has_object_score: Tensor

    @property
    def is_recognised(self) -> Tensor:
        return self.is_familiar & self.is_within_words

    @property
    def is_sure(self) -> Tensor:
        return self.is_recognised & self.has_pair_score & self.has_object_score


@dataclass(frozen=True)
class Confidence:
    """What one photo's answer must meet to be sure."""

    thresholds: SureThresholds
    novelty: Novelty
    is_within_words: Tensor
    """No everyday object suits the photo far better than all of the typed ones."""
    judges_new_words: bool
    """False where the user chose the words: the backbone knows more than the training photos."""

    def check(self, probabilities: Tensor, grid: PairGrid) -> Checks:
        """From the photo's probabilities (A, O) of the grid's pairs."""
        score, best = probabilities.flatten().max(0, keepdim=True)
        is_seen = torch.tensor(grid.vocabulary.seen_mask)[best]
        novelty, least = self.novelty, self.thresholds
        is_familiar = (is_seen & novelty.is_familiar.cpu()) | (
            ~is_seen & novelty.is_familiar_as_new_pair.cpu()
        )
        if not self.judges_new_words:
            is_familiar = is_familiar | torch.tensor(grid.has_unphotographed_word)[best]
        return Checks(
            is_familiar,
            self.is_within_words.cpu(),
            score >= torch.where(is_seen, least.of_pair(seen=True), least.of_pair(seen=False)),
            probabilities.sum(0).amax(0, keepdim=True) >= least.object,
        )

    def doubt(self, checks: Checks, pair: PairScore, object_: WordScore) -> str | None:
        """The reason not to be sure of this best pair and best object, if there is one."""
        if not checks.is_familiar:
            return UNFAMILIAR
        if not checks.is_within_words:
            return OUTSIDE_THE_WORDS
        if not checks.has_pair_score:
            least = self.thresholds.of_pair(seen=pair.seen)
            return f"The best pair's score, {pair.score:.0%}, is below {least:.0%}."
        if not checks.has_object_score:
            least = self.thresholds.object
            return f"The best object's score, {object_.score:.0%}, is below {least:.0%}."
        return None


def has_several_right_answers(words: Vocabulary) -> bool:
    """Whether many attributes can hold at once, so that even a right pair has a small score."""
    return bool(words.groups) or len(words.attributes) > _MANY_ATTRIBUTES


def check_min_score(min_score: float | None) -> None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"The least score is {min_score}: use a probability, from 0 to 1.")


def thresholds_for(
    words: Vocabulary, fitted: SureThresholds | None, min_score: float | None
) -> SureThresholds:
    """The user's threshold, else the one fitted on held-out photos, else more likely than not."""
    if min_score is not None:
        check_min_score(min_score)
        return SureThresholds(pair=min_score)
    if fitted:
        return fitted
    return SureThresholds(object=0.5) if has_several_right_answers(words) else SureThresholds(0.5)
