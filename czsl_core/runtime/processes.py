"""The processes of one job, through accelerate. Run alone, every function is the trivial case.

accelerate is imported on first use, so that a prediction does not wait for it.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import torch

from czsl_core.runtime.device import pick_device

if TYPE_CHECKING:
    from accelerate import PartialState

T = TypeVar("T")


def state() -> "PartialState":
    from accelerate import PartialState

    return PartialState(cpu=pick_device().type == "cpu")


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's contiguous part of the items, which may be empty."""
    rank, count = state().process_index, state().num_processes
    return items[len(items) * rank // count : len(items) * (rank + 1) // count]


def gather(items: list[T]) -> list[T]:
    """Every process's items, in the order of the processes."""
    from accelerate.utils import gather_object

    return gather_object(items) if state().num_processes > 1 else items


def sum_gradients(parameters: Iterable[torch.nn.Parameter]) -> None:
    from accelerate.utils import reduce

    gradients = [p.grad for p in parameters if p.grad is not None]
    if state().num_processes == 1 or not gradients:
        return
    total = reduce(torch.cat([g.flatten() for g in gradients]), "sum")
    for gradient, part in zip(gradients, total.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))
