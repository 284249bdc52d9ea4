"""A classifier of pairs that learns from a collection's own labels in a fraction of a second.

Ridge regression on the embeddings has a closed form, so it can be fitted again after every click.
Its outputs for the attribute, the object and the pair are added to what a model already believes
about the words, so a word with no labelled photo can still win.

The method `few-shot` is not used here: it trusts its labels, so a wrong one vouches for itself, and
it needs a text embedding for each pair of the words.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from czsl_core.vocabulary import Vocabulary

_RIDGE = 0.2
_LOGITS_PER_OUTPUT = 4.0
_MAX_PRIOR_WEIGHT = 0.6
_WRONG_LABELS = 0.1


def centre(embeddings: Tensor) -> Tensor:
    """Unit features (N, D) that hold what sets each photo apart from the rest of the collection."""
    embeddings = embeddings.float()
    return normalize(embeddings - embeddings.mean(0), dim=1)


@dataclass(frozen=True)
class RidgeScores:
    attributes: Tensor
    """Log-probabilities (N, A)."""
    objects: Tensor
    """Log-probabilities (N, O). A pair with no label scores its attribute's plus its object's."""
    pairs: Tensor
    """Logits (N, K) of the labelled pairs, never below what their words alone would give."""


class RidgeClassifier:
    """`priors` are log-probabilities of the attributes (N, A) and of the objects (N, O)."""

    def __init__(
        self, features: Tensor, priors: tuple[Tensor, Tensor], vocabulary: Vocabulary
    ) -> None:
        self.features, self.priors, self.vocabulary = features, priors, vocabulary

    def fit(self, rows: Tensor, labels: Tensor, pairs: NDArray[np.int64]) -> "RidgeClassifier":
        """Learn that each of the photos `rows` shows the pair whose id is `pairs[label]`."""
        self._words = [torch.from_numpy(each) for each in self.vocabulary.indices(pairs)]
        self._prior_weights = [
            _prior_weight(prior[rows], words[labels])
            for prior, words in zip(self.priors, self._words, strict=True)
        ]
        features = self.features[rows]
        gram = features.T @ features + _RIDGE * torch.eye(features.shape[1])
        sums = features.new_zeros(len(pairs), features.shape[1]).index_add(0, labels, features)
        self._weights = _LOGITS_PER_OUTPUT * torch.linalg.solve(gram, sums.T)
        return self

    def __call__(self, rows: Tensor) -> RidgeScores:
        outputs = self.features[rows] @ self._weights
        # The regression is linear in its targets, so a word's output is the sum of its pairs'.
        attributes, objects = (
            (weight * prior[rows]).index_add(1, words, outputs).log_softmax(1)
            for weight, prior, words in zip(
                self._prior_weights, self.priors, self._words, strict=True
            )
        )
        pairs = attributes[:, self._words[0]] + objects[:, self._words[1]] + outputs.relu()
        return RidgeScores(attributes, objects, pairs)


def _prior_weight(prior: Tensor, labels: Tensor) -> float:
    """The weight of the prior, which knows nothing about a word such as "sku-114".

    It is the posterior mean of an inverse temperature from 0 to 1, given the labels.
    """
    step = len(labels) // 2_000 + 1
    prior, labels, candidates = prior[::step], labels[::step, None], torch.linspace(0, 1, 11)
    chances = torch.stack([(each * prior).softmax(1).gather(1, labels) for each in candidates])
    likelihoods = ((1 - _WRONG_LABELS) * chances + _WRONG_LABELS / prior.shape[1]).log().sum((1, 2))
    return _MAX_PRIOR_WEIGHT * float(likelihoods.softmax(0) @ candidates)
