"""Scoring with a format-2 model whose method is blended with zero-shot or few-shot.

Training never creates a blend. Each function leaves a model without one unchanged.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from czsl_core.methods import FEW_SHOT, ZERO_SHOT
from czsl_core.methods.pair_classifier import PairClassifier, PairRows, solve

if TYPE_CHECKING:
    from czsl_core.models.model import Embeddings, Model
    from czsl_core.scoring.pair_grid import PairGrid
    from czsl_core.scoring.scorer import Formula
    from czsl_core.scoring.terms import ZeroShotLogits


class _LogOfProbabilities:
    """A method that adds probabilities is blended by their logarithm."""

    def __init__(self, name: str, weight: float) -> None:
        self.name, self.weight = name, weight

    def __call__(self, logits: Tensor, embeddings: "Embeddings") -> Tensor:
        return self.weight * (logits / self.weight).clamp_min(1e-30).log()


class _BlendPartner:
    """Adds zero-shot's logits or, given the rows of the few-shot classifier, that one's."""

    def __init__(self, zero_shot: "ZeroShotLogits", rows: PairRows | None, weight: float) -> None:
        self.name = FEW_SHOT if rows else ZERO_SHOT
        self.zero_shot, self.rows, self.weight = zero_shot, rows, weight

    def __call__(self, logits: Tensor, embeddings: "Embeddings") -> Tensor:
        partner = self.zero_shot(embeddings)
        if self.rows:
            partner = _classifier_logits(self.zero_shot.model, embeddings, self.rows, partner)
        return logits + self.weight * partner


def blend_formula(formula: "Formula", zero_shot: "ZeroShotLogits") -> "Formula":
    """`zero_shot` scores the same pairs as the model's method."""
    model = zero_shot.model
    if (blend := model.record.blend) is None:
        return formula
    method_weight = blend.method_share * formula.method_weight
    rows = None
    if blend.classifier:
        rows = _classifier(model).rows(zero_shot.grid.vocabulary, zero_shot.ids)
    partner = _BlendPartner(zero_shot, rows, formula.method_weight - method_weight)
    terms = partner, *formula.learned_terms
    if model.method.fuses_probabilities and method_weight:
        terms = _LogOfProbabilities(model.record.method, method_weight), *terms
    return replace(formula, method_weight=method_weight, learned_terms=terms)


def blend_shortlist_scores(scores: Tensor, grid: "PairGrid", embeddings: "Embeddings") -> Tensor:
    """A blended classifier also takes part in choosing the shortlist, from all pairs' `scores`."""
    model, blend = grid.model, grid.model.record.blend
    if not (blend and blend.classifier):
        return scores
    rows = _classifier(model).rows(grid.vocabulary, np.arange(len(grid.vocabulary)))
    return _classifier_logits(model, embeddings, rows, scores / 2)


def _classifier_logits(
    model: "Model", embeddings: "Embeddings", rows: PairRows, zero_shot: Tensor
) -> Tensor:
    assert model.record.blend and model.record.blend.classifier
    terms = _classifier(model).terms(embeddings[model.record.statistics_embedding], rows, zero_shot)
    weighted = (weight * terms[name] for name, weight in model.record.blend.classifier.items())
    return sum(weighted, start=zero_shot.new_zeros(()))


@lru_cache(maxsize=4)
def _classifier(model: "Model") -> PairClassifier:
    assert model.statistics is not None
    scale, table = model.backbone.logit_scale, model.frozen.prompts.table
    solution = solve(model.statistics, lambda p: scale * table("pair", p), model.statistics.pairs)
    return PairClassifier(model.statistics, solution, model.backbone.device)
