"""Scoring labelled photos with a model that was adapted to them, without their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from czsl_core.adaptation.adapter import Adapter
from czsl_core.adaptation.mean_prediction import (
    lacks_mean_prediction,
    sample_training_photos,
    with_mean_prediction,
)
from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, cached_activations, embed_photos
from czsl_core.models.adaptation import AdaptedTo
from czsl_core.models.model import Model
from czsl_core.scoring.pair_grid import PairGrid

T = TypeVar("T")


@dataclass(frozen=True)
class AdaptedParts:
    """The photos in one or more parts, each with the model that scores it."""

    evaluators: list[Evaluator]
    order: NDArray[np.int64]
    """Each photo's position once the parts are joined."""

    def in_order(self, of_each_part: Iterable[Sequence[T]]) -> list[T]:
        joined = [item for items in of_each_part for item in items]
        return [joined[at] for at in self.order]


def ready_to_adapt(model: Model, dataset: Dataset) -> Model:
    """The model with its mean prediction on the dataset's training photos, if it lacks one."""
    if not lacks_mean_prediction(model):
        return model
    photos = sample_training_photos(model, dataset)
    with_frozen = PairGrid(model, model.method.vocabulary).needs_frozen
    activations = cached_activations(model, photos, "training photos", with_frozen=with_frozen)
    return with_mean_prediction(model, photos, [embed_photos(model, activations)])


def adapted_parts(evaluator: Evaluator, adapted_to: AdaptedTo) -> AdaptedParts:
    """With "other-half", each random half is scored by a model that was adapted to the other."""
    every = np.arange(len(evaluator.samples))
    if adapted_to == "none":
        return AdaptedParts([evaluator], every)
    adapter = Adapter(ready_to_adapt(evaluator.model, evaluator.dataset))

    def adapted(scored: NDArray, observed: NDArray) -> Evaluator:
        model = adapter.adapt([adapter.observe(evaluator.only(observed.tolist()).embeddings)])
        return evaluator.only(scored.tolist()).with_model(model)

    if adapted_to == "all":
        return AdaptedParts([adapted(every, every)], every)
    if len(every) < 2:
        raise UserError("One photo cannot be divided into two halves: evaluate on more.")
    shuffled = np.random.default_rng(0).permutation(every)
    first, second = np.array_split(shuffled, 2)
    return AdaptedParts([adapted(first, second), adapted(second, first)], shuffled.argsort())
