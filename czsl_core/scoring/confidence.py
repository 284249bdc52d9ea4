"""Whether an answer is sure, and if not, why."""

from dataclasses import dataclass

from czsl_core.errors import UserError
from czsl_core.models.record import SureThresholds
from czsl_core.prediction import Prediction
from czsl_core.scoring.novelty import Novelty
from czsl_core.vocabulary import Vocabulary

UNFAMILIAR = "The photo is unlike those that the model learned."
OUTSIDE_THE_WORDS = "The photo seems to show something that is not among the words."
TYPED_OBJECTS_MAY_TRAIL = 5.5
"""The logits by which a near-synonym of a typed object may suit the photo better.

On real photos with their own objects typed, 99% stayed within about this many.
"""
_MANY_ATTRIBUTES = 50


@dataclass(frozen=True)
class Confidence:
    """What one photo's answer must meet to be sure."""

    thresholds: SureThresholds
    novelty: Novelty
    judges_new_words: bool = True
    """False where the user chose the words: the backbone knows more than the training photos."""
    is_within_words: bool = True
    """No everyday object suits the photo far better than all of the typed ones."""

    def doubt(self, prediction: Prediction) -> str | None:
        """The reason not to be sure, if there is one."""
        pair, object_ = prediction.pairs[0], prediction.objects[0]
        novelty = self.novelty
        is_familiar = novelty.is_familiar if pair.seen else novelty.is_familiar_as_new_pair
        if not is_familiar and (self.judges_new_words or not pair.new):
            return UNFAMILIAR
        if not self.is_within_words:
            return OUTSIDE_THE_WORDS
        if pair.score < (least := self.thresholds.of_pair(seen=pair.seen)):
            return f"The best pair's score, {pair.score:.0%}, is below {least:.0%}."
        if object_.score < (least := self.thresholds.object):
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
