"""Scoring pairs from the statistics of their training photos.

Two linear models of the frozen embedding add up: discriminant analysis of the pairs, and a
least-squares probe of the words. Both have a closed form, so they can be cross-validated in
seconds, and they take new photos by adding their statistics.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.models.record import AddedPair, ClassifierWeights
from czsl_core.models.statistics import PairStatistics
from czsl_core.vocabulary import Vocabulary

Ids = NDArray[np.int64]
CLASSIFIER = "classifier"
"""Its name among a prediction's branches."""

# The prior variance of each term of a pair's mean, where one photo's noise has a variance of 1.
_COMMON, _ATTRIBUTE, _OBJECT = 10.0, 0.3, 1.0
_WORD_PENALTY = 0.1
# On its own photos, a pair's name may trail another's by this many logits before it is lifted.
_NAME_SLACK = 1.0
# The logits for an added pair that a photo at its very mean would get, with no other pair near.
_ADDED_SHARPNESS = 20.0


class PairClassifier:
    """A pair's mean is taken to be common + attribute + object + a term of its own.

    The terms are fitted by ridge regression. So "red hat" learns from every red thing and every
    hat, and a pair with no photo has a mean too.
    """

    def __init__(
        self,
        statistics: PairStatistics,
        vocabulary: Vocabulary,
        weights: ClassifierWeights,
        name_table: Tensor,
    ) -> None:
        """`name_table` (P, D) gives zero-shot's logits for the pairs that have statistics."""
        self.statistics, self.weights = statistics, weights
        device, pair_variance = name_table.device, weights.pair_variance
        attributes, objects = (np.array(words) for words in zip(*statistics.pairs, strict=True))
        means = statistics.whiten(statistics.means)
        kernel = (
            _COMMON
            + _ATTRIBUTE * _same(attributes, attributes)
            + _OBJECT * _same(objects, objects)
            + torch.diag(pair_variance + 1 / statistics.counts)
        )
        dual = torch.linalg.solve(kernel.double(), (means - means.mean(0)).double()).float()
        common = means.mean(0) + _COMMON * dual.sum(0)
        of_attribute = common + _ATTRIBUTE * _same(vocabulary.attributes, attributes) @ dual
        of_object = _OBJECT * _same(vocabulary.objects, objects) @ dual
        # Row P stands for the pairs that have no photo, and so no term of their own.
        of_pair = torch.cat([pair_variance * dual, torch.zeros_like(dual[:1])])

        listed = [row for row, pair in enumerate(statistics.pairs) if pair in vocabulary]
        ids = vocabulary.ids(statistics.pairs[row] for row in listed)
        own_rows = torch.full((len(vocabulary),), len(dual))
        own_rows[ids] = torch.tensor(listed, dtype=torch.long)
        squares = of_attribute.square().sum(1, True) + of_object.square().sum(1)
        squares = (squares + 2 * of_attribute @ of_object.T).flatten()
        rows, columns = vocabulary.indices(ids)
        squares[ids] = (of_attribute[rows] + of_object[columns] + of_pair[listed]).square().sum(1)

        # A name such as "sku-114" means nothing to the backbone, and must not count against a pair.
        named = statistics.means.to(device) @ name_table.T
        lifts = (named.amax(1) - named.diagonal() - _NAME_SLACK).clamp_min(0)
        self._lifts = torch.cat([lifts, lifts.new_zeros(1)])
        self._terms = [term.to(device) for term in (of_attribute, of_object, of_pair)]
        self._own_rows, self._squares = own_rows.to(device), squares.to(device)

        has_word = _same(attributes, vocabulary.attributes), _same(objects, vocabulary.objects)
        probe = _least_squares_probe(statistics, torch.cat(has_word, 1))
        self._probe_weight, self._probe_bias = (part.to(device) for part in probe)
        self._word_counts = [len(vocabulary.attributes), len(vocabulary.objects)]

    def nearness(self, photos: Tensor, ids: Tensor) -> Tensor:
        """Minus the squared distance (B, N) to each pair's mean, up to a constant a photo."""
        attribute, object_, own = (self.statistics.whiten(photos) @ t.T for t in self._terms)
        width = object_.shape[1]
        products = attribute[:, ids // width] + object_[:, ids % width]
        return 2 * (products + own[:, self._own_rows[ids]]) - self._squares[ids]

    def word_fit(self, photos: Tensor, ids: Tensor) -> Tensor:
        """(B, N): about 1 if a pair's attribute is the photo's, plus about 1 if its object is."""
        fits = photos @ self._probe_weight + self._probe_bias
        attribute, object_ = fits.split(self._word_counts, 1)
        width = object_.shape[1]
        return attribute[:, ids // width] + object_[:, ids % width]

    def name_lifts(self, ids: Tensor) -> Tensor:
        """What to add (N,) to zero-shot's logits, so that each pair's name suits its own photos."""
        return self._lifts[self._own_rows[ids]]

    def terms(self, photos: Tensor, ids: Tensor, zero_shot: Tensor) -> Tensor:
        """(B, N, 3) from frozen unit embeddings (B, D) and zero-shot's logits (B, N)."""
        names = zero_shot + self.name_lifts(ids)
        return torch.stack([self.nearness(photos, ids), self.word_fit(photos, ids), names], -1)

    def __call__(self, photos: Tensor, ids: Tensor, zero_shot: Tensor) -> Tensor:
        """Logits (B, N): the weighted sum of the terms."""
        weights = self.weights.nearness, self.weights.words, self.weights.zero_shot
        return self.terms(photos, ids, zero_shot) @ photos.new_tensor(weights)


def _least_squares_probe(statistics: PairStatistics, has_word: Tensor) -> tuple[Tensor, Tensor]:
    """The weight (D, W) and bias (W,) of a ridge regression from a photo to its words (P, W).

    A photo is its pair's mean plus a difference that says nothing of its words, so the means and
    the directions of spread stand for all the photos. Every pair counts equally, or one that was
    added from five photos would lose to those with fifty.
    """
    centre, usual = statistics.means.mean(0), has_word.mean(0)
    scale = statistics.counts.mean().sqrt()
    rows = torch.cat([scale * (statistics.means - centre), statistics.directions]).double()
    targets = pad(scale * (has_word - usual), (0, 0, 0, len(statistics.directions))).double()
    kernel = rows @ rows.T + _WORD_PENALTY * torch.eye(len(rows))
    weight = (rows.T @ torch.linalg.solve(kernel, targets)).float()
    return weight, usual - centre @ weight


class AddedPairs:
    """Lets the pairs that were added to a trained model, whose weights never saw them, win.

    One wins when the photo is inside its radius, and nearer to it than to any earlier pair.
    Elsewhere the scores stay as they were.
    """

    def __init__(
        self,
        statistics: PairStatistics,
        added: Sequence[AddedPair],
        vocabulary: Vocabulary,
        ids: Ids,
    ) -> None:
        """`ids` are the candidates, among the vocabulary's pairs."""
        row_of = {pair: row for row, pair in enumerate(statistics.pairs)}
        listed = [each for each in added if each.pair in vocabulary]
        found, columns = np.nonzero(vocabulary.ids(each.pair for each in listed)[:, None] == ids)
        self.statistics, self.columns = statistics, torch.from_numpy(columns)
        self.rows = [row_of[listed[at].pair] for at in found]
        self.radii = torch.tensor([listed[at].radius for at in found])
        self.is_added = torch.zeros(len(row_of), dtype=torch.bool)
        self.is_added[[row_of[each.pair] for each in added]] = True

    def __call__(self, photos: Tensor, logits: Tensor) -> Tensor:
        """The candidates' logits (B, N), from the embeddings (B, D) and the model's own logits."""
        if not self.rows:
            return logits
        device, distances = logits.device, self.statistics.distances(photos)
        columns, radii = self.columns.to(device), self.radii.to(device)
        earlier = distances.masked_fill(self.is_added.to(device), 1e4).amin(1, keepdim=True)
        inside = torch.minimum(earlier, radii) - distances[:, self.rows]
        raised = logits.logsumexp(1, keepdim=True) + _ADDED_SHARPNESS * inside / radii
        both = torch.stack([logits[:, columns], raised])
        return logits.index_copy(1, columns, both.logsumexp(0))


def _same(words: ArrayLike, others: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(words)[:, None] == np.asarray(others)).float()
