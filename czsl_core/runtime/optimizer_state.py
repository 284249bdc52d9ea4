"""An optimiser's state as named tensors, which safetensors can hold with no pickle."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor
from torch.optim import Optimizer


def flatten_optimizer(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"optimizer.{index}.{name}": value
        for index, entry in optimizer.state_dict()["state"].items()
        for name, value in entry.items()
    }


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        if key.startswith("optimizer."):
            _, index, name = key.split(".")
            state[int(index)][name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
