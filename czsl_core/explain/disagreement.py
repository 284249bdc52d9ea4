"""Why a model put one pair above another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.settings import Fusion
from czsl_core.ranking import Ranking
from czsl_core.scoring.classifier import CLASSIFIER
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.scorer import ZERO_SHOT_PRIOR_WEIGHT
from czsl_core.vocabulary import Pair

Probabilities = Mapping[str, tuple[float, float]]
"""Each branch's probability for the winner and for its rival."""

_PRIMITIVES = ("attribute", "object")
_PRIOR = "prior"
_TINY = 1e-30


@dataclass(frozen=True)
class Cause:
    """What decided between a model's best pair and a rival.

    `absent`: the rival is outside the vocabulary. `prior`: the rival is less plausible, whatever
    the photo. `calibration`: no branch chose the winner.
    """

    kind: Literal["branch", "absent", "filtered", "unlisted", "prior", "calibration"]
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
    margins = _margins(grid, ranking.ids[both], odds)
    part = max(margins, key=margins.__getitem__)
    if margins[part] <= 0:
        return Cause("calibration")
    return Cause("prior") if part == _PRIOR else Cause("branch", part, *odds[part])


def _margins(grid: PairGrid, ids: Ids, odds: Probabilities) -> dict[str, float]:
    """How many logits each branch, zero-shot and the prior give the first pair over the second."""
    method, fitted = grid.model.method, grid.model.record.calibration
    prior = 0.0 if grid.prior is None else float(grid.prior[ids[0]] - grid.prior[ids[1]])
    zero_shot = 0.0
    if ZERO_SHOT in odds:
        winner, rival = odds[ZERO_SHOT]
        zero_shot = math.log((winner + _TINY) / (rival + _TINY)) - ZERO_SHOT_PRIOR_WEIGHT * prior
    if not grid.is_learned(ids).all():
        return {ZERO_SHOT: zero_shot, _PRIOR: ZERO_SHOT_PRIOR_WEIGHT * prior}
    branches = branch_margins(odds, method.settings.fusion, *method.shares())
    margins = {name: fitted.trust * m / fitted.temperature for name, m in branches.items()}
    weight = fitted.prior_weight if grid.model.trained else ZERO_SHOT_PRIOR_WEIGHT
    other, margin = ZERO_SHOT, zero_shot
    if CLASSIFIER in odds:
        winner, rival = odds[CLASSIFIER]
        other, margin = CLASSIFIER, math.log((winner + _TINY) / (rival + _TINY))
    blended = (1 - fitted.trust) * margin / fitted.temperature
    return margins | {other: blended, _PRIOR: weight * prior}


def branch_margins(
    odds: Probabilities, fusion: Fusion, shares: Mapping[str, float], primitive_share: float
) -> dict[str, float]:
    """The winner's margin in the fused score, split into one term a branch. They sum to it."""

    def margin(branch: str, logarithmic: bool) -> float:
        winner, rival = odds[branch]
        return math.log((winner + _TINY) / (rival + _TINY)) if logarithmic else winner - rival

    margins = {b: share * margin(b, fusion != "probability") for b, share in shares.items()}
    primitives = [branch for branch in _PRIMITIVES if branch in odds]
    for branch in primitives:
        if fusion == "log-product":
            margins[branch] = primitive_share * margin(branch, True)
        else:  # a o - a' o' = (a - a') mean(o, o') + (o - o') mean(a, a')
            other = math.prod(sum(odds[b]) / 2 for b in primitives if b != branch)
            margins[branch] = primitive_share * margin(branch, False) * other
    return margins
