"""Why a model ranked one pair above another, as ratios of probabilities."""

import math

from markupsafe import Markup

from czsl_core.explain.disagreement import find_cause, margins
from czsl_core.methods import FEW_SHOT, ZERO_SHOT
from czsl_core.prediction import PairScore
from czsl_core.ranking import Ranking
from czsl_core.scoring.field_terms import HEADLINE
from czsl_core.scoring.terms import ADAPTATION, ADDED_PHOTOS, BALANCE, DETECTOR, PRIOR
from czsl_core.ui.components.answers import pair_of
from czsl_core.ui.components.markup import card, join, note, tag
from czsl_core.vocabulary import Pair

_TERMS = {
    ZERO_SHOT: "The frozen backbone",
    FEW_SHOT: "The few-shot classifier",
    BALANCE: "The balance between trained and new pairs",
    HEADLINE: "The first field, which names the pair",
    PRIOR: "How common the pairs are",
    ADAPTATION: "How common the pairs are in the photos that it was adapted to",
    ADDED_PHOTOS: "Likeness to the photos that were added",
    DETECTOR: "The detector’s name for the box",
    "nearness": "Nearness to each pair’s mean photo",
    "words": "The probe of each word",
    "name": "The backbone’s reading of the name",
}
_NOT_SCORED = {
    "absent": ("The vocabulary", "it has no “{}”"),
    "filtered": ("The open-world filter", "it dropped “{}”"),
    "unlisted": ("The shortlist", "“{}” did not make it"),
}
_LARGEST_RATIO = 1_000
# A term that changes no ratio by this many logits is not worth a column.
_NEGLIGIBLE = 0.005


def times(margin: float) -> str:
    """A lead in logits as a ratio, such as "3.2" or "over 1,000"."""
    if margin > math.log(_LARGEST_RATIO):
        return f"over {_LARGEST_RATIO:,}"
    return f"{math.exp(margin):.{0 if margin > math.log(10) else 1}f}"


def cause(ranking: Ranking, best: Pair, rival: Pair) -> Markup:
    found, ours, theirs = find_cause(ranking, rival), " ".join(best), " ".join(rival)
    if found.kind != "term":
        who, reason = _NOT_SCORED[found.kind]
        return join([tag("b", who), f" decided: {reason.format(theirs)}."])
    term = found.term if ranking.grid.model.trained or found.term in _TERMS else ZERO_SHOT
    ratio = f"“{ours}” {times(found.margin)} times as likely as “{theirs}”"
    return join([tag("b", _TERMS.get(term, f"The {term} branch")), f" decided: it makes {ratio}."])


def breakdown(ranking: Ranking, pairs: list[PairScore]) -> Markup | None:
    """For each runner-up, the factors whose product is the best pair's lead over it."""
    best, *others = (ranking.column(pair_of(pair)) or 0 for pair in pairs)
    gaps = [margins(ranking, best, other) for other in others]
    names = [n for n in ranking.terms(best) if any(abs(m.get(n, 0)) > _NEGLIGIBLE for m in gaps)]
    if not names:
        return None

    def row(pair: PairScore, lead: dict[str, float]) -> Markup:
        total = tag("b", f"{times(sum(lead.values()))}×")
        label = tag("span.lead-over", total, f" as likely as {pair.name}")
        return tag(".pair", label, tag(".branches", *(_factor(n, lead.get(n, 0)) for n in names)))

    heading = tag(".branches", *(tag("span", name) for name in names))
    return card(
        None,
        tag(
            ".pairs.reasons",
            tag(".pair.heading", tag("h3", f"Why {pairs[0].name} leads"), tag("div", heading)),
            *map(row, pairs[1:], gaps),
        ),
        note("The factors in a row multiply to its ratio. One with ÷ speaks for the runner-up."),
    )


def _factor(name: str, margin: float) -> Markup:
    text = ("×" if margin > -_NEGLIGIBLE else "÷") + times(abs(margin)).replace("over ", ">")
    return tag("span", text, data_term=name, style=f"--shade:{min(max(margin, 0) / 5, 1):.2f}")
