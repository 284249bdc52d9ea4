"""The optimiser, its learning-rate schedule, and the moving average of the weights."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer, lr_scheduler
from torch.optim.swa_utils import get_ema_multi_avg_fn

from czsl_core.methods.base import Method
from czsl_core.methods.settings import Settings
from czsl_core.runtime import processes
from czsl_core.runtime.optimizer_state import flatten_optimizer, restore_optimizer

_WARM_UP_SHARE = 0.05


def make_optimizer(method: Method) -> Optimizer:
    """A saved state numbers the tensors in the order of these groups, which must not change."""
    settings = method.settings
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in method.trained_by_losses():
        rate = settings.word_lr if name.startswith("prompts.") else settings.lr
        rate = settings.lora_lr if name.startswith("tower.") else rate
        decay = 0.0 if name == "log_scale" else settings.weight_decay
        if name == "log_scale" and settings.temperature_steps == "absolute":
            rate /= method.backbone.logit_scale  # d(log s) = ds / s, and Adam's step is the rate.
        groups.setdefault((rate, decay), []).append(parameter)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(
        [{"params": p, "lr": r, "weight_decay": d} for (r, d), p in groups.items()], fused=True
    )


def make_schedule(
    optimizer: Optimizer, settings: Settings, steps_per_epoch: int
) -> lr_scheduler.LRScheduler:
    """The papers' StepLR, or a linear warm-up times a cosine. Both count steps, not epochs."""
    if settings.halve_every:
        return lr_scheduler.StepLR(optimizer, settings.halve_every * steps_per_epoch, gamma=0.5)
    steps = settings.epochs * steps_per_epoch
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    return lr_scheduler.ChainedScheduler(
        [
            lr_scheduler.CosineAnnealingLR(optimizer, steps),
            lr_scheduler.LinearLR(optimizer, 1 / warm_up, total_iters=max(warm_up - 1, 1)),
        ]
    )


class Optimization:
    """Turns the gradients of a step into new weights."""

    def __init__(self, method: Method, steps_per_epoch: int, dtype: torch.dtype) -> None:
        self.parameters = dict(method.trained_by_losses())
        self.optimizer = make_optimizer(method)
        self.schedule = make_schedule(self.optimizer, method.settings, steps_per_epoch)
        self.scaler = torch.GradScaler(method.backbone.device.type, enabled=dtype == torch.half)
        self.averaged_steps = method.settings.averaging * steps_per_epoch
        averaged = self.parameters if self.averaged_steps else {}
        self.average = {name: p.detach().clone() for name, p in averaged.items()}
        self._scheduled_step = 0

    def step(self, step: int) -> None:
        """Apply the gradients. Steps count from 0 at the start of the whole run."""
        processes.sum_gradients(self.parameters.values())
        self._advance_schedule(step)
        if any(parameter.grad is not None for parameter in self.parameters.values()):
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.zero_grad()
        if self.average:
            # Early on, the window is half the steps so far, so that the start is soon forgotten.
            window = max(1, min(self.averaged_steps, (step + 1) / 2))
            update = get_ema_multi_avg_fn(decay=1 - 1 / window)
            update([*self.average.values()], [*self.parameters.values()], step)

    def _advance_schedule(self, step: int) -> None:
        """A resumed run replays the schedule from its start, so none of it has to be saved."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step\(\)` before")
            for _ in range(self._scheduled_step, step):
                self.schedule.step()
        self._scheduled_step = step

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
