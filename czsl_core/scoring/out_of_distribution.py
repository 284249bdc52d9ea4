"""Whether a photo is in distribution for a model, or for a list of objects."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.models.model import Embeddings, Model

FALSE_REJECT_RATE = 0.02
"""The share of in-distribution photos that may be sent to the built-in vocabulary."""
# The lowest margin of fewer photos says little about the next one, so some slack is added.
_MANY_PHOTOS, _SLACK = 50, 2.0


class InDistribution(NamedTuple):
    """Masks (B,)."""

    as_seen_pair: Tensor
    """The photo is like the training photos, and shows one of the model's objects."""
    as_unseen_pair: Tensor
    """Whether the photo is in distribution at the greater distance allowed for an unseen pair."""
    suits_own_vocabulary: Tensor


def in_distribution(model: Model, embeddings: Embeddings, shows_object: Tensor) -> InDistribution:
    """`shows_object` (B,) marks the photos that seem to show one of the model's objects."""
    fitted = model.record.calibration
    if not model.trained:
        return InDistribution(shows_object, shows_object, ~shows_object)
    if model.statistics is None or fitted.max_distance is None:
        return InDistribution(shows_object, shows_object, shows_object)
    distance = model.distance(embeddings)
    # A shop's words may mean nothing to the backbone, so a photo that is fairly near keeps them.
    is_near = distance < fitted.ood_distance_factor * fitted.max_distance
    thresholds = fitted.max_distance, fitted.max_new_pair_distance or fitted.max_distance
    as_seen, as_unseen = (shows_object & (distance <= threshold) for threshold in thresholds)
    return InDistribution(as_seen, as_unseen, shows_object | is_near)


class CompetingObjects:
    """The built-in objects outside a list, and how far each suits a photo better than all in it.

    Near-synonyms win on in-distribution photos too: "shoes" beats "flats", and "meat" beats
    "pork". So each is allowed the most by which it won on the model's photos, and "cat" nothing.
    """

    def __init__(self, model: Model, objects: tuple[str, ...]) -> None:
        self.words = sorted(set(broad_vocabulary().objects) - set(objects)) or list(objects)
        self.scale, table = model.backbone.logit_scale, model.frozen.prompts.table
        self.listed = table("object", [(word,) for word in objects])
        self.others = table("object", [(word,) for word in self.words])

    def advantages(self, tower: Tensor) -> Tensor:
        """Unit embeddings (B, D) to the logits (B, words) by which each object beats the list."""
        return self.scale * (tower @ self.others.T - (tower @ self.listed.T).amax(1, keepdim=True))

    def margin(self, tower: Tensor, allowances: Mapping[str, float]) -> Tensor:
        """By how much (B,) every competing object stays within its allowance."""
        allowed = tower.new_tensor([allowances.get(word, 0.0) for word in self.words])
        return (allowed - self.advantages(tower)).amin(1)

    def fit(self, tower: Tensor) -> tuple[dict[str, float], float]:
        """The allowances and the threshold of the margin, from in-distribution photos."""
        advantages = self.advantages(tower)
        padded = torch.cat([advantages, advantages.new_zeros(2, len(self.words))])
        greatest, second = padded.topk(2, 0).values
        # Each photo is held to what the others allow, as a new photo would be.
        margins = (torch.where(advantages == greatest, second, greatest) - advantages).amin(1)
        threshold = min(0.0, float(np.quantile(margins.cpu(), FALSE_REJECT_RATE, method="lower")))
        if len(tower) < _MANY_PHOTOS:
            threshold -= _SLACK
        allowed = zip(self.words, greatest.tolist(), strict=True)
        return {word: round(logits, 2) for word, logits in allowed if logits > 0}, threshold


competing_objects = lru_cache(maxsize=8)(CompetingObjects)
