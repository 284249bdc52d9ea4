"""The optimiser, its schedule, and the moving average of the weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from czsl_core.methods.base import Method
from czsl_core.runtime import processes
from czsl_core.runtime.optimizer_state import flatten_optimizer, restore_optimizer

_WARM_UP_SHARE = 0.05


class Optimization:
    """The rate is a function of the step alone, so a resume has no scheduler to restore."""

    def __init__(self, method: Method, steps_per_epoch: int, dtype: torch.dtype) -> None:
        self.settings = settings = method.settings
        self.steps_per_epoch = steps_per_epoch
        self.parameters = dict(method.trained_by_losses())
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.parameters.items():
            rate = settings.word_lr if name.startswith("prompts.") else settings.lr
            rate = settings.lora_lr if name.startswith("tower.") else rate
            decay = 0.0 if name == "log_scale" else settings.weight_decay
            groups.setdefault((rate, decay), []).append(parameter)
        kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        self.optimizer = kind(
            [{"params": p, "peak": r, "weight_decay": d} for (r, d), p in groups.items()],
            fused=True,
        )
        self.scaler = torch.GradScaler(method.backbone.device.type, enabled=dtype == torch.half)
        averaged = self.parameters if settings.averaging else {}
        self.average = {name: p.detach().clone() for name, p in averaged.items()}

    def rate(self, step: int) -> float:
        """The share of the peak learning rates at this step."""
        if self.settings.halve_every:
            return 0.5 ** (step // self.steps_per_epoch // self.settings.halve_every)
        total = self.steps_per_epoch * self.settings.epochs
        warm_up = min(1, (step + 1) / (_WARM_UP_SHARE * total))
        return warm_up * (1 + math.cos(math.pi * step / total)) / 2

    def step(self, step: int) -> None:
        processes.sum_gradients(self.parameters.values())
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self.rate(step)
        if any(parameter.grad is not None for parameter in self.parameters.values()):
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.zero_grad()
        if self.average:
            window = max(1, min(self.settings.averaging * self.steps_per_epoch, (step + 1) / 2))
            current = [parameter.detach() for parameter in self.parameters.values()]
            torch._foreach_lerp_(list(self.average.values()), current, 1 / window)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the model has the averaged weights, if there are any."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, other in self.average.items():
            parameter = self.parameters[name]
            parameter.data, self.average[name] = other, parameter.data

    def state(self) -> dict[str, Tensor]:
        average = {f"average.{name}": tensor for name, tensor in self.average.items()}
        return flatten_optimizer(self.optimizer) | average

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        restore_optimizer(self.optimizer, state)
        for name, tensor in self.average.items():
            tensor.copy_(state[f"average.{name}"])
