"""Keeping each row of a table with its photo after the photo has been moved or renamed.

A row of a download holds its photo's fingerprint. For any other table, the collection remembers
which photo each row named when it was last read.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from czsl_core.collection.csv_export import photo_cell
from czsl_core.collection.fingerprints import (
    FINGERPRINT_COLUMN,
    Fingerprints,
    fingerprint_cell,
    fingerprint_in,
)
from czsl_core.collection.user_tables import UserTable
from czsl_core.data.boxes import crop_path, file_and_box, file_of

RowMemory = dict[str, dict[str, str]]
"""For each path that a table wrote: the photo's fingerprint, by a digest of the rows with it."""


@dataclass
class _Link:
    """The rows of one table that write one path, and the file that they are taken to mean."""

    written: str
    file: Path
    rows: list[int] = field(default_factory=list)
    wanted: str | None = None
    """The fingerprint of the photo that they were written for, if it is known."""


class Relinker:
    """`names` has the photos of all the collection's folders and uploads."""

    def __init__(
        self, fingerprints: Fingerprints, names: Mapping[Path, str], memory: RowMemory
    ) -> None:
        self._fingerprints, self._names, self._memory = fingerprints, names, memory
        self._seen: RowMemory = defaultdict(dict)
        self.moved: dict[str, Path] = {}
        """Where each photo is now that has left the path in its row."""
        self.lost: dict[Path, str] = {}
        """The fingerprints of the photos that rows name, and that are nowhere to be found."""

    @property
    def memory(self) -> RowMemory:
        """What to remember for the next reading."""
        return self._memory | self._seen

    def relinked(
        self, table: UserTable, scope: str, within: Path | None, known: Mapping[str, Path]
    ) -> UserTable:
        """The table with each row's photo where it is now, or the same table if none has moved.

        Args:
            scope: Tells this table's paths from the same paths in another folder.
            within: No file outside this folder is read or linked to.
            known: For a table that was uploaded alone, the photos that it is about, by name.
        """
        links = _links(table)
        if known or table.is_download:
            self._find_by_name(links, known)
        files = self._fingerprints.of(link.file for link in links if _allows(within, link.file))
        keys = [(f"{scope}:{link.written}", _digest(table, link)) for link in links]
        for link, (path, digest) in zip(links, keys, strict=True):
            link.wanted = self._wanted(table, link, path, digest, exists=link.file in files)
        # The absolute paths of a download may lead to the folder that this one is a copy of.
        prefers_own = bool(known) or table.is_download
        outside = {file for file in files if prefers_own and file not in self._names}
        self._follow(links, files, outside, within, table.manifest.folder)

        files = self._fingerprints.of(link.file for link in links if _allows(within, link.file))
        for link, (path, digest) in zip(links, keys, strict=True):
            if link.file not in files and link.wanted:
                self.lost[link.file] = link.wanted
            fingerprint = files.get(link.file, link.wanted)
            if fingerprint and FINGERPRINT_COLUMN not in table.manifest.table.header:
                self._seen[path][digest] = fingerprint
        return _with_files(table, links)

    def _find_by_name(self, links: Sequence[_Link], known: Mapping[str, Path]) -> None:
        """A path may be the ending of a photo's name, or be from before its folder was renamed."""
        by_ending = _by_ending(known)
        for link in links:
            if link.written in by_ending:
                link.file = by_ending[link.written]
            elif PureWindowsPath(link.written).root and not os.path.lexists(link.file):
                found = (self._by_name.get(ending) for ending in _endings(link.written))
                link.file = next(filter(None, found), link.file)

    @cached_property
    def _by_name(self) -> dict[str, Path]:
        return {name: photo for photo, name in reversed(list(self._names.items()))}

    def _wanted(
        self, table: UserTable, link: _Link, path: str, digest: str, *, exists: bool
    ) -> str | None:
        """Where a row was edited and its path leads to a file, the user means that file."""
        row = table.rows[link.rows[0]][0]
        cell = table.fingerprint_cell(row)
        if fingerprint := fingerprint_in(cell):
            is_unedited = cell == fingerprint_cell(fingerprint, table.cell(row, "image"))
            return fingerprint if is_unedited or not exists else None
        remembered = self._memory.get(path, {})
        return remembered.get(digest) or (None if exists else next(iter(remembered.values()), None))

    def _follow(
        self,
        links: Sequence[_Link],
        files: Mapping[Path, str],
        outside: set[Path],
        within: Path | None,
        folder: Path,
    ) -> None:
        """Point each link whose photo is elsewhere at a copy of it that no other link has."""
        astray, taken = [], set()
        # A file that was only found by its name gives way to a row that has its whole path.
        for link in sorted(links, key=lambda link: not self._is_exact(link, folder)):
            is_guess = link.wanted is not None and not self._is_exact(link, folder)
            is_contested = is_guess and os.path.normpath(link.file) in taken
            link.wanted = link.wanted or files.get(link.file)
            if link.wanted != files.get(link.file) or link.file in outside or is_contested:
                astray.append(link)
            else:
                taken.add(os.path.normpath(link.file))
        found = self._fingerprints.find({link.wanted for link in astray if link.wanted})
        for copies in found.values():
            copies.reverse()
        unfound, followed = [], set()
        for link in astray:
            copies = found.get(link.wanted or "", [])
            while copies and (str(copies[-1]) in taken or not _allows(within, copies[-1])):
                copies.pop()
            if copies:
                if link.file not in outside and link.file.is_relative_to(folder):
                    self.moved[link.written] = copies[-1]
                link.file = copies.pop()
                followed.add(link.file)
            else:
                unfound.append(link)
        # The others stay with their paths, since a photo may have been retouched. But a file that
        # is another row's photo under a new name must not get this row's label as well.
        for link in unfound:
            if link.file in followed:
                link.file = folder / "missing" / link.file.name

    def _is_exact(self, link: _Link, folder: Path) -> bool:
        return link.file == folder / link.written or self._names.get(link.file) == link.written


def _links(table: UserTable) -> list[_Link]:
    links: dict[tuple[str, str | None], _Link] = {}
    for at, (row, photo) in enumerate(table.rows):
        if photo is not None:
            written = PureWindowsPath(table.cell(row, "image")).as_posix()
            key = written, fingerprint_in(table.fingerprint_cell(row))
            links.setdefault(key, _Link(written, file_of(photo))).rows.append(at)
    return list(links.values())


def _digest(table: UserTable, link: _Link) -> str:
    """A digest of the link's rows, which ignores the order of the rows and of the columns."""
    cells = sorted({cell for at in link.rows for cell in table.rows[at][0].cells if cell})
    return hashlib.sha256(ascii(cells).encode()).hexdigest()[:8]


def _with_files(table: UserTable, links: Sequence[_Link]) -> UserTable:
    rows, folder = list(table.rows), table.manifest.folder
    for link in links:
        for at in link.rows:
            row, photo = rows[at]
            file, box = file_and_box(photo or "")
            if file != link.file:
                is_inside = link.file.is_relative_to(folder)
                path = link.file.relative_to(folder) if is_inside else link.file
                row = table.with_image(row, photo_cell(path.as_posix()))
                rows[at] = row, crop_path(link.file, box)
    return table if rows == table.rows else replace(table, rows=rows)


def _by_ending(photos: Mapping[str, Path]) -> dict[str, Path]:
    """Each photo by its name, and by each ending of it that no other photo has."""
    endings = defaultdict(list)
    for name, photo in photos.items():
        for ending in _endings(name):
            endings[ending].append(photo)
    return {ending: found[0] for ending, found in endings.items() if len(found) == 1} | dict(photos)


def _endings(path: str) -> Iterator[str]:
    """The longest comes first."""
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _allows(within: Path | None, file: Path) -> bool:
    if "\0" in str(file):  # No file has such a name, and the system refuses to look for one.
        return False
    return within is None or Path(os.path.realpath(file)).is_relative_to(os.path.realpath(within))
