"""The two on-disk caches. Entries are plain bytes, written atomically, oldest dropped first."""

import os
import re
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from diskcache import Cache, Timeout

from czsl_core.errors import UserError
from czsl_core.runtime.paths import cache_dir

StoreName = Literal["activations", "text"]
GB = 10**9
_LIMITS: dict[StoreName, tuple[str, str]] = {
    "activations": ("CZSL_ACTIVATION_CACHE_GB", "20"),
    "text": ("CZSL_TEXT_CACHE_GB", "1"),
}
STORES = tuple(_LIMITS)


def store(name: StoreName) -> Cache:
    variable, default = _LIMITS[name]
    limit = os.environ.get(variable, default)
    if not re.fullmatch(r"\d*\.?\d{1,9}", limit):
        raise UserError(f"{variable} is '{limit}': set it to a number of gigabytes.")
    return _open(cache_dir() / name, int(float(limit) * GB))


@cache
def _open(folder: Path, limit: int) -> Cache:
    try:
        return Cache(folder, size_limit=limit)
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"The cache '{folder}' is damaged or cannot be written: delete it, or set CZSL_CACHE "
            "to another folder."
        ) from error


def room(name: StoreName) -> int:
    """The bytes that one job can add, leaving the disk a gigabyte for its own results."""
    opened = store(name)
    return max(0, min(opened.size_limit, shutil.disk_usage(opened.directory).free - GB))


def put(name: StoreName, entries: Mapping[str, bytes]) -> None:
    """Store what fits. A full or busy disk costs time later, and never the job."""
    opened = store(name)
    with suppress(OSError, sqlite3.Error, Timeout), opened.transact():
        for key, value in entries.items():
            opened.set(key, value)
