"""One epoch of training. A method supplies the losses."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.augment import drop_patches
from czsl_core.data.dataset import Sample
from czsl_core.errors import UserError
from czsl_core.methods.base import Method
from czsl_core.runtime import processes
from czsl_core.runtime.device import autocast
from czsl_core.runtime.files import read_checked, write_checked
from czsl_core.training.held_tables import HeldTables
from czsl_core.training.labels import Labels, balance_sources
from czsl_core.training.optimization import Optimization
from czsl_core.training.run import START_AGAIN


class Loop:
    """Each epoch is seeded from its number, so a resumed run repeats an unbroken one exactly."""

    def __init__(self, method: Method, samples: Sequence[Sample], dtype: torch.dtype) -> None:
        self.method, self.settings, self.dtype = method, method.settings, dtype
        self.device, self.samples = method.backbone.device, samples
        spare = not self.settings.as_published
        self.labels = Labels(method.vocabulary, samples, spare_unused_words=spare)
        items = {kind: self.labels.items[kind] for kind in method.kinds}
        self.text = HeldTables(method.prompts, items, dtype)
        cached = self.settings.cache and self.settings.augment != "full"
        paths = [sample.path for sample in samples]
        self.photos = Activations(method.backbone, paths, method.reads, cached=cached, dtype=dtype)
        photos_per_epoch = len(balance_sources(samples, np.random.default_rng(0)))
        self.steps_per_epoch = math.ceil(photos_per_epoch / self.settings.batch_size)
        self.optimization = Optimization(method, self.steps_per_epoch, dtype)
        method.prompts.start_training()
        method.start_training(self.labels.targets([s.pair for s in samples], self.device))

    def fill_cache(self) -> None:
        sides = (False, True) if self.settings.augment == "flip" else (False,)
        views = [View(index, side) for side in sides for index in range(len(self.photos.paths))]
        self.photos.fill(views, "training photos")

    def run_epoch(self, epoch: int, advance: Callable[[int, float], None]) -> float:
        """Train on every photo once, and return the mean loss. Epochs count from 0."""
        settings, method = self.settings, self.method.train()
        shuffle = np.random.default_rng([settings.seed, epoch])
        common = torch.Generator().manual_seed(int(shuffle.integers(2**62)))
        torch.manual_seed(int(shuffle.integers(2**62)) + processes.state().process_index)
        batches = self._batches(shuffle)
        pairs = self.labels.draw(shuffle)
        pieces = [self._pieces(batch) for batch in batches]
        features = self.photos.batches(views for step in pieces for views, _ in step)
        total = 0.0
        for number, (batch, step) in enumerate(zip(batches, pieces, strict=True)):
            tables, step_loss = self.text.tables(), 0.0
            for views, share in step:
                rows = [view.index for view in views]
                inputs = drop_patches(next(features), method.backbone, settings.patch_dropout)
                with autocast(self.device, self.dtype):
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
            if (number + 1) % settings.hold_steps == 0 or number + 1 == len(batches):
                self.text.release()
            self.optimization.step(epoch * self.steps_per_epoch + number)
            method.after_step(common)
            total += step_loss * len(batch)
            advance(1, step_loss)
        if not all(tensor.half().isfinite().all() for tensor in method.weights().values()):
            raise diverged(epoch)
        method.after_epoch()
        method.eval()
        return total / sum(map(len, batches))

    def _batches(self, shuffle: np.random.Generator) -> list[list[View]]:
        order = balance_sources(self.samples, shuffle)
        count, augment, size = len(order), self.settings.augment, self.settings.batch_size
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

    def _state(self) -> dict[str, Mapping[str, Tensor]]:
        return {
            "weights": self.method.weights(),
            "optimization": self.optimization.state(),
            "method": self.method.training_state(),
        }

    def save_state(self, path: Path, epochs_done: int) -> None:
        flat = {
            f"{part}/{name}": t
            for part, named in self._state().items()
            for name, t in named.items()
        }
        flat["epochs_done"] = torch.tensor(epochs_done)
        write_checked(
            path, safetensors.torch.save({n: t.cpu().contiguous() for n, t in flat.items()})
        )

    def load_state(self, path: Path) -> int:
        """Take up where the last whole epoch ended, and return how many there were."""
        if not path.exists():
            return 0
        try:
            flat = safetensors.torch.load(read_checked(path))
            weights, optimization, method = (
                {n.removeprefix(f"{part}/"): t for n, t in flat.items() if n.startswith(f"{part}/")}
                for part in self._state()
            )
            self.method.load_weights(weights)
            self.optimization.load_state(optimization)
            self.method.load_training_state(method)
            return int(flat["epochs_done"])
        except (KeyError, ValueError, SafetensorError) as error:
            raise UserError(f"'{path}' is damaged: start again.", hint=START_AGAIN) from error


def diverged(epoch: int) -> UserError:
    kept = "the best model so far is kept" if epoch else "no epoch had finished"
    return UserError(
        f"The loss or the weights became NaN or infinite in epoch {epoch + 1}, and {kept}: lower "
        "the learning rates, or train in float32.",
        hint="The flags are --lr, --word-lr, --lora-lr and --precision fp32.",
    )
