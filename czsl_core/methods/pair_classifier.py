"""Scoring pairs from the statistics of their training photos, in closed form.

Two linear models of the frozen embedding: discriminant analysis of the pairs, and a least-squares
probe of the words. Time and memory are linear in the number of seen pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.methods.statistics import PairStatistics, Solution
from czsl_core.vocabulary import Pair, Vocabulary

# The prior variance of each term of a pair's mean, where one photo's noise has a variance of 1.
_COMMON, _ATTRIBUTE, _OBJECT, _PAIR = 10.0, 0.3, 1.0, 0.3
_WORD_PENALTY = 0.1
# On its own photos, a pair's name may trail another's by this many logits before it gets an offset.
_NAME_SLACK = 1.0
_PAIRS_AT_ONCE = 4_096


@dataclass(frozen=True)
class PairRows:
    """Where each of N pairs is in the classifier's tables. The last row stands for no photo."""

    attributes: Tensor
    objects: Tensor
    pairs: Tensor


class PairClassifier:
    """A pair's mean is taken to be common + attribute + object + a term of its own.

    The terms are fitted by ridge regression. So "red hat" learns from every red object and every
    hat, and a pair with no photo has a mean too.
    """

    def __init__(
        self, statistics: PairStatistics, solution: Solution, device: torch.device
    ) -> None:
        self.statistics, self.solution, self.device = statistics, solution, device
        self.words, word_of = _words_of(statistics)
        counts = [len(self.words.attributes), len(self.words.objects)]
        attribute_of, object_of = word_of[:, 0], word_of[:, 1] - counts[0]

        attribute_terms, object_terms = map(_with_empty_row, solution["words"].split(counts))
        attribute_terms = solution["common"] + attribute_terms
        squares = attribute_terms.square().sum(1, True) + object_terms.square().sum(1)
        squares += 2 * attribute_terms @ object_terms.T
        means = attribute_terms[attribute_of].add_(object_terms[object_of])
        pair_terms = (statistics.whitened_means[0] - means).mul_(_PAIR * _precision(statistics))
        squares[attribute_of, object_of] = means.add_(pair_terms).square_().sum(1)
        self._pair_rows = torch.full(squares.shape, -1)
        self._pair_rows[attribute_of, object_of] = torch.arange(len(pair_terms))
        terms = attribute_terms, object_terms, _with_empty_row(pair_terms)
        self._mean_terms = [term.to(device) for term in terms]
        self._squares = squares.to(device)
        self._probes = [
            _with_empty_row(part).to(device) for part in solution["probe"].split(counts)
        ]
        self._lifts = pad(solution["name_offsets"], (0, 1)).to(device)

    def rows(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> PairRows:
        """The table rows of these pairs, whose words need not have had training photos."""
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


def solve(
    statistics: PairStatistics, names: Callable[[Sequence[Pair]], Tensor], negatives: Sequence[Pair]
) -> Solution:
    """The part of a classifier that takes time. `names` gives zero-shot's weights for pairs."""
    words, word_of = _words_of(statistics)
    counts = [len(words.attributes), len(words.objects)]
    common, word_terms = _fit_means(statistics, word_of, counts)
    # A name such as "sku-114" means nothing to the backbone, and must not count against a pair.
    negative_names, name_offsets = names(negatives).cpu(), []
    for start in range(0, len(word_of), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        photos, own = statistics.means[part], names(statistics.pairs[part]).cpu()
        gaps = (photos @ negative_names.T).amax(1) - (photos * own).sum(1)
        name_offsets.append((gaps - _NAME_SLACK).clamp_min(0))
    probe = _fit_word_probe(statistics, word_of, sum(counts))
    return {
        "common": common,
        "words": word_terms,
        "probe": probe,
        "name_offsets": torch.cat(name_offsets),
    }


def _words_of(statistics: PairStatistics) -> tuple[Vocabulary, Tensor]:
    """The words with photos, and each pair's two rows (P, 2) in a list of them all."""
    attributes, objects = (tuple(sorted(set(w))) for w in zip(*statistics.pairs, strict=True))
    words = Vocabulary(attributes, objects)
    attribute_of, object_of = map(torch.from_numpy, words.indices(words.ids(statistics.pairs)))
    return words, torch.stack([attribute_of, len(attributes) + object_of], 1)


def _precision(statistics: PairStatistics) -> Tensor:
    """(P, 1), of each pair's mean as a measure of its words' terms."""
    return 1 / (_PAIR + 1 / statistics.counts[:, None])


def _fit_means(
    statistics: PairStatistics, word_of: Tensor, counts: list[int]
) -> tuple[Tensor, Tensor]:
    """The common term (D,) and each word's (W, D), of the whitened means."""
    means, _ = statistics.whitened_means
    centre, precision = means.mean(0), _precision(statistics)
    term_of = pad(word_of + 1, (1, 0))  # (P, 3): the common term, then the two words'.
    variances = torch.tensor([_COMMON, _ATTRIBUTE, _OBJECT], dtype=torch.double)
    gram = torch.diag(1 / variances.repeat_interleave(torch.tensor([1, *counts])))
    cells = term_of[:, :, None], term_of[:, None]
    gram.index_put_(cells, precision[:, None].double(), accumulate=True)
    moments = _sum_by(term_of, (means - centre).mul_(precision), len(gram))
    terms = torch.linalg.solve(gram, moments.double()).float()
    return centre + terms[0], terms[1:]


def _fit_word_probe(statistics: PairStatistics, word_of: Tensor, words: int) -> Tensor:
    """A ridge regression from a photo to its words: the weights (W, D), then a column of biases.

    A photo is its pair's mean plus a difference that says nothing of its words, so the means and
    the directions of spread stand for all the photos. Every pair counts equally, or one that was
    added from five photos would lose to those with fifty.
    """
    centre, photos_a_pair = statistics.means.mean(0), statistics.counts.mean()
    centred, spread = statistics.means - centre, statistics.directions
    gram = photos_a_pair * (centred.T @ centred) + spread.T @ spread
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
