"""Test-time adaptation: visual prototypes of the pairs, built from unlabelled photos.

The idea is TOMCAT's (Yan and Feng, 2025). docs/evaluation.md says how this differs from it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import threshold

from czsl_core.models.model import TOWER, Embeddings
from czsl_core.scoring.scorer import Scorer

# Chosen on validation photos.
_LEAST_PROBABILITY, _STRENGTH, _SHARPNESS = 0.05, 2.0, 2.0


class AdaptedScorer(Scorer):
    """Scores many photos together. Its scores are logits, whether or not `calibrated` is set."""

    def blocks(self, embeddings: Embeddings, *, calibrated: bool = True) -> Iterator[Tensor]:
        photos = embeddings[TOWER]
        prototypes = photos.new_zeros(len(self.ids), photos.shape[1])
        for logits, part in self._with_photos(embeddings):
            prototypes.addmm_(memberships(logits).T, part)
        for logits, part in self._with_photos(embeddings):
            yield logits + _STRENGTH * affinities(part, memberships(logits), prototypes)

    def _with_photos(self, embeddings: Embeddings) -> Iterator[tuple[Tensor, Tensor]]:
        # Calibrated here, since `predict`'s logits can hold a prior that knows the test pairs.
        fitted, start = self.grid.model.record.calibration, 0
        unseen = torch.from_numpy(~self.grid.vocabulary.seen_mask[self.ids])
        for scores in super().blocks(embeddings):
            logits = (scores + fitted.bias * unseen.to(scores)) / fitted.temperature
            yield logits, embeddings[TOWER][start : start + len(logits)]
            start += len(logits)


def memberships(logits: Tensor) -> Tensor:
    """Each photo's weight (B, pairs) in each prototype: its probability, unless that is small."""
    return threshold(logits.softmax(-1), _LEAST_PROBABILITY, 0)


def affinities(photos: Tensor, weights: Tensor, prototypes: Tensor) -> Tensor:
    """How near (B, pairs) each unit embedding (B, D) is to each weighted sum (pairs, D), 0 to 1.

    A photo is first taken out of the sums, or it would confirm its own answer. A pair that no
    other photo supports gets 0.
    """
    products = photos @ prototypes.T
    squared_norms = prototypes.square().sum(1) - 2 * weights * products + weights.square()
    cosines = (products - weights) * squared_norms.rsqrt()
    supported = squared_norms > _LEAST_PROBABILITY**2 / 2
    return torch.where(supported, torch.exp(_SHARPNESS * (cosines - 1)), 0)
