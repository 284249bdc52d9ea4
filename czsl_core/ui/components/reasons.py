"""Why a model ranked one pair above another, as ratios of probabilities."""

import math

from markupsafe import Markup

from czsl_core.explain.disagreement import find_cause, margins
from czsl_core.methods import FEW_SHOT, ZERO_SHOT
from czsl_core.prediction import PairScore
from czsl_core.ranking import Ranking
from czsl_core.scoring.field_terms import HEADLINE
from czsl_core.scoring.focus import FOCUS
from czsl_core.scoring.terms import ADAPTATION, ADDED_PHOTOS, BALANCE, DETECTOR, PRIOR
from czsl_core.ui.components.answers import name_of, pair_of
from czsl_core.ui.components.markup import card, join, note, tag
from czsl_core.ui.state.names import pair_name
from czsl_core.vocabulary import Pair

_TERMS = {
    ZERO_SHOT: "the pretrained model’s own score",
    FEW_SHOT: "the few-shot classifier",
    BALANCE: "the bias between seen and unseen pairs",
    HEADLINE: "the first field, which names the pair",
    PRIOR: "how common each pair is in general",
    FOCUS: "the colour, material or pattern that it sees on the object itself",
    ADAPTATION: "the frequency of each pair in the photos that the model was adapted to",
    ADDED_PHOTOS: "the similarity to the photos that were added",
    DETECTOR: "the detector’s name for the box",
    "nearness": "the distance to each pair’s mean training photo",
    "words": "the linear classifier of each word",
    "name": "the pretrained model’s score for the pair’s text",
}
_NOT_SCORED = {
    "absent": "that pair is not in its vocabulary",
    "filtered": "its filter dropped that pair",
    "unlisted": "that pair is not in its shortlist of likely pairs",
}
_FACTORS = (
    "Each row splits the ratio of two probabilities into one factor for each part of the score. "
    "“×3” means that this part makes the top pair three times as likely, and “÷3” means that it "
    "favours the other pair by as much."
)
_LARGEST_RATIO = 1_000
# A term that changes no ratio by this many logits is not worth a column.
_NEGLIGIBLE = 0.005


def times(margin: float) -> str:
    """A lead in logits as a ratio, such as "3.2" or "over 1,000"."""
    if margin > math.log(_LARGEST_RATIO):
        return f"over {_LARGEST_RATIO:,}"
    return f"{math.exp(margin):.{0 if margin > math.log(10) else 1}f}"


def cause(ranking: Ranking, best: Pair, other: Pair) -> Markup:
    """Why this model predicts `best`, where another model predicts `other`."""
    found, ours, theirs = find_cause(ranking, other), pair_name(best), pair_name(other)
    if found.kind != "term":
        return join([f"It could not predict “{theirs}”, because {_NOT_SCORED[found.kind]}."])
    term = found.term if ranking.grid.model.trained or found.term in _TERMS else ZERO_SHOT
    source = tag("b", _TERMS.get(term, f"the {term} branch"))
    ratio = f"makes the first {times(found.margin)} times as likely"
    return join(
        [f"It prefers “{ours}” to “{theirs}” mainly because of ", source, f", which {ratio}."]
    )


def breakdown(ranking: Ranking, pairs: list[PairScore]) -> Markup | None:
    """For each runner-up, the factors whose product is the best pair's lead over it."""
    best, *others = (ranking.column(pair_of(pair)) or 0 for pair in pairs)
    gaps = [margins(ranking, best, other) for other in others]
    names = [n for n in ranking.terms(best) if any(abs(m.get(n, 0)) > _NEGLIGIBLE for m in gaps)]
    if not names:
        return None

    def row(pair: PairScore, lead: dict[str, float]) -> Markup:
        total = tag("b", f"{times(sum(lead.values()))}×")
        label = tag("span.lead-over", total, f" as likely as {name_of(pair)}")
        return tag(".pair", label, tag(".branches", *(_factor(n, lead.get(n, 0)) for n in names)))

    title = tag("h3", f"Why “{name_of(pairs[0])}” ranks first")
    heading = tag(".branches", *(tag("span", name) for name in names))
    meanings = (
        join([" ", tag("b", n.capitalize()), f" is {_TERMS[n]}."]) for n in names if n in _TERMS
    )
    return card(
        None,
        tag(
            ".pairs.reasons",
            tag(".pair.heading", title, tag("div", heading)),
            *map(row, pairs[1:], gaps),
        ),
        note(_FACTORS, *meanings),
    )


def _factor(name: str, margin: float) -> Markup:
    text = ("×" if margin > -_NEGLIGIBLE else "÷") + times(abs(margin)).replace("over ", ">")
    return tag("span", text, data_term=name, style=f"--shade:{min(max(margin, 0) / 5, 1):.2f}")
