"""Whether a photo is of the kind that a model, or a list of words, is about."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.models.model import TOWER, Embeddings, Model
from czsl_core.models.protocol import Protocol

# The share of familiar photos that may be sent to the broad vocabulary.
_SENT_AWAY = 0.02
# The lowest margin of fewer photos says little about the next one, so it is given room.
_MANY_PHOTOS, _ROOM = 50, 2.0


@dataclass(frozen=True)
class Novelty:
    """Masks (B,)."""

    is_familiar: Tensor
    """The photo is like the training photos, and shows one of the model's objects."""
    is_familiar_as_new_pair: Tensor
    """The same, allowing for a pair that had no training photo."""
    suits_own_words: Tensor


class NoveltyDetector:
    """It reads the model's own tower, so a familiar photo never runs the frozen blocks too."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, embeddings: Embeddings) -> Novelty:
        model, fitted = self.model, self.model.record.calibration
        always = torch.ones_like(embeddings[TOWER][:, 0], dtype=torch.bool)
        if not model.trained:
            return Novelty(always, always, ~always)
        shows_own_object = always
        if model.record.protocol is not Protocol.GENERAL:
            margin = self._rivals.margin(embeddings[TOWER], fitted.rival_allowances)
            shows_own_object = margin >= fitted.familiar_margin
        if model.statistics is None or fitted.max_distance is None:
            return Novelty(shows_own_object, shows_own_object, shows_own_object)
        distance = model.distance(embeddings)
        # A shop's words may mean nothing to the backbone, so a rough likeness keeps them too.
        is_alike = distance < fitted.rough_likeness * fitted.max_distance
        limits = fitted.max_distance, fitted.max_new_pair_distance or fitted.max_distance
        as_trained, as_new = (shows_own_object & (distance <= limit) for limit in limits)
        return Novelty(as_trained, as_new, shows_own_object | is_alike)

    @cached_property
    def _rivals(self) -> "RivalObjects":
        return RivalObjects(self.model, self.model.method.vocabulary.objects)


class RivalObjects:
    """The broad objects outside a list, and how far each suits a photo better than all in it.

    Near-synonyms win on familiar photos too: "shoes" beats "flats", and "meat" beats "pork". So
    each is allowed the most by which it won on the model's photos, and "cat" is allowed nothing.
    """

    def __init__(self, model: Model, objects: tuple[str, ...]) -> None:
        self.words = sorted(set(broad_vocabulary().objects) - set(objects)) or list(objects)
        self.scale, table = model.backbone.logit_scale, model.frozen.prompts.table
        self.listed = table("object", [(word,) for word in objects])
        self.others = table("object", [(word,) for word in self.words])

    def advantages(self, tower: Tensor) -> Tensor:
        """Unit embeddings (B, D) to the logits (B, words) by which each rival beats the list."""
        return self.scale * (tower @ self.others.T - (tower @ self.listed.T).amax(1, keepdim=True))

    def margin(self, tower: Tensor, allowances: Mapping[str, float]) -> Tensor:
        """By how much (B,) every rival stays within its allowance."""
        allowed = tower.new_tensor([allowances.get(word, 0.0) for word in self.words])
        return (allowed - self.advantages(tower)).amin(1)

    def fit(self, tower: Tensor) -> tuple[dict[str, float], float]:
        """The allowances and the least margin, from familiar photos."""
        advantages = self.advantages(tower)
        padded = torch.cat([advantages, advantages.new_zeros(2, len(self.words))])
        greatest, second = padded.topk(2, 0).values
        # Each photo is held to what the others allow, as a new photo would be.
        margins = (torch.where(advantages == greatest, second, greatest) - advantages).amin(1)
        least = min(0.0, float(np.quantile(margins.cpu(), _SENT_AWAY, method="lower")))
        if len(tower) < _MANY_PHOTOS:
            least -= _ROOM
        allowed = zip(self.words, greatest.tolist(), strict=True)
        return {word: round(logits, 2) for word, logits in allowed if logits > 0}, least
