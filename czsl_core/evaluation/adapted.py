"""Scoring labelled photos with a model that was adapted to them, without their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from czsl_core.adaptation.adapter import Adapter
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.adaptation import AdaptedTo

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


def adapted_parts(evaluator: Evaluator, adapted_to: AdaptedTo) -> AdaptedParts:
    """With "other-half", each random half is scored by a model that was adapted to the other."""
    every = np.arange(len(evaluator.samples))
    if adapted_to == "none":
        return AdaptedParts([evaluator], every)
    adapter = Adapter(evaluator.model)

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
