"""Why a model put one pair above another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.settings import Fusion
from czsl_core.ranking import Ranking
from czsl_core.vocabulary import Pair

Probabilities = Mapping[str, tuple[float, float]]
"""Each branch's probability for the winner and for its rival."""

_PRIMITIVES = ("attribute", "object")
_TINY = 1e-30


@dataclass(frozen=True)
class Cause:
    """`absent`: the rival is outside the vocabulary. `calibration`: no branch chose the winner."""

    kind: Literal["branch", "absent", "filtered", "unlisted", "calibration"]
    branch: str = ""
    winner: float = 0.0
    rival: float = 0.0


def find_cause(ranking: Ranking, rival: Pair) -> Cause:
    """What did most to lift the ranking's best pair above the rival."""
    grid, vocabulary = ranking.grid, ranking.grid.vocabulary
    if rival not in vocabulary:
        return Cause("absent")
    (rival_id,) = vocabulary.ids([rival])
    if rival_id not in ranking.ids:
        return Cause("unlisted" if ranking.kept[rival_id] else "filtered")
    both = [ranking.probabilities.argmax(), np.flatnonzero(ranking.ids == rival_id)[0]]
    odds = {b: (float(p[both[0]]), float(p[both[1]])) for b, p in ranking.branches.items()}
    if grid.is_learned(ranking.ids[both]).all():
        method = grid.model.method
        leads = branch_leads(odds, method.settings.fusion, *method.shares())
    else:
        leads = {ZERO_SHOT: odds[ZERO_SHOT][0] - odds[ZERO_SHOT][1]}
    branch = max(leads, key=leads.__getitem__)
    return Cause("branch", branch, *odds[branch]) if leads[branch] > 0 else Cause("calibration")


def branch_leads(
    odds: Probabilities, fusion: Fusion, shares: Mapping[str, float], primitive_share: float
) -> dict[str, float]:
    """The winner's lead in the fused score, split into one term a branch. They sum to it."""

    def lead(branch: str, logarithmic: bool) -> float:
        winner, rival = odds[branch]
        return math.log((winner + _TINY) / (rival + _TINY)) if logarithmic else winner - rival

    leads = {b: share * lead(b, fusion != "probability") for b, share in shares.items()}
    primitives = [branch for branch in _PRIMITIVES if branch in odds]
    for branch in primitives:
        if fusion == "log-product":
            leads[branch] = primitive_share * lead(branch, True)
        else:  # a o - a' o' = (a - a') mean(o, o') + (o - o') mean(a, a')
            other = math.prod(sum(odds[b]) / 2 for b in primitives if b != branch)
            leads[branch] = primitive_share * lead(branch, False) * other
    return leads
