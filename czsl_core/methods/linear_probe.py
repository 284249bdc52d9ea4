"""The linear probe: what a practical person would try first, and so the figure to beat.

score = log p(attribute) + log p(object) + a share of zero-shot's logit, where each probability is
a logistic regression on the frozen embedding.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.base import Encoding, Method, Targets, Unknown, unit
from czsl_core.methods.prompts import Kind, Prompts, Words
from czsl_core.methods.prompts.terms import Table
from czsl_core.methods.settings import LinearProbeSettings
from czsl_core.runtime import processes
from czsl_core.vocabulary import Vocabulary


class FixedPrompts(Prompts):
    """Zero-shot's prompts. The trainer sends each table a gradient, which stops here."""

    def forward(self, kind: Kind, items: Sequence[Words], *, save_memory: bool = False) -> Tensor:
        return self.table(kind, items).requires_grad_()


class LinearProbe(Method):
    """An epoch gathers the photos' embeddings, and at its end the regressions are solved."""

    branches = ("pair", "attribute", "object")
    settings: LinearProbeSettings

    def __init__(
        self, backbone: Backbone, vocabulary: Vocabulary, settings: LinearProbeSettings
    ) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.prompts = FixedPrompts(backbone, settings)
        counts = {"attribute": len(vocabulary.attributes), "object": len(vocabulary.objects)}
        self.regressions = nn.ModuleDict(
            {role: nn.Linear(backbone.embedding_width, count) for role, count in counts.items()}
        )
        for parameter in self.regressions.parameters():
            nn.init.zeros_(parameter)
        self._gathered: dict[int, Tensor] = {}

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

    def start_training(self, targets: Targets) -> None:
        self._targets = targets

    def observe(self, photos: Tensor, encoding: Encoding) -> None:
        self._gathered.update(zip(photos.tolist(), encoding.pooled.cpu(), strict=True))

    def after_epoch(self) -> None:
        gathered = dict(processes.gather([*self._gathered.items()]))
        rows = sorted(gathered)
        embeddings = torch.stack([gathered[row] for row in rows])
        self.fit(embeddings, {kind: labels[rows] for kind, labels in self._targets.items()})

    @torch.no_grad()
    def fit(self, embeddings: Tensor, targets: Targets) -> None:
        """Solve both regressions, from unit embeddings (N, D) and each photo's word indices."""
        from sklearn.linear_model import LogisticRegression

        for role in ("attribute", "object"):
            layer, labels = self.regressions[role], targets[role].cpu().numpy()  # type: ignore[index]
            for parameter in layer.parameters():
                parameter.zero_()
            if len(set(labels)) < 2:
                continue
            solved = LogisticRegression(C=self.settings.inverse_penalty, max_iter=2_000)
            solved.fit(embeddings.cpu().double().numpy(), labels)
            # Between two words, scikit-learn gives only the second one's logit.
            words = solved.classes_[-len(solved.coef_) :]
            for parameter, values in zip(
                layer.parameters(), (solved.coef_, solved.intercept_), strict=True
            ):
                parameter[words] = torch.from_numpy(values).to(parameter)
