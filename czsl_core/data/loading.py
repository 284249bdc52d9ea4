"""From whatever `--data` points at to a dataset."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.images import PHOTO_SUFFIXES, is_hidden
from czsl_core.data.listing import Listing, parse_split
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.data.readers.benchmarks import find_pair_lists, read_benchmark
from czsl_core.data.readers.folders import read_folders
from czsl_core.data.readers.manifest import Columns, read_manifest
from czsl_core.data.readers.tables import TABLE_SUFFIXES
from czsl_core.data.splits import complete_split
from czsl_core.data.wording import as_lines, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary

__all__ = ["Columns", "load_dataset"]

_NOT_DATASETS = PHOTO_SUFFIXES | {".tar", ".gz", ".tgz", ".rar", ".7z", ".t7", ".json", ".parquet"}


def load_dataset(
    source: str | Path,
    *,
    columns: Columns | None = None,
    seed: int = 0,
    saved_split: Mapping[str, Split] | None = None,
    confine_to: Path | None = None,
) -> Dataset:
    """Read a table, a folder of labelled folders, a benchmark, or a zip of any of them.

    Splits that the data lacks come from `saved_split`, or else are made with `seed`. With
    `confine_to`, as for an upload, a zip unpacks there and no photo may lie outside it.
    Photos are not decoded: see `checks.require_readable`.
    """
    if not str(source).strip():
        raise UserError("No dataset was given: name a table, a folder or a zip.")
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises on "~typo")
    if not path.exists():
        raise UserError(f"There is no file or folder '{source}': check the path of the dataset.")
    name = path.resolve().name if path.is_dir() else path.name
    columns = columns or Columns()
    if path.is_dir():
        listing = _read_folder(path, columns, confine_to)
    elif path.suffix.lower() == ".zip":
        listing = _read_folder(unpack_zip(path, confine_to), columns, confine_to)
    elif path.suffix.lower() in _NOT_DATASETS:
        raise UserError(
            f"{name} is not a dataset: give a CSV, TSV or xlsx table, a folder or a zip."
        )
    else:
        listing = read_manifest([path], columns)
    if not listing.entries:
        raise UserError(f"{name} lists no photos: add a row for each one.")
    _confine(((entry.path, entry.origin) for entry in listing.entries), confine_to)
    # Refuses a vocabulary past its limits before any photo is read.
    Vocabulary.of((e.attribute for e in listing.entries), (e.object for e in listing.entries))
    return complete_split(name, listing, seed, saved_split)


def _read_folder(root: Path, columns: Columns, confine_to: Path | None) -> Listing:
    folder = root
    while True:
        if pair_lists := find_pair_lists(folder):
            return read_benchmark(pair_lists)
        children = sorted(child for child in folder.iterdir() if not is_hidden(child.name))
        tables = [c for c in children if c.suffix.lower() in TABLE_SUFFIXES and c.is_file()]
        if len(tables) > 1 and not all(parse_split(table.stem) for table in tables):
            raise UserError(
                f"The folder holds several tables ({some_of([table.name for table in tables])}): "
                "point at one of them, or remove the others."
            )
        if tables:
            _confine(((table, table.name) for table in tables), confine_to)
            return read_manifest(tables, columns)
        inner = [child for child in children if child.is_dir()]
        if len(inner) != 1 or inner[0].is_symlink():
            return read_folders(root)
        folder = inner[0]


def _confine(files: Iterable[tuple[Path, str]], folder: Path | None) -> None:
    if folder is None:
        return
    root = folder.resolve()
    outside = [name for path, name in files if root not in Path(os.path.realpath(path)).parents]
    if outside:
        raise UserError(
            "These paths point outside the upload. Include the photos in it, and list them "
            f"relative to the table:{as_lines(outside)}"
        )
