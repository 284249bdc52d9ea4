"""What can change a score once the method has given it.

Each stage maps logits (photos, pairs) to new ones of the same shape, and has the name under which
an explanation reports what it added.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from czsl_core.methods import FEW_SHOT, ZERO_SHOT
from czsl_core.methods.prompts.terms import Table, cosines
from czsl_core.models.model import FROZEN, ZERO_SHOT_PRIOR_WEIGHT, Embeddings, Model
from czsl_core.models.record import AddedPair
from czsl_core.runtime.indexing import Selection
from czsl_core.scoring.pair_grid import Ids
from czsl_core.vocabulary import Vocabulary

BALANCE, PRIOR, ADDED_PHOTOS = "balance", "prior", "added photos"

_ABSENT = -1e4
# The training photos lean to a few subjects, and alone would call a kitchen a room and a kitten a
# dog. So among the trained objects, zero-shot's logits have this share.
_ZERO_SHOT_SAY = 0.4
# The logits for an added pair that a photo at its very mean would get, with no other pair near.
_ADDED_SHARPNESS = 20.0
# All the pairs of added words together trail the others by this many logits.
_ADDED_WORDS_TRAIL = 5.0


class Stage(Protocol):
    name: str

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor: ...


class ZeroShotLogits:
    """The frozen backbone's logits for some pairs, with their log-prior (N,) if there is one."""

    def __init__(self, model: Model, table: Table, prior: Tensor | None) -> None:
        self.scale, self.table, self.prior = model.backbone.logit_scale, table, prior

    def __call__(self, embeddings: Embeddings) -> Tensor:
        logits = self.scale * cosines(embeddings[FROZEN], self.table)
        return logits if self.prior is None else logits + ZERO_SHOT_PRIOR_WEIGHT * self.prior


class Offset:
    """Adds the same term (N,) for every photo: the unseen pairs' bias, or the prior."""

    def __init__(self, name: str, term: Tensor) -> None:
        self.name, self.term = name, term

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        return logits + self.term


class BlendWithZeroShot:
    name = ZERO_SHOT

    def __init__(self, zero_shot: ZeroShotLogits, weight: float) -> None:
        self.zero_shot, self.weight = zero_shot, weight

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        return logits + self.weight * self.zero_shot(embeddings)


class BlendWithFewShot:
    name = FEW_SHOT

    def __init__(
        self, model: Model, words: Vocabulary, ids: Ids, zero_shot: ZeroShotLogits, weights: dict
    ) -> None:
        assert model.classifier is not None
        self.classifier, self.rows = model.classifier, model.classifier.rows(words, ids)
        self.zero_shot, self.weights = zero_shot, weights

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        terms = self.classifier.terms(embeddings[FROZEN], self.rows, self.zero_shot(embeddings))
        return logits + sum(self.weights[name] * term for name, term in terms.items())


class UntrainedWords:
    """For a whole grid of the model's own words, of which some had no training photo.

    Training lifts the words that it saw, so a kiwi would become a lemon. So an untrained word
    keeps the probability that zero-shot gives it, and the model divides the rest among the
    trained words, which the masks `attributes` (A,) and `objects` (O,) mark. That is done for
    the object, and then for the attribute of each object: what the model learned of "sliced"
    holds for a kiwi too.
    """

    name = ZERO_SHOT

    def __init__(self, zero_shot: ZeroShotLogits, attributes: Tensor, objects: Tensor) -> None:
        self.zero_shot, self.attributes = zero_shot, attributes[:, None]
        self.objects = objects & attributes.any()  # With no trained attribute, it has no say.

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        shape = -1, len(self.attributes), len(self.objects)
        trained = logits.view(shape).masked_fill(~self.attributes, _ABSENT)
        zero_shot = self.zero_shot(embeddings).view(shape)
        untrained_objects = zero_shot.logsumexp(1)
        both = torch.lerp(trained.logsumexp(1), untrained_objects, _ZERO_SHOT_SAY)
        of_objects = _divide(both, untrained_objects, self.objects)
        return (of_objects[:, None] + _divide(trained, zero_shot, self.attributes)).flatten(1)


def _divide(trained: Tensor, zero_shot: Tensor, is_trained: Tensor) -> Tensor:
    """Log-probabilities along dimension 1."""
    zero_shot = zero_shot.log_softmax(1)
    share = zero_shot.masked_fill(~is_trained, _ABSENT).logsumexp(1, keepdim=True)
    among_trained = trained.masked_fill(~is_trained, _ABSENT).log_softmax(1)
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
    """Holds back the pairs of words that were added after training.

    Training lowered every trained word's score for the photos that it does not suit. An added
    word had no such lesson, so it would take the photos of older pairs.
    """

    name = ADDED_PHOTOS

    def __init__(self, has_added_word: Tensor) -> None:
        self.has_added_word = has_added_word

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        added = logits.masked_fill(~self.has_added_word, _ABSENT).logsumexp(1, keepdim=True)
        others = logits.masked_fill(self.has_added_word, _ABSENT).logsumexp(1, keepdim=True)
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
        self.statistics, self.embedding = model.statistics, model.statistics_embedding
        self.columns = torch.tensor(columns, device=device)
        self.rows = [pairs.index(each.pair) for each in added]
        self.radii = torch.tensor([each.radius for each in added], device=device)
        all_added = {each.pair for each in model.record.added_pairs}
        self.is_added = torch.tensor([pair in all_added for pair in pairs], device=device)

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        distances = self.statistics.distances(embeddings[self.embedding])
        earlier = distances.masked_fill(self.is_added, -_ABSENT).amin(1, keepdim=True)
        inside = torch.minimum(earlier, self.radii) - distances[:, self.rows]
        raised = logits.logsumexp(1, keepdim=True) + _ADDED_SHARPNESS * inside / self.radii
        both = torch.stack([logits[:, self.columns], raised])
        return logits.index_copy(1, self.columns, both.logsumexp(0))
