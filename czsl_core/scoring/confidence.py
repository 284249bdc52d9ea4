"""Whether an answer is sure, and if not, why."""

from dataclasses import dataclass

from czsl_core.errors import UserError
from czsl_core.models.record import Thresholds
from czsl_core.prediction import Prediction
from czsl_core.vocabulary import Vocabulary

UNFAMILIAR = "The photo is unlike those that the model learned."
_MANY_ATTRIBUTES = 50


@dataclass(frozen=True)
class Confidence:
    """What one photo's answer must meet to be sure."""

    thresholds: Thresholds
    is_familiar: bool = True
    """The photo is like the model's training photos."""
    judges_new_words: bool = True
    """False where the user chose the words: the backbone knows more than the training photos."""

    def doubt(self, prediction: Prediction) -> str | None:
        """The reason not to be sure, if there is one."""
        pair, object_ = prediction.pairs[0], prediction.objects[0]
        if not self.is_familiar and (self.judges_new_words or not pair.new):
            return UNFAMILIAR
        if pair.score < (least := self.thresholds.pair):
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
    words: Vocabulary, fitted: Thresholds | None, min_score: float | None
) -> Thresholds:
    """The user's threshold, else the one fitted on held-out photos, else more likely than not."""
    if min_score is not None:
        check_min_score(min_score)
        return Thresholds(pair=min_score)
    return fitted or (
        Thresholds(object=0.5) if has_several_right_answers(words) else Thresholds(pair=0.5)
    )
