"""The linear probe: the simplest practical method, and so the baseline to beat.

score = log p(attribute) + log p(object) + a share of zero-shot's logit, where each probability is
a logistic regression on the frozen embedding.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.base import Encoding, Labels, Method, Unknown, unit
from czsl_core.methods.field_labels import field_labels
from czsl_core.methods.prompts import Kind, Prompts
from czsl_core.methods.prompts.summed import SummedPrompts
from czsl_core.methods.prompts.terms import Table
from czsl_core.methods.settings import LinearProbeSettings
from czsl_core.vocabulary import Vocabulary


class LinearProbe(Method):
    branches = ("pair", "attribute", "object")
    has_closed_form = True
    settings: LinearProbeSettings

    def __init__(
        self, backbone: Backbone, vocabulary: Vocabulary, settings: LinearProbeSettings
    ) -> None:
        super().__init__(backbone, vocabulary, settings)
        kind = SummedPrompts if settings.words == "summed" else Prompts
        self.prompts = kind(backbone, settings)
        counts = {"attribute": len(vocabulary.attributes), "object": len(vocabulary.objects)}
        self.regressions = nn.ModuleDict(
            {role: nn.Linear(backbone.embedding_width, count) for role, count in counts.items()}
        )
        for parameter in self.regressions.parameters():
            nn.init.zeros_(parameter)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("pair",)

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        pooled = unit(features[POOLED])
        return Encoding(dict.fromkeys(self.branches, pooled), pooled)

    def logits(
        self,
        embeddings: Mapping[str, Tensor],
        tables: Mapping[Kind, Table],
        unknown: Unknown | None = None,
    ) -> dict[str, Tensor]:
        words = {
            role: regression(embeddings[role]) for role, regression in self.regressions.items()
        }
        return super().logits(embeddings, tables, unknown) | words

    def shares(self) -> tuple[dict[str, float], float]:
        return {"pair": self.settings.zero_shot_weight}, self.settings.primitive_weight

    @torch.no_grad()
    def fit(self, embeddings: Tensor, labels: Labels) -> None:
        """One regression for the objects, and one for each group of attributes."""
        examples = embeddings.cpu().numpy()
        for field in field_labels(self.vocabulary, labels):
            photos, values = field.stated.nonzero().T
            self._regress(field.role, examples, photos.numpy(), field.words[values].numpy())

    def _regress(self, role: str, examples: NDArray, photos: NDArray, targets: NDArray) -> None:
        """Fit one regression from each label's photo and word.

        A photo with several words is shared between them.
        """
        from sklearn.linear_model import LogisticRegression

        if len(set(targets)) < 2:
            return
        solved = LogisticRegression(C=self.settings.inverse_penalty, max_iter=2_000)
        solved.fit(examples[photos].astype(float), targets, 1 / np.bincount(photos)[photos])
        # Between two words, scikit-learn gives only the second one's logit.
        words = solved.classes_[-len(solved.coef_) :]
        layer, found = self.regressions[role], (solved.coef_, solved.intercept_)
        for parameter, values in zip(layer.parameters(), found, strict=True):
            parameter[words] = torch.from_numpy(values).to(parameter)
