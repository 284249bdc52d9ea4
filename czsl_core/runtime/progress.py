"""Progress goes to a bar on standard error, and to whoever is watching this thread's work."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tqdm import tqdm


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    loss: float | None = None

    def gives_way_to(self, step: "Progress") -> bool:
        """Whether a single bar should show the step next, as it should not a stage inside this."""
        return step.stage == self.stage or self.done >= self.total


_watcher: ContextVar[Callable[[Progress], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(callback: Callable[[Progress], None]) -> Iterator[None]:
    """Call back on every step of the work inside. An exception from the callback stops it."""
    token = _watcher.set(callback)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def stage(name: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, loss=None)`. Work that ends within two seconds shows no bar."""
    hidden = os.environ.get("RANK", "0") != "0"
    with tqdm(
        desc=name, total=total, initial=done, unit=unit, delay=2, mininterval=1, disable=hidden
    ) as bar:

        def advance(count: int, loss: float | None = None) -> None:
            nonlocal done
            done += count
            if loss is not None:
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            bar.update(count)
            if watcher := _watcher.get():
                watcher(Progress(name, done, total, loss))

        yield advance
