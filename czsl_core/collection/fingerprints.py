"""Recognising a photo's file under another name.

A fingerprint is "HASH-SIZE". The size lets a search for a moved photo skip nearly every other
file without reading it.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from czsl_core.collection.index import content_hashes

FINGERPRINT_COLUMN = "czsl_fingerprint"
_CELL = re.compile(r"([0-9a-f]{32}-\d{1,20})-([0-9a-f]{6})")


def hash_in(fingerprint: str) -> str:
    return fingerprint.partition("-")[0]


def fingerprint_cell(fingerprint: str, image_cell: str) -> str:
    """The cell of a download. It ends in a checksum of the row's path, so that an edit shows."""
    # Quoting, and the guard against formulas, change only a path's punctuation.
    letters = "".join(filter(str.isalnum, image_cell))
    return f"{fingerprint}-{hashlib.sha256(letters.encode()).hexdigest()[:6]}"


def fingerprint_in(cell: str) -> str | None:
    match = _CELL.fullmatch(cell)
    return match[1] if match else None


class Fingerprints:
    """The fingerprints of a collection's files. `candidates` lists where a moved photo may be."""

    def __init__(self, candidates: Callable[[], Iterable[Path]]) -> None:
        self._candidates = candidates
        self._known: dict[Path, str | None] = {}

    def of(self, files: Iterable[Path]) -> dict[Path, str]:
        """A file that cannot be read is left out."""
        files = list(dict.fromkeys(files))
        new = [file for file in files if file not in self._known]
        for file, content in zip(new, content_hashes(new), strict=True):
            self._known[file] = f"{content}-{_size(file)}" if isinstance(content, str) else None
        return {file: known for file in files if (known := self._known[file])}

    def find(self, wanted: Collection[str]) -> dict[str, list[Path]]:
        """The files that have each fingerprint, in the order of the candidates."""
        sizes = {int(fingerprint.partition("-")[2]) for fingerprint in wanted}
        found = defaultdict(list)
        for file, known in self.of(f for size in sizes for f in self._by_size[size]).items():
            found[known].append(file)
        return found

    @cached_property
    def _by_size(self) -> dict[int, list[Path]]:
        by_size = defaultdict(list)
        for file in self._candidates():
            by_size[_size(file)].append(file)
        return by_size


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0
