"""Scores for a model whose vocabulary has words that no training photo showed."""

import torch
from torch import Tensor

_ABSENT = -1e4
# The training photos lean to a few subjects, and alone would call a kitchen a room and a kitten a
# dog. So among the trained objects, zero-shot's logits have this share.
_ZERO_SHOT_SAY = 0.4


def share_with_untrained(
    trained: Tensor, zero_shot: Tensor, attributes: Tensor, objects: Tensor
) -> Tensor:
    """Log-probabilities (B, A, O), from the model's logits and zero-shot's, both of that shape.

    Training lifts the words that it saw, so a kiwi would become a lemon. So an untrained word
    keeps the probability that zero-shot gives it, and the model divides the rest among the
    trained words, which the masks `attributes` (A,) and `objects` (O,) mark. That is done for
    the object, and then for the attribute of each object: what the model learned of "sliced"
    holds for a kiwi too.
    """
    # With no trained attribute, the model has no say. An `if` on a tensor could not be exported.
    attributes, objects = attributes[:, None], objects & attributes.any()
    trained = trained.masked_fill(~attributes, _ABSENT)
    untrained_objects = zero_shot.logsumexp(1)
    both = torch.lerp(trained.logsumexp(1), untrained_objects, _ZERO_SHOT_SAY)
    of_objects = _divide(both, untrained_objects, objects)
    return of_objects[:, None] + _divide(trained, zero_shot, attributes)


def _divide(trained: Tensor, zero_shot: Tensor, is_trained: Tensor) -> Tensor:
    """Log-probabilities along dimension 1."""
    zero_shot = zero_shot.log_softmax(1)
    share = zero_shot.masked_fill(~is_trained, _ABSENT).logsumexp(1, keepdim=True)
    among_trained = trained.masked_fill(~is_trained, _ABSENT).log_softmax(1)
    return torch.where(is_trained, share + among_trained, zero_shot)
