"""Why a prediction is confident or not, with the figure that decides it."""

from czsl_core.models.model import Model, collect_embeddings
from czsl_core.photo import Photo
from czsl_core.ranking import Ranking
from czsl_core.ui.components.markup import percent
from czsl_core.ui.state.names import object_name, pair_name

_ONLY_RELATIVE = (
    "A probability only compares the candidate pairs with each other, so it can be high even then."
)


def explain(ranking: Ranking, photo: Photo) -> str:
    """Where many attributes can be true at once, the threshold is on the object's probability."""
    prediction = ranking.top(1)
    if not ranking.checks.is_recognised:
        distance = _excess_distance(ranking.grid.model, photo, is_seen=prediction.pairs[0].seen)
        cause = None if ranking.checks.is_in_distribution else distance
        return " ".join(filter(None, [prediction.doubt, cause, _ONLY_RELATIVE]))
    thresholds = ranking.decisions.criteria.thresholds
    pair, object_ = prediction.pairs[0], prediction.objects[0]
    sentences = []
    if thresholds.object:
        subject = f"the object “{object_name(object_.name)}”, summed over all its attributes,"
        sentences.append(_against(subject, object_.score, thresholds.object))
    if (threshold := thresholds.of_pair(seen=pair.seen)) or not sentences:
        sentences.append(_against(f"“{pair_name(ranking.best_pair)}”", pair.score, threshold))
    return " ".join(sentences)


def _excess_distance(model: Model, photo: Photo, *, is_seen: bool) -> str | None:
    """A photo that is near enough may still be rejected, for showing none of the objects."""
    fitted = model.record.calibration
    if model.statistics is None or fitted.max_distance is None:
        return None
    threshold = (None if is_seen else fitted.max_new_pair_distance) or fitted.max_distance
    distance = float(model.distance(collect_embeddings(photo.encoding(model.method), {})))
    if distance <= threshold:
        return None
    return (
        f"Its embedding lies {distance:.3f} from that of the nearest seen pair, which is above "
        f"the threshold of {threshold:.3f}."
    )


def _against(subject: str, probability: float, threshold: float) -> str:
    relation = "reaches" if probability >= threshold else "is below"
    shown, needed = percent(probability), f"{threshold:.0%}"
    if shown == needed:
        shown, needed = f"{probability:.2%}", f"{threshold:.2%}"
    return f"The probability of {subject} is {shown}, which {relation} the threshold of {needed}."
