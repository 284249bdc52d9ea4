"""The terms of the score that follow the method's own branches.

Each maps logits (photos, pairs) to new ones of the same shape, and has the name under which an
explanation reports what it added.
"""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from copy import copy
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.prompts.terms import cosines, rows_of
from czsl_core.models.adaptation import Adaptation
from czsl_core.models.model import FROZEN, ZERO_SHOT_PRIOR_WEIGHT, Embeddings, Model
from czsl_core.models.record import AddedPair
from czsl_core.runtime.indexing import Selection, selection
from czsl_core.scoring.pair_grid import Ids, PairGrid

BALANCE, PRIOR, ADDED_PHOTOS, DETECTOR = "balance", "prior", "added photos", "detector"
ADAPTATION = "adaptation"

ABSENT = -1e4
# The logits for an added pair that a photo at its very mean would get, with no other pair near.
_ADDED_SHARPNESS = 20.0
# All the pairs of added words together trail the others by this many logits.
_ADDED_WORDS_TRAIL = 5.0
# A box alone loses its context: a man with a hot dog is a hot dog, and a small car is a wall. The
# detector is often wrong too, so a model whose odds are higher than this overrules it.
_DETECTOR_ODDS = 100


class Term(Protocol):
    name: str

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor: ...


class ZeroShotLogits:
    """The frozen backbone's logits for some pairs, which are embedded when first scored."""

    def __init__(self, grid: PairGrid, ids: Ids) -> None:
        self.grid, self.ids, self.model = grid, ids, grid.model
        self._table = cache(lambda: grid.frozen_table(ids))
        self._offset: Tensor | None = None

    def with_prior(self, log_prior: Tensor | None) -> "ZeroShotLogits":
        """`log_prior` is over all the grid's pairs. The copy shares the text embeddings."""
        other = copy(self)
        if log_prior is not None:
            other._offset = (
                ZERO_SHOT_PRIOR_WEIGHT * log_prior[selection(self.ids, log_prior.device)]
            )
        return other

    def __call__(self, embeddings: Embeddings) -> Tensor:
        logits = self.model.backbone.logit_scale * cosines(embeddings[FROZEN], self._table())
        return logits if self._offset is None else logits + self._offset

    def among(self, embeddings: Tensor, columns: Tensor) -> Tensor:
        """The logits (..., M) of unit embeddings (..., D), each for its own pairs (..., M)."""
        similarities = (rows_of(self._table(), columns) @ embeddings[..., None])[..., 0]
        logits = self.model.backbone.logit_scale * similarities
        return logits if self._offset is None else logits + self._offset[columns]


class Offset:
    """Adds the same values (N,) for every photo, such as the unseen pairs' bias or a log-prior."""

    def __init__(self, name: str, offset: Tensor) -> None:
        self.name, self.offset = name, offset

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        return logits + self.offset


class AdaptedPrior:
    """Adds the pair prior that was estimated from unlabelled photos.

    That alone would raise the best pair's probability, and let more wrong predictions pass the
    confidence thresholds. So the logits are then flattened by the stored factor.
    """

    name = ADAPTATION

    def __init__(self, grid: PairGrid, ids: Ids, adaptation: Adaptation, scale: float) -> None:
        """`scale` is the size of these logits, relative to the model's calibrated ones."""
        words = grid.vocabulary
        listed = [each for each in adaptation.estimates if each.pair in words]
        offset = torch.zeros(len(words))
        offset[words.ids(each.pair for each in listed)] = torch.tensor([e.offset for e in listed])
        self.offset = scale * offset[ids].to(grid.model.backbone.device)
        self.sharpness = adaptation.sharpness

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        return self.sharpness * (logits + self.offset)


def detector_term(grid: PairGrid, ids: Ids, objects: Set[str]) -> Offset:
    """Favours the objects that a detector saw, except in a pair such as "glass wine glass"."""
    words = grid.vocabulary
    offset = torch.zeros(len(words.attributes), len(words.objects))
    for object_ in objects & words.object_index.keys():
        is_informative = torch.from_numpy(~np.isin(words.attributes, object_.split()))
        offset[is_informative, words.object_index[object_]] = math.log(_DETECTOR_ODDS)
    return Offset(DETECTOR, offset.flatten()[ids].to(grid.model.backbone.device))


class UntrainedWords:
    """For a whole grid of the model's own words, of which some had no training photo.

    Training raises the words that it saw, so a kiwi would become a lemon. So an untrained word
    keeps the probability that zero-shot gives it, and the model divides the rest among the
    trained words, which the masks `attributes` (A,) and `objects` (O,) mark. That is done for
    the object, and then for the attribute of each object: what the model learned of "sliced"
    holds for a kiwi too.
    """

    name = ZERO_SHOT

    def __init__(
        self,
        zero_shot: Callable[[Embeddings], Tensor],
        attributes: Tensor,
        objects: Tensor,
        *,
        zero_shot_weight: float,
    ) -> None:
        self.zero_shot, self.zero_shot_weight = zero_shot, zero_shot_weight
        self.attributes = attributes[:, None]
        self.objects = objects & attributes.any()  # With no trained attribute, no pair is trained.

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        shape = -1, len(self.attributes), len(self.objects)
        trained = logits.view(shape) + ABSENT * ~self.attributes
        zero_shot = self.zero_shot(embeddings).view(shape)
        untrained_objects = zero_shot.logsumexp(1)
        both = torch.lerp(trained.logsumexp(1), untrained_objects, self.zero_shot_weight)
        of_objects = _divide(both, untrained_objects, self.objects)
        return (of_objects[:, None] + _divide(trained, zero_shot, self.attributes)).flatten(1)


def _divide(trained: Tensor, zero_shot: Tensor, is_trained: Tensor) -> Tensor:
    """Log-probabilities along dimension 1."""
    zero_shot, absent = zero_shot.log_softmax(1), ABSENT * ~is_trained
    share = (zero_shot + absent).logsumexp(1, keepdim=True)
    among_trained = (trained + absent).log_softmax(1)
    return torch.where(is_trained, share + among_trained, zero_shot)


class NewWords:
    """Pairs with a word that is not the model's take zero-shot's score.

    The learned pairs keep the model's order, and are shifted together until their best stands
    where zero-shot puts its best of them. So a new word wins exactly when it would without
    training, and cannot be swamped by a learned one.
    """

    name = ZERO_SHOT

    def __init__(self, zero_shot: ZeroShotLogits, learned: Selection | None) -> None:
        self.zero_shot, self.learned = zero_shot, learned

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        result = self.zero_shot(embeddings)
        if self.learned is not None:
            own, best = logits[:, self.learned], result[:, self.learned].amax(1, keepdim=True)
            result[:, self.learned] = own - own.amax(1, keepdim=True) + best
        return result


class AddedWords:
    """Penalises the pairs of words that were added after training.

    Training lowered every trained word's score on the photos that do not show it. An added word had
    no such negatives, so without a penalty it would be predicted for the photos of older pairs.
    """

    name = ADDED_PHOTOS

    def __init__(self, has_added_word: Tensor) -> None:
        self.has_added_word = has_added_word

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        added = logits.masked_fill(~self.has_added_word, ABSENT).logsumexp(1, keepdim=True)
        others = logits.masked_fill(self.has_added_word, ABSENT).logsumexp(1, keepdim=True)
        excess = (added - others + _ADDED_WORDS_TRAIL).clamp_min(0)
        return logits - excess * self.has_added_word


class AddedPairs:
    """Lets the pairs that were added to a trained model, whose weights never saw them, win.

    One wins when the photo is inside its radius, and nearer to it than to any earlier pair.
    Elsewhere the scores stay as they were.
    """

    name = ADDED_PHOTOS

    def __init__(self, model: Model, added: Sequence[AddedPair], columns: Ids) -> None:
        """`added` are those among the candidates, and `columns` their places there."""
        assert model.statistics is not None
        device, pairs = model.backbone.device, model.statistics.pairs
        self.statistics, self.embedding = model.statistics, model.record.statistics_embedding
        self.columns = torch.tensor(columns, device=device)
        self.rows = [pairs.index(each.pair) for each in added]
        self.radii = torch.tensor([each.radius for each in added], device=device)
        all_added = {each.pair for each in model.record.added_pairs}
        self.is_added = torch.tensor([pair in all_added for pair in pairs], device=device)

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        distances = self.statistics.distances(embeddings[self.embedding])
        earlier = distances.masked_fill(self.is_added, -ABSENT).amin(1, keepdim=True)
        inside = torch.minimum(earlier, self.radii) - distances[:, self.rows]
        raised = logits.logsumexp(1, keepdim=True) + _ADDED_SHARPNESS * inside / self.radii
        both = torch.stack([logits[:, self.columns], raised])
        return logits.index_copy(1, self.columns, both.logsumexp(0))


def terms_of_added_photos(grid: PairGrid, ids: Ids) -> Iterator[Term]:
    """The terms for the words and pairs that `--from` added to the model, if any are candidates."""
    model, record, words = grid.model, grid.model.record, grid.vocabulary
    has_added_word = grid.has_added_word[ids]
    if words.same_words(model.method.vocabulary) and 0 < has_added_word.sum() < len(ids):
        yield AddedWords(torch.tensor(has_added_word, device=model.backbone.device))
    # A fold has no mean of a pair whose only photo it held out.
    with_means = set(model.statistics.pairs if model.statistics else ())
    listed = [each for each in record.added_pairs if each.pair in words and each.pair in with_means]
    listed_ids = words.ids(each.pair for each in listed)
    _, found, columns = np.intersect1d(listed_ids, ids, assume_unique=True, return_indices=True)
    if len(found):
        yield AddedPairs(model, [listed[at] for at in found], columns)
