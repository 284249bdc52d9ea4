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
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from diskcache import Cache, Timeout

from czsl_core.errors import UserError
from czsl_core.runtime.paths import cache_dir

log = logging.getLogger(__name__)

T = TypeVar("T")
StoreName = Literal["activations", "text", "index"]
GB = 10**9
_LIMITS: dict[StoreName, tuple[str, str]] = {
    "activations": ("CZSL_ACTIVATION_CACHE_GB", "20"),
    "text": ("CZSL_TEXT_CACHE_GB", "1"),
    "index": ("CZSL_INDEX_CACHE_GB", "10"),
}
STORES = tuple(_LIMITS)

# Starts every key, so that entries in another format are never read, and age out.
_FORMAT = "2:"
_CHECKSUM_BYTES = 4
# SQLite's codes for a disk or a lock that is in the way. Any other error means damage.
_UNAVAILABLE = ("FULL", "IOERR", "BUSY", "LOCKED", "READONLY", "CANTOPEN", "PERM", "NOMEM")
# Each thread has its own connection, which by default holds up to 96 MB of the database.
_LITTLE_MEMORY = {"sqlite_mmap_size": 0, "sqlite_cache_size": 512}

_opened: dict[tuple[Path, int], Cache] = {}
_warned: set[Path] = set()
_lock = threading.RLock()


def get(name: StoreName, key: str) -> bytes | None:
    """The entry, if it is there and is what was stored."""

    def read(store: Cache) -> bytes | None:
        if (entry := store.get(_FORMAT + key)) is None:
            return None
        content = entry[_CHECKSUM_BYTES:] if isinstance(entry, bytes) else b""
        if entry == _with_checksum(key, content):
            return content
        _warn_once(name, "has damaged entries, which are computed again")
        return None

    return _attempt(name, read, None)


def get_many(name: StoreName, keys: Iterable[str]) -> Iterator[bytes | None]:
    return (get(name, key) for key in keys)


def has(name: StoreName, key: str) -> bool:
    """Whether the entry is listed. Only `get` checks it."""
    return _attempt(name, lambda store: _FORMAT + key in store, False)


def put(name: StoreName, entries: Mapping[str, bytes]) -> None:
    def write(store: Cache) -> None:
        with store.transact():
            for key, content in entries.items():
                store.set(_FORMAT + key, _with_checksum(key, content))

    _attempt(name, write, None)


def limit(name: StoreName) -> int:
    """The most bytes that this cache may hold."""
    variable, default = _LIMITS[name]
    gigabytes = os.environ.get(variable, default)
    if not re.fullmatch(r"\d*\.?\d{1,9}", gigabytes):
        raise UserError(f"{variable} is '{gigabytes}': set it to a number of gigabytes.")
    return int(float(gigabytes) * GB)


def room(name: StoreName) -> int:
    """The bytes that one job can add, leaving the disk a gigabyte for its own results."""
    free = _attempt(name, lambda store: shutil.disk_usage(store.directory).free, 0)
    return max(0, min(limit(name), free - GB))


def usage(name: StoreName) -> tuple[int, int]:
    """The number of entries, and their bytes."""
    return _attempt(name, lambda store: (len(store), store.volume()), (0, 0))


def clear(name: StoreName) -> None:
    """Delete the cache's files, which works however damaged they are."""
    folder = cache_dir() / name
    with _lock:
        for key in [key for key in _opened if key[0] == folder]:
            _opened.pop(key).close()
        # Not the folder itself, which may be a link to another disk.
        for child in folder.glob("*"):
            if child.is_dir():
                shutil.rmtree(child, ignore_errors=True)
            else:
                child.unlink(missing_ok=True)


def _with_checksum(key: str, content: bytes) -> bytes:
    """The key is summed too, since a damaged database can point at another key's entry."""
    checksum = zlib.crc32(content, zlib.crc32(key.encode(errors="replace")))
    return checksum.to_bytes(_CHECKSUM_BYTES) + content


def _attempt(name: StoreName, action: Callable[[Cache], T], otherwise: T) -> T:
    where, store = (cache_dir() / name, limit(name)), None
    try:
        with _lock:
            if where not in _opened:
                _opened[where] = Cache(where[0], size_limit=where[1], **_LITTLE_MEMORY)
            store = _opened[where]
        return action(store)
    except Exception as error:  # diskcache passes on whatever a damaged row makes it raise.
        if _is_unavailable(error):
            cause = str(error) or "it is busy"
            _warn_once(name, f"cannot be used ({cause}), so work goes on without it")
            return otherwise
    _warn_once(name, "was damaged, so it is emptied and its entries are computed again")
    with _lock, suppress(OSError):
        if _opened.get(where) is store:  # Otherwise another thread has already emptied it.
            clear(name)
    return otherwise


def _is_unavailable(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        return any(code in getattr(error, "sqlite_errorname", "") for code in _UNAVAILABLE)
    return isinstance(error, OSError | Timeout | MemoryError)


def _warn_once(name: StoreName, fault: str) -> None:
    with _lock:
        if (folder := cache_dir() / name) not in _warned:
            _warned.add(folder)
            log.warning("The cache '%s' %s.", folder, fault)
