"""The on-disk caches. Entries are bytes with a checksum, and the oldest are dropped first.

A cache that is damaged, full or unwritable costs time, and never the job: a read misses, a write
is skipped, and the user is told once.
"""

import logging
import os
import re
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, TypeVar

from diskcache import Cache

from czsl_core.errors import UserError
from czsl_core.runtime.paths import cache_dir

log = logging.getLogger(__name__)

T = TypeVar("T")
StoreName = Literal["activations", "text", "index", "weights"]
GB = 10**9
_LIMITS: dict[StoreName, tuple[str, str]] = {
    "activations": ("CZSL_ACTIVATION_CACHE_GB", "20"),
    "text": ("CZSL_TEXT_CACHE_GB", "1"),
    "index": ("CZSL_INDEX_CACHE_GB", "10"),
    "weights": ("CZSL_WEIGHT_CACHE_GB", "3"),
}
STORES = tuple(_LIMITS)

# Starts every key, so that entries in another format are never read, and age out.
_FORMAT = "2:"
_CHECKSUM_BYTES = 4
# SQLite's codes for a database that is beyond use. Any other error may pass.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# All that diskcache writes. Anything else in a cache's folder is the user's.
_DATABASE_FILES = ("cache.db", "cache.db-wal", "cache.db-shm", "cache.db-journal")
_HEX = "[0-9a-f]"
_ENTRY_FOLDERS = (f"{_HEX * 2}/{_HEX * 2}", _HEX * 2)
_ENTRY_FILES = f"{_ENTRY_FOLDERS[0]}/{_HEX * 28}.val"
# Each thread has its own connection, which by default holds up to 96 MB of the database.
_LITTLE_MEMORY = {"sqlite_mmap_size": 0, "sqlite_cache_size": 512}
_MOST_OPEN = 12

_opened: dict[tuple[Path, int], Cache] = {}
_warned: set[Path] = set()
_lock = threading.RLock()
_private_root: ContextVar[Path | None] = ContextVar("private_root", default=None)
_shared_is_read_only = threading.Event()


@contextmanager
def private(root: Path | None) -> Iterator[None]:
    """The work inside writes its entries under `root`. It still reads the shared ones."""
    token = _private_root.set(root)
    try:
        yield
    finally:
        _private_root.reset(token)


@contextmanager
def only_private_writes() -> Iterator[None]:
    """Meanwhile no thread adds to the shared caches, so work outside `private` leaves nothing."""
    _shared_is_read_only.set()
    try:
        yield
    finally:
        _shared_is_read_only.clear()


def root() -> Path:
    """The `CZSL_CACHE` for a process that does part of this thread's work."""
    return _private_root.get() or cache_dir()


def get(name: StoreName, key: str) -> bytes | None:
    """The entry, if it is there and is what was stored."""
    for folder in _readable(name):
        entry = _attempt(folder, name, lambda store: store.get(_FORMAT + key), None)
        if entry is None:
            continue
        content = entry[_CHECKSUM_BYTES:] if isinstance(entry, bytes) else b""
        if entry == _with_checksum(key, content):
            return content
        _warn_once(folder, "has damaged entries, which are computed again")
    return None


def get_many(name: StoreName, keys: Iterable[str]) -> Iterator[bytes | None]:
    return (get(name, key) for key in keys)


def has(name: StoreName, key: str) -> bool:
    """Whether the entry is listed. Only `get` checks it."""
    return any(
        _attempt(folder, name, lambda store: _FORMAT + key in store, False)
        for folder in _readable(name)
    )


def put(name: StoreName, entries: Mapping[str, bytes]) -> None:
    def write(store: Cache) -> None:
        with store.transact():
            for key, content in entries.items():
                store.set(_FORMAT + key, _with_checksum(key, content))

    if _may_write():
        _attempt(root() / name, name, write, None)


def limit(name: StoreName) -> int:
    """The most bytes that this cache may hold."""
    variable, default = _LIMITS[name]
    gigabytes = os.environ.get(variable, default)
    if not re.fullmatch(r"\d*\.?\d{1,9}", gigabytes):
        raise UserError(f"{variable} is '{gigabytes}': set it to a number of gigabytes.")
    return int(float(gigabytes) * GB)


def room(name: StoreName) -> int:
    """The bytes that one job can add, leaving the disk a gigabyte for its own results."""
    if not _may_write():
        return 0
    free = _attempt(root() / name, name, lambda store: shutil.disk_usage(store.directory).free, 0)
    return max(0, min(limit(name), free - GB))


def usage(name: StoreName) -> tuple[int, int]:
    """The number of entries, and their bytes."""
    return _attempt(root() / name, name, lambda store: (len(store), store.volume()), (0, 0))


def clear(name: StoreName) -> None:
    """Delete the files that the cache wrote, which works however damaged they are."""
    _empty(root() / name)


def close(under: Path) -> None:
    """Let go of the caches in a folder that is about to be deleted."""
    with _lock:
        for key in list(_opened):
            if key[0].is_relative_to(under):
                _opened.pop(key).close()


def _may_write() -> bool:
    return _private_root.get() is not None or not _shared_is_read_only.is_set()


def _readable(name: StoreName) -> list[Path]:
    """The folders that hold this cache. Looking for an entry makes none."""
    folders = dict.fromkeys([root() / name, cache_dir() / name])
    # Path.is_dir raises where the folder may not be searched.
    return [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112


def _empty(folder: Path) -> None:
    with _lock:
        close(folder)
        for name in _DATABASE_FILES:
            (folder / name).unlink(missing_ok=True)
        for entry in folder.glob(_ENTRY_FILES):
            entry.unlink(missing_ok=True)
        for pattern in _ENTRY_FOLDERS:
            for inner in list(folder.glob(pattern)):
                with suppress(OSError):  # It holds something else.
                    inner.rmdir()


def _with_checksum(key: str, content: bytes) -> bytes:
    """The key is summed too, since a damaged database can point at another key's entry."""
    checksum = zlib.crc32(content, zlib.crc32(key.encode(errors="replace")))
    return checksum.to_bytes(_CHECKSUM_BYTES) + content


def _open(folder: Path, size_limit: int) -> Cache:
    with _lock:
        if (folder, size_limit) not in _opened:
            _opened[folder, size_limit] = Cache(folder, size_limit=size_limit, **_LITTLE_MEMORY)
        if len(_opened) > _MOST_OPEN:
            # Its connections close once the threads that are using it have done.
            del _opened[next(iter(_opened))]
        return _opened[folder, size_limit]


def _attempt(folder: Path, name: StoreName, action: Callable[[Cache], T], otherwise: T) -> T:
    size_limit, store = limit(name), None
    try:
        store = _open(folder, size_limit)
        return action(store)
    except Exception as error:  # diskcache passes on whatever a damaged row makes it raise.
        if not _is_damage(error):
            cause = str(error) or "it is busy"
            _warn_once(folder, f"cannot be used ({cause}), so work goes on without it")
            return otherwise
    _warn_once(folder, "was damaged, so it is emptied and its entries are computed again")
    with _lock, suppress(OSError):
        if _opened.get((folder, size_limit)) is store:  # Or another thread has emptied it.
            _empty(folder)
    return otherwise


def _is_damage(error: Exception) -> bool:
    if not isinstance(error, sqlite3.DatabaseError):
        return False
    return getattr(error, "sqlite_errorname", "").startswith(_DAMAGE)


def _warn_once(folder: Path, fault: str) -> None:
    with _lock:
        if folder not in _warned:
            _warned.add(folder)
            log.warning("The cache '%s' %s.", folder, fault)
