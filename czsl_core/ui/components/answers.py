"""How a prediction looks, in whichever tab."""

from collections.abc import Iterable

from markupsafe import Markup

from czsl_core.data.wording import counted
from czsl_core.models.model import Model
from czsl_core.prediction import PairScore, Prediction, WordScore
from czsl_core.ui.components.markup import join, meter, percent, tag
from czsl_core.ui.state.names import object_name, pair_name
from czsl_core.vocabulary import Pair

MARKS = {
    "seen": ("seen pair", "had training photos"),
    "unseen": ("unseen pair", "its two words never occurred together in training"),
    "new": ("new word", "has a word with no training photo"),
}
FIGURES = {"seen": "Seen", "unseen": "Unseen", "hm": "HM", "auc": "AUC"}
FIGURES_MEANING = (
    "All are percentages, and higher is better. A bias towards unseen pairs is swept from low to "
    "high. Seen and Unseen are the best accuracies on pairs with and without training photos, HM "
    "is their best harmonic mean, and AUC is the area under the curve of one against the other."
)
_VOCABULARIES = {
    "model": "the model’s own vocabulary",
    "broad": "the built-in vocabulary",
    "typed": "the words given",
}


def words(pair: Pair) -> Markup:
    return join([tag("span.attribute", pair[0]), " ", tag("span.object", object_name(pair[1]))])


def pair_of(score: PairScore) -> Pair:
    return score.attribute, score.object


def name_of(score: PairScore) -> str:
    return pair_name(pair_of(score))


def mark(kind: str) -> Markup:
    label, meaning = MARKS[kind]
    return tag(f"span.mark.{kind}", label, title=meaning)


def mark_of(score: PairScore, model: Model) -> Markup | None:
    """Zero-shot had no training, so its pairs are neither seen nor unseen."""
    kind = "new" if score.new else "seen" if score.seen else "unseen"
    return mark(kind) if model.trained else None


def doubt(prediction: Prediction) -> Markup | None:
    if prediction.sure:
        return None
    return tag("span.mark.unsure", "not confident", title=prediction.doubt)


def legend() -> Markup:
    return tag(".legend", *(tag("span", mark(k), " ", text) for k, (_, text) in MARKS.items()))


def description(prediction: Prediction) -> Markup | None:
    """Such as "dog: black, wet, running", unless that only repeats the best pair."""
    if described_pairs(prediction) in ([], [pair_of(prediction.pairs[0])]):
        return None
    attributes = (
        tag("span.attribute", each.name, title=f"{each.group}, {percent(each.score)}")
        for each in prediction.description
    )
    object_ = tag("span.object", object_name(prediction.pairs[0].object))
    return tag("p.description", object_, ": ", Markup(", ").join(attributes))


def described_pairs(prediction: Prediction) -> list[Pair]:
    return [(each.name, prediction.pairs[0].object) for each in prediction.description]


def bar(label: object, probability: float, kind: str = "") -> Markup:
    value = tag("span.value", percent(probability))
    return tag(".bar", tag("span.label", label), value, meter(probability, kind))


def pair_bars(scores: Iterable[PairScore], model: Model) -> Markup:
    return join(bar(join([name_of(s), " ", mark_of(s, model)]), s.score) for s in scores)


def word_bars(scores: Iterable[WordScore], kind: str) -> Markup:
    return join(
        bar(join([object_name(s.name), " ", mark("new") if s.new else None]), s.score, kind)
        for s in scores
    )


def candidates(prediction: Prediction, words: str = "") -> str:
    """Such as "545 pairs of the model's own vocabulary". `words` says whose, if not the model's."""
    words = words or _VOCABULARIES[prediction.vocabulary]
    among = f"{counted(prediction.candidates, 'pair')} of {words}"
    return f"the {prediction.shortlist} likeliest of {among}" if prediction.shortlist else among
