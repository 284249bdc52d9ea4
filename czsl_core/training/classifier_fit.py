"""Choosing the classifier's three weights, and a model's probabilities, on held-out photos."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from czsl_core.data.dataset import Sample
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.model import Model
from czsl_core.models.record import ClassifierWeights
from czsl_core.models.statistics import PairStatistics
from czsl_core.scoring.classifier import PairClassifier

# How much a pair's photos may differ from what its two words suggest: little in a grid of colours
# and shapes, and much in a shop's list of products.
_PAIR_VARIANCES = (0.03, 0.3)
# Where the photos are too few to say, the weights stay near these, which suit SigLIP.
_USUAL = ClassifierWeights(nearness=50.0, zero_shot=0.5, pair_variance=0.1)
_WRONG_LABELS = 0.03
# The pairs with no photo may take this share of the right answers, and start this far behind.
_LOST_TO_UNSEEN, _UNSEEN_HANDICAP = 0.005, 1.0


def fit_classifier_weights(
    model: Model, photos: Sequence[Sample], frozen: Tensor, folds: Sequence[Set[Path]]
) -> ClassifierWeights:
    """The weights under which the held-out labels are likeliest, among the pairs with photos."""
    if not folds:
        return _USUAL
    words, scale = model.method.vocabulary, model.backbone.logit_scale
    pairs = sorted({pair for photo in photos for pair in photo.pairs})
    column = {pair: at for at, pair in enumerate(pairs)}
    ids = torch.from_numpy(words.ids(pairs)).to(frozen.device)
    names = scale * model.frozen.prompts.table("pair", pairs)
    terms: dict[float, list[Tensor]] = {variance: [] for variance in _PAIR_VARIANCES}
    labels = []
    for fold in folds:
        is_held = torch.tensor([photo.path in fold for photo in photos], device=frozen.device)
        labels += [column[photo.pair] for photo in photos if photo.path in fold]
        rest = [photo.pairs for photo in photos if photo.path not in fold]
        statistics, held = PairStatistics.of(frozen[~is_held], rest), frozen[is_held]
        own_names = names[[column[pair] for pair in statistics.pairs]]
        for variance, parts in terms.items():
            classifier = PairClassifier(
                statistics, words, replace(_USUAL, pair_variance=variance), own_names
            )
            zero_shot = held @ names.T + classifier.name_lifts(ids)
            parts.append(torch.stack([classifier.nearness(held, ids), zero_shot], -1))
    usual = _USUAL.nearness, _USUAL.zero_shot
    fits = {v: fit_weights(torch.cat(parts), labels, usual) for v, parts in terms.items()}
    variance = min(fits, key=lambda each: fits[each][1])
    nearness, zero_shot_weight = fits[variance][0]
    return ClassifierWeights(nearness, zero_shot_weight, variance)


def fit_temperature_and_bias(
    folds: Sequence[Evaluator], *, has_unseen: bool
) -> tuple[float, float]:
    """From folds in which every pair is seen. The bias is the highest that costs them little."""
    seen_scores: list = []
    labels, margins = [], []
    for fold in folds:
        seen = fold.among(fold.closed_world())
        seen_scores += map(torch.from_numpy, seen.blocks())
        labels += seen.labels[:, 0].tolist()
        if has_unseen:
            wide = fold.run("open")
            best = wide.finalists
            is_right = (best.seen_column[:, None] == wide.labels).any(1)
            margins += (best.seen_score - best.unseen_score)[is_right].tolist()
    usual = 1 / folds[0].model.record.calibration.temperature
    (scale,), _ = fit_weights(torch.cat(seen_scores)[..., None], labels, [usual])
    slack = np.quantile(margins, _LOST_TO_UNSEEN, method="lower") if margins else 0
    return 1 / scale, min(0.0, float(slack)) - _UNSEEN_HANDICAP / scale


def fit_weights(
    terms: Tensor, labels: Sequence[int], usual: Sequence[float]
) -> tuple[list[float], float]:
    """Positive weights for the terms (photos, pairs, T) of a logit, and their loss.

    A few labels are expected to be wrong, so that those do not flatten every probability.
    """
    terms, start = terms.cpu().double(), torch.tensor(usual, dtype=torch.double).log()
    truth = torch.tensor(labels)[:, None]

    @torch.enable_grad()
    def log_loss(guess: NDArray) -> tuple[float, NDArray]:
        logarithms = torch.tensor(guess, requires_grad=True)
        right = (terms @ logarithms.exp()).softmax(1).gather(1, truth)
        likelihood = (1 - _WRONG_LABELS) * right + _WRONG_LABELS / terms.shape[1]
        loss = (logarithms - start).square().sum() / 2 - likelihood.log().sum()
        return loss.item(), torch.autograd.grad(loss, logarithms)[0].numpy()

    bounds = [(centre - 8, centre + 8) for centre in start.tolist()]
    found = minimize(log_loss, start.numpy(), jac=True, bounds=bounds)
    return np.exp(found.x).tolist(), float(found.fun)
