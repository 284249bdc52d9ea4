"""Threads that each take their own photos from start to end, and so never wait for one another.

That is faster than dividing every operation among the threads, as torch does by itself.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# Python runs one thread at a time between operations, so with more cores each worker gets several.
_MAX_WORKERS = 8
_this_thread = threading.local()
_starting = threading.Lock()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Each item's result in order, with no gradients. Only a few items are begun in advance.

    A single item runs in the caller's thread, where torch can use every core for it.
    """
    remaining, threads = iter(items), torch.get_num_threads()
    first = list(islice(remaining, 2))
    work = torch.no_grad()(work)
    if len(first) < 2 or threads == 1 or getattr(_this_thread, "is_worker", False):
        yield from map(work, chain(first, remaining))
        return
    with _starting:
        pool, workers = _pool(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(first, remaining):
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@cache
def _pool(threads: int) -> tuple[ThreadPoolExecutor, int]:
    workers = min(threads, _MAX_WORKERS)
    pool, started = ThreadPoolExecutor(workers, "czsl-worker"), threading.Barrier(workers + 1)

    def become_worker() -> None:
        _this_thread.is_worker = True
        torch.get_num_threads()  # A thread's first call would undo the setting that follows.
        torch.set_num_threads(threads // workers)
        started.wait()

    for _ in range(workers):
        pool.submit(become_worker)
    started.wait()
    torch.set_num_threads(threads)  # The last value that was set is the default of new threads.
    return pool, workers
