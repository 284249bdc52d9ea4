"""Whether a photo shows one of a model's own objects, which decides what `auto` does."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.models.model import Model

# The share of familiar photos that may be sent to the broad vocabulary.
_SENT_AWAY = 0.02


class Familiarity:
    """A photo is unfamiliar if another broad object leads all of the model's own by too much.

    Near-synonyms lead on familiar photos too: "shoes" beats "flats", and "meat" beats "pork". So
    each word is allowed the greatest lead that it took on validation, and "cat" is allowed none.
    It reads the model's own tower, so a familiar photo never runs the frozen upper blocks too.
    """

    def __init__(self, model: Model) -> None:
        own = model.method.vocabulary
        self.words = [word for word in broad_vocabulary().objects if word not in own.object_index]
        self.words = self.words or list(own.objects)
        self.scale, table = model.backbone.logit_scale, model.frozen.prompts.table
        self.own = table("object", [(word,) for word in own.objects])
        self.others = table("object", [(word,) for word in self.words])

    def leads(self, tower: Tensor) -> Tensor:
        """Unit embeddings (B, D) to each other word's lead (B, words), in logits."""
        return self.scale * (tower @ self.others.T - (tower @ self.own.T).amax(1, keepdim=True))

    def margin(self, tower: Tensor, allowed_leads: Mapping[str, float]) -> Tensor:
        """By how much (B,) every other word stays within its allowed lead."""
        allowed = tower.new_tensor([allowed_leads.get(word, 0.0) for word in self.words])
        return (allowed - self.leads(tower)).amin(1)

    def fit(self, tower: Tensor) -> tuple[dict[str, float], float]:
        """The allowed leads and the least margin, from familiar photos."""
        leads = self.leads(tower)
        greatest, second = torch.cat([leads, leads.new_zeros(2, len(self.words))]).topk(2, 0).values
        # Each photo is held to what the others allow, as a new photo would be.
        margins = (torch.where(leads == greatest, second, greatest) - leads).amin(1)
        least = float(np.quantile(margins.cpu(), _SENT_AWAY, method="lower"))
        allowed = zip(self.words, greatest.tolist(), strict=True)
        return {word: round(lead, 2) for word, lead in allowed if lead > 0}, min(0.0, least)
