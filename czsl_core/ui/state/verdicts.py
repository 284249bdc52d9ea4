"""Whether a prediction agrees with the true pair that a visitor typed, and why."""

from dataclasses import dataclass
from typing import Literal

from czsl_core.errors import UserError
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.ui.state.names import object_name, pair_name
from czsl_core.ui.state.typed_pairs import find_pairs
from czsl_core.vocabulary import Pair, plain_word


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["right", "wrong", "not judged"]
    reason: str


def judge(ranking: Ranking, typed_truth: str) -> Verdict:
    """A dog can be both black and wet, so the attributes in its description count too."""
    try:
        truths = find_pairs(typed_truth, ranking.grid.vocabulary)
    except UserError as error:
        return Verdict("not judged", f"The true pair is not in this model’s vocabulary. {error}")
    prediction, best = ranking.top(1), ranking.best_pair
    if best in truths:
        return Verdict("right", f"Its top-1 prediction, “{pair_name(best)}”, is the true pair.")
    name = object_name(best[1])
    attribute = next((attribute for attribute, object_ in truths if object_ == best[1]), None)
    if attribute is None:
        reason = f"It takes the object for “{name}”."
    elif attribute in (each.name for each in prediction.description):
        return Verdict(
            "right",
            f"Its top-1 attribute is “{best[0]}”, but it also describes the {name} as "
            f"“{attribute}”, and both can be true.",
        )
    else:
        group = ranking.grid.vocabulary.group_of.get(attribute, "")
        reason = f"It has the object right, but {_attribute_mistake(prediction, attribute, group)}."
    return Verdict("wrong", f"{reason} {_rank(ranking, truths)}")


def _attribute_mistake(prediction: Prediction, attribute: str, group: str) -> str:
    if (said := prediction.fields.get(group)) is None:
        return f"it takes the attribute for “{prediction.pairs[0].attribute}”"
    if said.value == plain_word(attribute, group):
        return f"it is not confident enough of “{attribute}” to put that in its description"
    return f"it takes the {group} for “{said.value}”"


def _rank(ranking: Ranking, truths: list[Pair]) -> str:
    if ranked := [(position, pair) for pair in truths if (position := ranking.position(pair))]:
        position, pair = min(ranked)
        return f"“{pair_name(pair)}” is ranked {position:,} of {len(ranking.ids):,}."
    if ranking.kept[ranking.grid.vocabulary.ids(truths)].any():
        return f"The true pair is not in its shortlist of {len(ranking.ids):,}."
    return "Its filter dropped the true pair."
