"""Finding the photos that a table means by paths, bare names, ids or another tool's addresses."""

# os.path's tests say False where Path's raise, as for a name that is too long.
# ruff: noqa: PTH110, PTH112, PTH113

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

from czsl_core.data.boxes import file_of
from czsl_core.data.dataset import Split
from czsl_core.data.images import PHOTO_SUFFIXES, find_files
from czsl_core.data.listing import limited_files
from czsl_core.data.readers.names import is_container, parse_split

# Label Studio puts eight hexadecimal digits before the name of an upload.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

Matches = dict[str, list[Path]]


def find_listed_photos(
    cells: Collection[str], folder: Path, split: Split | None, within: Path | None
) -> Matches:
    """The files that each cell could mean. It is a match where there is just one.

    If any cell is right as written, the others are not sought in other folders, where a file of
    the same name is another photo. No search leaves `within`.
    """
    written = {cell: as_written(folder, cell) for cell in cells}
    found = {
        cell: [path]
        for cell, path in written.items()
        if os.path.isfile(file_of(path)) and _is_inside(file_of(path), within)
    }
    missing = [cell for cell in cells if cell not in found]
    if found:
        by_folder = defaultdict(list)
        for cell in missing:
            by_folder[written[cell].parent].append(cell)
        subfolders = cache(partial(_subfolders, within=within))
        for parent, its_cells in by_folder.items():
            places = [one for one in _spellings(parent, subfolders) if is_folder_in(one, within)]
            files = [file for place in places for file in place.glob("[!.]*")]
            found |= _by_name(its_cells, sorted(files), split)
        return found
    if missing and (found := _by_name(missing, limited_files(find_files(folder)), split)):
        return found
    # The table may be in a folder of its own, beside the photos.
    named = {part for cell in missing for part in _parts(cell)[:-1]}
    beside = [
        other
        for other in sorted(folder.parent.glob("*/") if missing else ())
        if is_container(other.name) or parse_split(other.name) or _key(other.name) in named
        if is_folder_in(other, within)
    ]
    return _by_name(missing, limited_files(f for other in beside for f in find_files(other)), split)


def as_written(folder: Path, cell: str) -> Path:
    """The cell as a path, allowing for Windows' backslashes."""
    has_backslash = "\\" in cell and os.path.exists(folder / cell)
    return folder / (cell if has_backslash else cell.replace("\\", "/"))


def contested(matches: Mapping[str, list[Path]], folder: Path) -> set[str]:
    """The cells that were matched by name to a file that another cell also means."""
    uses = Counter(paths[0] for paths in matches.values() if len(paths) == 1)
    return {
        cell
        for cell, paths in matches.items()
        if len(paths) == 1 and uses[paths[0]] > 1 and paths[0] != as_written(folder, cell)
    }


def is_folder_in(folder: Path, within: Path | None) -> bool:
    return os.path.isdir(folder) and _is_inside(folder, within)


def _is_inside(path: Path, within: Path | None) -> bool:
    return within is None or path.resolve().is_relative_to(within.resolve())


def _spellings(folder: Path, subfolders: Callable[[Path], Matches]) -> list[Path]:
    """The folder, or else those that differ from it only by case or by Unicode form."""
    there = next((one for one in (folder, *folder.parents) if os.path.isdir(one)), folder)
    found = [there]
    for name in folder.relative_to(there).parts:
        found = [inner for one in found for inner in subfolders(one).get(_key(name), ())]
    return found


def _subfolders(folder: Path, within: Path | None) -> Matches:
    found = defaultdict(list)
    for inner in folder.glob("*/") if is_folder_in(folder, within) else ():
        found[_key(inner.name)].append(inner)
    return found


def _by_name(cells: Collection[str], files: Sequence[Path], split: Split | None) -> Matches:
    found = _by_key(cells, files, split, _key)
    if len(found) < len(cells):
        return _by_key(cells, files, split, _upload_key) | found
    return found


def _by_key(
    cells: Iterable[str], files: Iterable[Path], split: Split | None, key_of: Callable[[str], str]
) -> Matches:
    # Each photo is under its name, its name with its folder, and so on up, with and without
    # its extension. A lookup then costs the same however many photos are called 1.jpg.
    index: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() in PHOTO_SUFFIXES:
            folders = [_key(name) for name in file.parts[-4:-1]]
            for name in (key_of(file.name), key_of(file.stem)):
                for start in range(len(folders) + 1):
                    index[*folders[start:], name].append(file)
    found, with_folder, without_folder = {}, set[str](), set[str]()
    for cell in cells:
        *folders, name = _parts(cell)
        names = (key_of(name), key_of(_UPLOAD_PREFIX.sub("", name)))
        keys = ((*folders[start:], n) for n in names for start in range(len(folders) + 1))
        if key := next((key for key in keys if key in index), None):
            found[cell] = _in_split(index[key], split) if split and index[key][1:] else index[key]
            if folders:
                (with_folder if key[1:] else without_folder).add(cell)
    # Where the cells' folders are real, red/1.jpg is missing, and is not blue/1.jpg.
    if len(with_folder) > len(without_folder):
        return {cell: paths for cell, paths in found.items() if cell not in without_folder}
    return found


def _in_split(paths: list[Path], split: Split) -> list[Path]:
    """train.csv's 1.jpg is the one in train_images/, and not the one in test_images/."""
    shared = len(Path(os.path.commonpath(paths)).parts)
    return [path for path in paths if split in map(parse_split, path.parts[shared:-1])] or paths


def _parts(cell: str) -> list[str]:
    """A path's or an address's last names. Label Studio writes /local-files/?d=shop/1.jpg."""
    if "://" in cell or cell.startswith("/data/"):
        cell = unquote(cell.rpartition("?d=")[2].partition("?")[0])
    return [_key(part) for part in re.split(r"[\\/]", cell)[-4:]]


def _key(name: str) -> str:
    """macOS decomposes accents, Windows ignores case, and a spreadsheet drops an id's zeros."""
    key = unicodedata.normalize("NFC", name).casefold()
    return (key.lstrip("0") or "0") if key.isdecimal() else key


def _upload_key(name: str) -> str:
    """An upload drops or replaces spaces, accents and punctuation. 1_23 is still not 12_3."""
    letters = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", _key(name)))
    return re.sub(r"(?<!\d)_|_(?!\d)", "", re.sub(r"[\W_]+", "_", letters)) or name
