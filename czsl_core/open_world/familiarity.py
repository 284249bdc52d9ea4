"""Whether a photo shows one of a model's own objects, which decides what `auto` does."""

import numpy as np
from torch import Tensor

from czsl_core.data.word_lists import broad_vocabulary
from czsl_core.model import Model

# The share of validation photos that may be sent to the broad vocabulary.
_SENT_AWAY = 0.02


class Familiarity:
    """The lead, in logits, of the model's best own object over the best other broad object.

    It reads the model's own tower, so a familiar photo never runs the frozen upper blocks too.
    """

    def __init__(self, model: Model) -> None:
        own = model.method.vocabulary
        others = [word for word in broad_vocabulary().objects if word not in own.object_index]
        self.scale, table = model.backbone.logit_scale, model.frozen.prompts.table
        self.own = table("object", [(word,) for word in own.objects])
        self.others = table("object", [(word,) for word in others]) if others else self.own

    def margin(self, tower: Tensor) -> Tensor:
        """Unit embeddings (B, D) to margins (B,)."""
        return self.scale * ((tower @ self.own.T).amax(1) - (tower @ self.others.T).amax(1))

    def least_margin(self, tower: Tensor) -> float:
        """The threshold, from familiar photos. Near-synonyms in the broad list make it negative."""
        return min(0.0, float(np.quantile(self.margin(tower).cpu(), _SENT_AWAY, method="lower")))
