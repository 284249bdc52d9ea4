"""From whatever `--data` points at to a dataset."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.images import PHOTO_SUFFIXES, is_hidden
from czsl_core.data.listing import Listing, parse_split
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.data.readers.benchmarks import find_pair_lists, read_benchmark
from czsl_core.data.readers.folders import read_folders
from czsl_core.data.readers.manifest import Columns, list_tables, read_manifest
from czsl_core.data.readers.tables import TABLE_SUFFIXES, frame_table
from czsl_core.data.sources import combine
from czsl_core.data.splits import complete_split
from czsl_core.data.wording import as_lines, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Columns", "Source", "Sources", "load_dataset", "read_listing"]

_FRAME = "the frame"
_NOT_DATASETS = PHOTO_SUFFIXES | {".tar", ".gz", ".tgz", ".rar", ".7z", ".t7", ".json", ".parquet"}


Source: TypeAlias = "str | os.PathLike[str] | DataFrame"
Sources: TypeAlias = "Source | Sequence[Source]"


def load_dataset(
    source: Sources,
    *,
    columns: Columns | None = None,
    seed: int = 0,
    saved_split: Mapping[str, Split] | None = None,
    confine_to: Path | None = None,
) -> Dataset:
    """Read a table, a pandas frame, labelled folders, a benchmark or a zip, or a list of them.

    Splits that a source lacks come from `saved_split`, or else are made with `seed`. With
    `confine_to`, as for an upload, a zip unpacks there and no photo may lie outside it.
    Photos are not checked: see `checks.require_readable`.
    """
    sources = _named(source)
    datasets = []
    for name, one in sources.items():
        listing = read_listing(one, columns=columns, confine_to=confine_to)
        if not listing.entries:
            raise UserError(f"{name} lists no photos with an attribute and an object.")
        # Refuses a vocabulary past its limits before any photo is read.
        Vocabulary.of((e.attribute for e in listing.entries), (e.object for e in listing.entries))
        datasets.append(complete_split(name, listing, seed, saved_split, alone=len(sources) == 1))
    return datasets[0] if len(datasets) == 1 else combine(datasets)


def read_listing(
    source: Source, *, columns: Columns | None = None, confine_to: Path | None = None
) -> Listing:
    """One source's labelled and unlabelled photos, as it gives them. No split is made."""
    columns = columns or Columns()
    if isinstance(source, str | os.PathLike):
        listing = _read_path(source, columns, confine_to)
    else:
        listing = list_tables([(Path.cwd() / _FRAME, frame_table(source))], columns)
    _confine(((entry.path, entry.origin) for entry in listing.entries), confine_to)
    _confine(((path, path.name) for path in listing.unlabelled), confine_to)
    return listing


def _named(given: Sources) -> dict[str, Source]:
    """Each source under its own name, which is numbered where two would share one."""
    sources = list(given) if isinstance(given, list | tuple) else [given]
    if not sources or any(isinstance(source, str) and not source.strip() for source in sources):
        raise UserError("No dataset was given: name a table, a folder or a zip.")
    names = list(map(_name, sources))
    return {
        name if names.count(name) == 1 else f"{name} ({number})": source
        for number, (name, source) in enumerate(zip(names, sources, strict=True), start=1)
    }


def _name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(os.path.abspath(os.path.expanduser(source))).name  # noqa: PTH100, PTH111
    if hasattr(source, "itertuples"):
        return _FRAME
    raise UserError(f"A {type(source).__name__} is not a dataset: give a path or a pandas frame.")


def _read_path(
    source: str | os.PathLike[str], columns: Columns, confine_to: Path | None
) -> Listing:
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises on "~typo")
    if not path.exists():
        raise UserError(f"There is no file or folder '{source}': check the path of the dataset.")
    if path.is_dir():
        return _read_folder(path, columns, confine_to)
    if path.suffix.lower() == ".zip":
        return _read_folder(unpack_zip(path, confine_to), columns, confine_to)
    if path.suffix.lower() in _NOT_DATASETS:
        raise UserError(
            f"{path.name} is not a dataset: give a CSV, TSV or xlsx table, a folder or a zip."
        )
    return read_manifest([path], columns)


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
