"""Why a prediction is confident or not, with the figure that decides it."""

from czsl_core.ranking import Ranking
from czsl_core.ui.components.markup import percent
from czsl_core.ui.state.names import object_name, pair_name

_ONLY_RELATIVE = (
    "A probability only compares the candidate pairs with each other, so it can be high even then."
)


def explain(ranking: Ranking) -> str:
    """Where many attributes can be true at once, the threshold is on the object's probability."""
    prediction = ranking.top(1)
    if not ranking.checks.is_recognised:
        return f"{prediction.doubt} {_ONLY_RELATIVE}"
    thresholds = ranking.decisions.criteria.thresholds
    pair, object_ = prediction.pairs[0], prediction.objects[0]
    sentences = []
    if thresholds.object:
        subject = f"the object “{object_name(object_.name)}”, summed over all its attributes,"
        sentences.append(_against(subject, object_.score, thresholds.object))
    if (threshold := thresholds.of_pair(seen=pair.seen)) or not sentences:
        sentences.append(_against(f"“{pair_name(ranking.best_pair)}”", pair.score, threshold))
    return " ".join(sentences)


def _against(subject: str, probability: float, threshold: float) -> str:
    relation = "reaches" if probability >= threshold else "is below"
    shown, needed = percent(probability), f"{threshold:.0%}"
    if shown == needed:
        shown, needed = f"{probability:.2%}", f"{threshold:.2%}"
    return f"The probability of {subject} is {shown}, which {relation} the threshold of {needed}."
