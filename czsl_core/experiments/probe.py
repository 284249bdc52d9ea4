"""The linear probe: what a practical person would try first, and so the figure to beat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from czsl_core.backbones.base import Backbone
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods.base import Tables
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.models.model import TOWER, Model

_INVERSE_PENALTY, _ZERO_SHOT_SHARE = 100, 0.5


class WordClassifier:
    """A logistic regression over `count` words. One with no training photo stays at chance."""

    def __init__(self, embeddings: Tensor, labels: Sequence[int], count: int) -> None:
        self.count, self.regression = count, None
        if len(set(labels)) > 1:
            self.regression = LogisticRegression(C=_INVERSE_PENALTY, max_iter=2_000)
            self.regression.fit(embeddings.cpu().double().numpy(), labels)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Log-probabilities (B, count)."""
        result = np.full((len(embeddings), self.count), -np.log(self.count))
        if fitted := self.regression:
            result[:, fitted.classes_] = fitted.predict_log_proba(embeddings.cpu().double().numpy())
        return torch.from_numpy(result).to(embeddings)


class LinearProbe(ZeroShot):
    """log p(attribute) + log p(object) + half the zero-shot logit, for one dataset's words."""

    classifiers: dict[str, WordClassifier]

    def logits(self, embeddings: Mapping[str, Tensor], tables: Tables) -> dict[str, Tensor]:
        words = {role: classify(embeddings[TOWER]) for role, classify in self.classifiers.items()}
        return super().logits(embeddings, tables) | words

    def fuse(self, logits: Mapping[str, Tensor], attributes: Tensor, objects: Tensor) -> Tensor:
        words = logits["attribute"][:, attributes] + logits["object"][:, objects]
        return words + _ZERO_SHOT_SHARE * logits["pair"]


def fit_probe(backbone: Backbone, dataset: Dataset) -> Model:
    zero_shot, words = Model.zero_shot(backbone), dataset.vocabulary
    training = Evaluator(zero_shot, dataset, "train")
    attributes, objects = words.indices(words.ids(sample.pair for sample in training.samples))
    probe, embeddings = LinearProbe.of(backbone), training.embeddings[TOWER].cpu()
    assert isinstance(probe, LinearProbe)
    probe.classifiers = {
        "attribute": WordClassifier(embeddings, attributes.tolist(), len(words.attributes)),
        "object": WordClassifier(embeddings, objects.tolist(), len(words.objects)),
    }
    return replace(zero_shot, name="linear-probe", method=probe)
