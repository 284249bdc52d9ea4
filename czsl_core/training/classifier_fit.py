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

# Where the photos are too few to say, the weights stay near these, which suit SigLIP.
_USUAL = ClassifierWeights(nearness=10.0, words=8.0, zero_shot=0.5, pair_variance=0.3)
_PULL_TO_USUAL = 3.0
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
    terms, labels = [], []
    for fold in folds:
        is_held = torch.tensor([photo.path in fold for photo in photos], device=frozen.device)
        labels += [column[photo.pair] for photo in photos if photo.path in fold]
        rest = [photo.pairs for photo in photos if photo.path not in fold]
        statistics, held = PairStatistics.of(frozen[~is_held], rest), frozen[is_held]
        own_names = names[[column[pair] for pair in statistics.pairs]]
        classifier = PairClassifier(statistics, words, _USUAL, own_names)
        terms.append(classifier.terms(held, ids, held @ names.T))
    usual = _USUAL.nearness, _USUAL.words, _USUAL.zero_shot
    nearness, word_fit, zero_shot = fit_weights(torch.cat(terms), labels, usual, _PULL_TO_USUAL)
    return replace(_USUAL, nearness=nearness, words=word_fit, zero_shot=zero_shot)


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
    (scale,) = fit_weights(torch.cat(seen_scores)[..., None], labels, [usual])
    slack = np.quantile(margins, _LOST_TO_UNSEEN, method="lower") if margins else 0
    return 1 / scale, min(0.0, float(slack)) - _UNSEEN_HANDICAP / scale


def fit_weights(
    terms: Tensor, labels: Sequence[int], usual: Sequence[float], pull: float = 1.0
) -> list[float]:
    """Positive weights for the terms (photos, pairs, T) of a logit, pulled towards the usual ones.

    A few labels are expected to be wrong, so that those do not flatten every probability.
    """
    terms, start = terms.cpu().double(), torch.tensor(usual, dtype=torch.double).log()
    truth = torch.tensor(labels)[:, None]

    @torch.enable_grad()
    def log_loss(guess: NDArray) -> tuple[float, NDArray]:
        logarithms = torch.tensor(guess, requires_grad=True)
        right = (terms @ logarithms.exp()).softmax(1).gather(1, truth)
        likelihood = (1 - _WRONG_LABELS) * right + _WRONG_LABELS / terms.shape[1]
        loss = pull * (logarithms - start).square().sum() / 2 - likelihood.log().sum()
        return loss.item(), torch.autograd.grad(loss, logarithms)[0].numpy()

    bounds = [(centre - 8, centre + 8) for centre in start.tolist()]
    found = minimize(log_loss, start.numpy(), jac=True, bounds=bounds)
    return np.exp(found.x).tolist()
