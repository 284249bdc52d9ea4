"""Noticing that a collection's files have been moved or edited since they were read."""

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from czsl_core.collection.index import FRESH_SECONDS

Stamp = tuple[int, int, int] | None
"""A file's inode, size and time of change, or None if there is no such file."""


class Watch:
    """Every request asks it, so it looks at photos only in the folders that have changed."""

    def __init__(self) -> None:
        self._files: dict[Path, Stamp] = {}
        self._photos: dict[Path, dict[Path, Stamp]] = defaultdict(dict)
        self._checked: dict[Path, Stamp] = {}

    def add_file(self, file: Path) -> None:
        self._files[file] = _stamp(file)

    def add_photos(self, photos: Iterable[Path]) -> None:
        for photo in photos:
            self._photos[photo.parent][photo] = _stamp(photo)

    def has_changed(self) -> bool:
        if _any_changed(self._files):
            return True
        for folder, photos in self._photos.items():
            stamp = _stamp(folder)
            if stamp and stamp == self._checked.get(folder):
                continue
            if _any_changed(photos):
                return True
            if stamp and abs(time.time() - stamp[2] / 1e9) > FRESH_SECONDS:
                self._checked[folder] = stamp
        return False


def _any_changed(stamps: dict[Path, Stamp]) -> bool:
    return any(_stamp(file) != then for file, then in stamps.items())


def _stamp(file: Path) -> Stamp:
    try:
        stat = file.stat()
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
