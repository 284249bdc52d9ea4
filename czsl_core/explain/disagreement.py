"""Why a model put one pair above another, from the terms that its scores are the sum of."""

from dataclasses import dataclass
from typing import Literal

from czsl_core.methods import ZERO_SHOT
from czsl_core.ranking import Ranking
from czsl_core.scoring.focus import FOCUS
from czsl_core.scoring.terms import ADDED_PHOTOS, DETECTOR
from czsl_core.vocabulary import Pair


@dataclass(frozen=True)
class Cause:
    """The main reason why a model ranked its top-1 pair above a competing pair.

    `term`: the named term of the score favoured it by `margin` logits. Otherwise the competing pair
    was not scored: it is `absent` from the vocabulary, `filtered`, or `unlisted` on the shortlist.
    """

    kind: Literal["term", "absent", "filtered", "unlisted"]
    term: str = ""
    margin: float = 0.0


def margins(ranking: Ranking, column: int, other: int) -> dict[str, float]:
    """The logits by which each term favours one candidate over another. They sum to its lead."""
    theirs = ranking.terms(other)
    found = {name: own - theirs[name] for name, own in ranking.terms(column).items()}
    if ZERO_SHOT not in found or not _differ_in_a_new_word(ranking, column, other):
        return found
    # Zero-shot's term has replaced what the earlier terms said of these two.
    kept = {n: margin for n, margin in found.items() if n in (FOCUS, ADDED_PHOTOS, DETECTOR)}
    return {ZERO_SHOT: sum(found.values()) - sum(kept.values())} | kept


def find_cause(ranking: Ranking, rival: Pair) -> Cause:
    vocabulary = ranking.grid.vocabulary
    if rival not in vocabulary:
        return Cause("absent")
    if (column := ranking.column(rival)) is None:
        return Cause("unlisted" if ranking.kept[vocabulary.ids([rival])[0]] else "filtered")
    by_term = margins(ranking, int(ranking.probabilities.argmax()), column)
    term = max(by_term, key=by_term.__getitem__)
    return Cause("term", term, by_term[term])


def _differ_in_a_new_word(ranking: Ranking, column: int, other: int) -> bool:
    grid, ids = ranking.grid, ranking.ids[[column, other]]
    roles = zip(grid.vocabulary.indices(ids), grid.photographed_words, strict=True)
    has_untrained = any(words[0] != words[1] and not had[words].all() for words, had in roles)
    return has_untrained or not grid.is_learned(ids).all()
