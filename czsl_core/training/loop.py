"""One epoch of training. A method supplies the losses."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.augment import drop_patches
from czsl_core.data.balance import balance_sources
from czsl_core.data.dataset import Sample
from czsl_core.errors import UserError
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import Kind
from czsl_core.runtime import processes
from czsl_core.runtime.device import autocast_for_training, random_state, set_random_state
from czsl_core.runtime.tensor_files import read_checked, write_checked
from czsl_core.training.labels import Labels
from czsl_core.training.optimization import Optimization
from czsl_core.training.run import START_AGAIN

SECONDS_BETWEEN_SAVES = 300
_MIN_BATCH = 4


@dataclass(frozen=True)
class Position:
    """How far an unfinished epoch has come."""

    steps: int
    summed_loss: float
    generators: Mapping[str, Tensor]
    """The random state that all processes share, at "common", and each one's own."""


class Loop:
    """Each epoch is seeded from its number, so a resumed run repeats an unbroken one exactly."""

    def __init__(self, method: Method, samples: Sequence[Sample], dtype: torch.dtype) -> None:
        self.method, self.settings, self.dtype = method, method.settings, dtype
        self.device, self.samples = method.backbone.device, samples
        spare = not self.settings.as_published
        self.labels = Labels(method.vocabulary, samples, spare_unused_words=spare)
        cached = self.settings.cache and self.settings.augment != "full"
        paths = [sample.path for sample in samples]
        self.photos = Activations(method.backbone, paths, method.reads, cached=cached, dtype=dtype)
        photos_per_epoch = len(balance_sources(samples, np.random.default_rng(0)))
        self.batch_size = self.settings.batch_size
        if least := self.settings.least_steps:
            self.batch_size = min(self.batch_size, max(_MIN_BATCH, photos_per_epoch // least))
        self.steps_per_epoch = math.ceil(photos_per_epoch / self.batch_size)
        method.prompts.start_training()
        method.start_training(self.labels.targets([s.pair for s in samples], self.device))
        self.optimization = Optimization(method, self.steps_per_epoch, dtype)
        self._resumed: Position | None = None

    @property
    def steps_into_epoch(self) -> int:
        """The steps of the next epoch that a loaded state had already taken."""
        return self._resumed.steps if self._resumed else 0

    def fill_cache(self) -> None:
        sides = (False, True) if self.settings.augment == "flip" else (False,)
        views = [View(index, side) for side in sides for index in range(len(self.photos.paths))]
        self.photos.fill(views, "training photos")

    def run_epoch(
        self, epoch: int, advance: Callable[[int, float], None], state_file: Path | None = None
    ) -> float:
        """Train on every photo once, and return the mean loss. Epochs count from 0.

        A long epoch is saved in `state_file` every few minutes, for `load_state` to go on from.
        """
        settings, method = self.settings, self.method.train()
        shuffle = np.random.default_rng([settings.seed, epoch])
        common = torch.Generator().manual_seed(int(shuffle.integers(2**62)))
        torch.manual_seed(int(shuffle.integers(2**62)) + processes.state().process_index)
        batches = self._batches(shuffle)
        pairs = self.labels.draw(shuffle)
        start, total = self._take_up(common)
        pieces = [self._pieces(batch) for batch in batches[start:]]
        features = self.photos.batches(views for step in pieces for views, _ in step)
        last_saved = time.monotonic()
        for number, (batch, step) in enumerate(zip(batches[start:], pieces, strict=True), start):
            # The text tower runs once a step. Its gradients gather on detached copies meanwhile.
            prompts, step_loss = self._prompt_tables(), 0.0
            tables = {kind: table.detach().requires_grad_() for kind, table in prompts.items()}
            for views, share in step:
                rows = [view.index for view in views]
                inputs = drop_patches(next(features), method.backbone, settings.patch_dropout)
                with autocast_for_training(self.device, self.dtype):
                    encoding = method(inputs)
                targets = self.labels.targets([pairs[row] for row in rows], self.device)
                # A method written for one pair a photo takes no masks.
                masks = [self.labels.unknown(rows, targets)] if self.labels.leave_unknowns else []
                losses = method.losses(encoding, tables, targets, *masks)
                loss = share * torch.stack([*losses.values()]).sum()
                self.optimization.scaler.scale(loss).backward()
                step_loss += loss.item()
                if share:
                    method.observe(torch.tensor(rows), encoding)
            step_loss = sum(processes.gather([step_loss]))
            if not math.isfinite(step_loss):
                raise diverged(epoch)
            torch.autograd.backward([*prompts.values()], [table.grad for table in tables.values()])
            self.optimization.step(epoch * self.steps_per_epoch + number)
            method.after_step(common)
            total += step_loss * len(batch)
            if state_file and _is_time_to_save(last_saved):
                self._save_position(state_file, epoch, number + 1, total, common)
                last_saved = time.monotonic()
            advance(1, step_loss)
        if not all(tensor.half().isfinite().all() for tensor in method.weights().values()):
            raise diverged(epoch)
        method.after_epoch()
        method.eval()
        return total / sum(map(len, batches))

    def _prompt_tables(self) -> dict[Kind, Tensor]:
        prompts = self.method.prompts
        prompts.draw_dropout()
        with autocast_for_training(self.device, self.dtype):
            return {kind: prompts(kind, self.labels.items[kind]) for kind in self.method.kinds}

    def _batches(self, shuffle: np.random.Generator) -> list[list[View]]:
        order = balance_sources(self.samples, shuffle)
        count, augment, size = len(order), self.settings.augment, self.batch_size
        draws = order, shuffle.random(count), shuffle.integers(2**31, size=count)
        views = [
            View(index, augment != "none" and coin < 0.5, seed if augment == "full" else None)
            for index, coin, seed in zip(*(draw.tolist() for draw in draws), strict=True)
        ]
        return [views[start : start + size] for start in range(0, count, size)]

    def _pieces(self, batch: list[View]) -> list[tuple[Sequence[View], float]]:
        """This process's pieces of a batch, each with its share of the batch's loss."""
        mine = processes.share(batch)
        if not mine:  # It must still take part in the sum of gradients.
            return [(batch[:1], 0.0)]
        size = math.ceil(len(mine) / self.settings.accumulation)
        pieces = [mine[start : start + size] for start in range(0, len(mine), size)]
        return [(piece, len(piece) / len(batch)) for piece in pieces]

    def save_state(self, path: Path, epochs_done: int, position: Position | None = None) -> None:
        parts = {
            "weights": self.method.weights(),
            "optimization": self.optimization.state(),
            "method": self.method.training_state(),
            "generators": dict(position.generators) if position else {},
        }
        flat = {f"{part}/{name}": t for part, named in parts.items() for name, t in named.items()}
        flat["epochs_done"] = torch.tensor(epochs_done)
        if position:
            flat["steps_done"] = torch.tensor(position.steps)
            flat["summed_loss"] = torch.tensor(position.summed_loss, dtype=torch.double)
        write_checked(path, flat)

    def load_state(self, path: Path) -> int:
        """Take up where the state was saved, and return how many whole epochs were done."""
        if not path.exists():
            return 0
        try:
            flat = read_checked(path)
            weights, optimization, method, generators = (
                {n.removeprefix(f"{part}/"): t for n, t in flat.items() if n.startswith(f"{part}/")}
                for part in ("weights", "optimization", "method", "generators")
            )
            self.method.load_weights(weights)
            self.optimization.load_state(optimization)
            self.method.load_training_state(method)
            if generators:
                steps, summed_loss = int(flat["steps_done"]), float(flat["summed_loss"])
                self._resumed = Position(steps, summed_loss, generators)
            return int(flat["epochs_done"])
        except (KeyError, ValueError, SafetensorError) as error:
            raise UserError(f"'{path}' is damaged: start again.", hint=START_AGAIN) from error

    def _save_position(
        self, path: Path, epoch: int, steps: int, summed_loss: float, common: torch.Generator
    ) -> None:
        states = enumerate(processes.gather([random_state(self.device)]))
        generators = {f"{index}.{self.device.type}": state for index, state in states}
        generators["common"] = common.get_state()
        if processes.state().is_main_process:
            self.save_state(path, epoch, Position(steps, summed_loss, generators))

    def _take_up(self, common: torch.Generator) -> tuple[int, float]:
        """Restore the generators of an unfinished epoch, and give its steps and summed loss."""
        position, self._resumed = self._resumed, None
        if position is None:
            return 0, 0.0
        common.set_state(position.generators["common"])
        # A run may go on with more processes, or on another device, which keep the epoch's seed.
        own = f"{processes.state().process_index}.{self.device.type}"
        if own in position.generators:
            set_random_state(self.device, position.generators[own])
        return position.steps, position.summed_loss


def _is_time_to_save(last_saved: float) -> bool:
    """The processes' clocks differ, and all must give one answer."""
    return any(processes.gather([time.monotonic() - last_saved >= SECONDS_BETWEEN_SAVES]))


def diverged(epoch: int) -> UserError:
    kept = "the best model so far is kept" if epoch else "no epoch had finished"
    return UserError(
        f"The loss or the weights became NaN or infinite in epoch {epoch + 1}, and {kept}: lower "
        "the learning rates, or train in float32.",
        hint="The flags are --lr, --word-lr, --lora-lr and --precision fp32.",
    )
