"""Scoring pairs from the statistics of their training photos, in closed form.

Two linear models of the frozen embedding: discriminant analysis of the pairs, and a least-squares
probe of the words. Time and memory are linear in the number of trained pairs.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.methods.statistics import PairStatistics
from czsl_core.vocabulary import Vocabulary

# The prior variance of each term of a pair's mean, where one photo's noise has a variance of 1.
_COMMON, _ATTRIBUTE, _OBJECT, _PAIR = 10.0, 0.3, 1.0, 0.3
_WORD_PENALTY = 0.1
# On its own photos, a pair's name may trail another's by this many logits before it is lifted.
_NAME_SLACK = 1.0


@dataclass(frozen=True)
class PairRows:
    """Where each of N pairs is in the classifier's tables. The last row stands for no photo."""

    attributes: Tensor
    objects: Tensor
    pairs: Tensor


class PairClassifier:
    """A pair's mean is taken to be common + attribute + object + a term of its own.

    The terms are fitted by ridge regression. So "red hat" learns from every red thing and every
    hat, and a pair with no photo has a mean too.
    """

    def __init__(self, statistics: PairStatistics, names: Tensor, rival_names: Tensor) -> None:
        """`names` (P, D) gives zero-shot's logits for the pairs that have statistics."""
        self.statistics, self.device = statistics, names.device
        attributes, objects = (tuple(sorted(set(w))) for w in zip(*statistics.pairs, strict=True))
        self.words = Vocabulary(attributes, objects)
        indices = self.words.indices(self.words.ids(statistics.pairs))
        attribute_of, object_of = map(torch.from_numpy, indices)
        word_of = torch.stack([attribute_of, len(attributes) + object_of], 1)  # (P, 2)
        counts = [len(attributes), len(objects)]

        common, word_terms, pair_terms = _fit_means(statistics, word_of, counts)
        attribute_terms, object_terms = map(_with_empty_row, word_terms.split(counts))
        attribute_terms = common + attribute_terms
        squares = attribute_terms.square().sum(1, True) + object_terms.square().sum(1)
        squares += 2 * attribute_terms @ object_terms.T
        means = attribute_terms[attribute_of] + object_terms[object_of] + pair_terms
        squares[attribute_of, object_of] = means.square().sum(1)
        self._pair_rows = torch.full(squares.shape, -1)
        self._pair_rows[attribute_of, object_of] = torch.arange(len(means))
        terms = attribute_terms, object_terms, _with_empty_row(pair_terms)
        self._mean_terms = [term.to(self.device) for term in terms]
        self._squares = squares.to(self.device)

        probe = _fit_word_probe(statistics, word_of, sum(counts))
        self._probes = [_with_empty_row(part).to(self.device) for part in probe.split(counts)]

        # A name such as "sku-114" means nothing to the backbone, and must not count against a pair.
        photos = statistics.means.to(self.device)
        lead = (photos @ rival_names.T).amax(1) - (photos * names).sum(1)
        self._lifts = pad((lead - _NAME_SLACK).clamp_min(0), (0, 1))

    def rows(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> PairRows:
        """For pairs of any words, which need not have had photos."""
        attributes = torch.tensor(
            [self.words.attribute_index.get(w, -1) for w in vocabulary.attributes]
        )
        objects = torch.tensor([self.words.object_index.get(w, -1) for w in vocabulary.objects])
        attribute_of, object_of = vocabulary.indices(ids)
        attributes, objects = attributes[attribute_of], objects[object_of]
        found = attributes, objects, self._pair_rows[attributes, objects]
        return PairRows(*(rows.to(self.device) for rows in found))

    def terms(self, photos: Tensor, rows: PairRows, zero_shot: Tensor) -> dict[str, Tensor]:
        """Three scores (B, N), from frozen unit embeddings (B, D) and zero-shot's logits (B, N).

        `nearness` is minus the squared distance to the pair's mean, up to a constant a photo.
        `words` is about 1 if the attribute is the photo's, plus about 1 if the object is.
        """
        whitened = self.statistics.whiten(photos)
        attribute, object_, pair = (whitened @ terms.T for terms in self._mean_terms)
        products = attribute[:, rows.attributes] + object_[:, rows.objects] + pair[:, rows.pairs]
        with_one = pad(photos, (0, 1), value=1.0)
        attribute_fit, object_fit = (with_one @ probe.T for probe in self._probes)
        return {
            "nearness": 2 * products - self._squares[rows.attributes, rows.objects],
            "words": attribute_fit[:, rows.attributes] + object_fit[:, rows.objects],
            "name": zero_shot + self._lifts[rows.pairs],
        }


def _fit_means(
    statistics: PairStatistics, word_of: Tensor, counts: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """The common term (D,), each word's (W, D) and each pair's (P, D), of the whitened means."""
    means = statistics.whiten(statistics.means)
    centre = means.mean(0)
    precision = 1 / (_PAIR + 1 / statistics.counts[:, None])
    term_of = pad(word_of + 1, (1, 0))  # (P, 3): the common term, then the two words'.
    variances = torch.tensor([_COMMON, _ATTRIBUTE, _OBJECT], dtype=torch.double)
    gram = torch.diag(1 / variances.repeat_interleave(torch.tensor([1, *counts])))
    cells = term_of[:, :, None], term_of[:, None]
    gram.index_put_(cells, precision[:, None].double(), accumulate=True)
    moments = _sum_by(term_of, precision * (means - centre), len(gram))
    terms = torch.linalg.solve(gram, moments.double()).float()
    residuals = means - centre - sum(terms[rows] for rows in term_of.T)
    return centre + terms[0], terms[1:], _PAIR * precision * residuals


def _fit_word_probe(statistics: PairStatistics, word_of: Tensor, words: int) -> Tensor:
    """A ridge regression from a photo to its words: the weights (W, D), then a column of biases.

    A photo is its pair's mean plus a difference that says nothing of its words, so the means and
    the directions of spread stand for all the photos. Every pair counts equally, or one that was
    added from five photos would lose to those with fifty.
    """
    centre, photos_a_pair = statistics.means.mean(0), statistics.counts.mean()
    centred, spread = statistics.means - centre, statistics.directions
    gram = photos_a_pair * centred.T @ centred + spread.T @ spread
    gram += _WORD_PENALTY * torch.eye(len(gram))
    moments = photos_a_pair * _sum_by(word_of, centred, words)
    weights = torch.linalg.solve(gram.double(), moments.T.double()).T.float()
    frequencies = word_of.flatten().bincount(minlength=words) / len(word_of)
    return torch.column_stack([weights, frequencies - weights @ centre])


def _sum_by(rows_of: Tensor, values: Tensor, count: int) -> Tensor:
    """Add each of the values (P, D) to all its rows (P, K) of a table (count, D)."""
    sums = values.new_zeros(count, values.shape[1])
    for rows in rows_of.T:
        sums.index_add_(0, rows, values)
    return sums


def _with_empty_row(table: Tensor) -> Tensor:
    return pad(table, (0, 0, 0, 1))
