"""The linear probe: what a practical person would try first, and so the figure to beat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from czsl_core.backbones.base import Backbone
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.evaluator import Evaluator, World
from czsl_core.methods.base import Tables
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.models.model import TOWER, Model
from czsl_core.training.validation import measure, selection_score

# The first of each is the default, which also wins a tie.
_INVERSE_PENALTIES = (100.0, 3.0, 10.0, 30.0, 300.0, 1000.0)
_ZERO_SHOT_WEIGHTS = (0.5, 0.0, 0.125, 0.25, 1.0, 2.0)


class WordClassifier:
    """A logistic regression over `count` words. One with no training photo stays at chance."""

    def __init__(
        self, embeddings: Tensor, labels: Sequence[int], count: int, inverse_penalty: float
    ) -> None:
        self.count, self.regression = count, None
        if len(set(labels)) > 1:
            self.regression = LogisticRegression(C=inverse_penalty, max_iter=2_000)
            self.regression.fit(embeddings.cpu().double().numpy(), labels)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Log-probabilities (B, count)."""
        result = np.full((len(embeddings), self.count), -np.log(self.count))
        if fitted := self.regression:
            result[:, fitted.classes_] = fitted.predict_log_proba(embeddings.cpu().double().numpy())
        return torch.from_numpy(result).to(embeddings)


class LinearProbe(ZeroShot):
    """log p(attribute) + log p(object) + a share of the zero-shot logit, for one dataset."""

    classifiers: dict[str, WordClassifier]
    zero_shot_weight: float

    def logits(self, embeddings: Mapping[str, Tensor], tables: Tables) -> dict[str, Tensor]:
        words = {role: classify(embeddings[TOWER]) for role, classify in self.classifiers.items()}
        return super().logits(embeddings, tables) | words

    def fuse(self, logits: Mapping[str, Tensor], attributes: Tensor, objects: Tensor) -> Tensor:
        words = logits["attribute"][:, attributes] + logits["object"][:, objects]
        return words + self.zero_shot_weight * logits["pair"]


def tune_probe(
    backbone: Backbone, dataset: Dataset, worlds: tuple[World, ...]
) -> tuple[Model, dict[str, float]]:
    """The probe whose two settings give the best mean validation AUC in these worlds, and those."""
    zero_shot, words = Model.zero_shot(backbone), dataset.vocabulary
    training = Evaluator(zero_shot, dataset, "train")
    attributes, objects = words.indices(words.ids(sample.pair for sample in training.samples))
    probe, embeddings = LinearProbe.of(backbone), training.embeddings[TOWER].cpu()
    assert isinstance(probe, LinearProbe)
    model = replace(zero_shot, name="linear-probe", method=probe)

    @cache
    def classifiers(inverse_penalty: float) -> dict[str, WordClassifier]:
        roles = {"attribute": (attributes, words.attributes), "object": (objects, words.objects)}
        return {
            role: WordClassifier(embeddings, labels.tolist(), len(names), inverse_penalty)
            for role, (labels, names) in roles.items()
        }

    def use(trial: tuple[float, float]) -> None:
        probe.classifiers, probe.zero_shot_weight = classifiers(trial[0]), trial[1]

    def score(trial: tuple[float, float]) -> float:
        use(trial)
        return selection_score(measure(validation, worlds))

    trials = list(product(_INVERSE_PENALTIES, _ZERO_SHOT_WEIGHTS))
    best = trials[0]
    if dataset.split("val"):
        validation = Evaluator(model, dataset, "val")
        best = max(trials, key=score)
    use(best)
    return model, {"inverse_penalty": best[0], "zero_shot_weight": best[1]}
