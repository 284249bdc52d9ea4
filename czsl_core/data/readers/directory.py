"""A folder as a dataset: a benchmark, tables with their photos, or labelled folders."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.data.images import PHOTO_SUFFIXES, find_files, is_hidden
from czsl_core.data.listing import Listing, confine, limited_files
from czsl_core.data.readers.benchmarks import find_pair_lists, read_benchmark
from czsl_core.data.readers.columns import Columns, MissingColumnError
from czsl_core.data.readers.folders import read_folders
from czsl_core.data.readers.manifest import Manifest, list_photos, open_manifests
from czsl_core.data.readers.names import split_of
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES, UNREAD_SUFFIXES
from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError

# More files than this at one depth describe a photo each, and are not lists of photos.
_MAX_TABLES = 200


def read_directory(root: Path, columns: Columns, within: Path | None) -> Listing:
    """Read the folder, and say which of its files are left out."""
    if pair_lists := _benchmark(root):
        return read_benchmark(pair_lists)
    files = limited_files(find_files(root))
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    tables, refusals = _open_tables(root, files, columns, within)
    if tables:
        listing = list_photos([m for each in tables.values() for m in each], columns, within)
    elif not columns.folder_labels:
        listing = Listing([])
    else:
        try:
            listing = read_folders(root, photos, columns.objects)
        except UserError:
            if not refusals:
                raise
            listing = Listing([])
        if refusals and (columns.are_named or not listing.entries):
            raise next(iter(refusals.values()))

    def name(file: Path) -> str:
        return file.relative_to(root).as_posix()

    listed = {
        os.path.normpath(p) for p in (*(e.path for e in listing.entries), *listing.unlabelled)
    }
    others = {photo: name(photo) for photo in photos if os.path.normpath(photo) not in listed}
    listing = listing.with_unlabelled(
        others, "that no row labels" if tables else "in no labelled folder"
    )
    listing = listing.noted(*(f"Left out {name(file)}: {why}" for file, why in refusals.items()))
    used = {*photos, *tables, *refusals}
    if unread := [name(file) for file in files if file not in used]:
        note = f"Left out {counted(len(unread), 'other file')}: {some_of(unread, 4)}."
        listing = listing.noted(note)
    return listing


def _benchmark(folder: Path) -> Path | None:
    while not (pair_lists := find_pair_lists(folder)):
        inner = [child for child in folder.glob("*/") if not is_hidden(child.name)]
        if len(inner) != 1 or inner[0].is_symlink():
            return None
        folder = inner[0]
    return pair_lists


def _open_tables(
    root: Path, files: Sequence[Path], columns: Columns, within: Path | None
) -> tuple[dict[Path, list[Manifest]], dict[Path, UserError]]:
    """The lists of photos nearest the top, and why each table on the way is not one."""
    tables, refusals = {}, {}
    for level in _table_levels(files):
        confine(((file, file.name) for file in level), within)
        for file in level:
            try:
                tables[file] = open_manifests(file, columns)
            except UserError as refusal:
                if file.suffix.lower() != ".txt":  # Most are a read-me.
                    refusals[file] = refusal
        if tables:
            break
    tables = _one_dataset(tables)
    # A broken test.csv is not an unrelated file: without it the split would be another.
    for file, refusal in refusals.items():
        if tables and split_of(file) and not isinstance(refusal, MissingColumnError):
            raise refusal
    if len(tables) > 1:
        for file, manifests in tables.items():
            if len(manifests) == 1:
                tables[file] = [replace(manifests[0], name=file.relative_to(root).as_posix())]
    return tables, refusals


def _table_levels(files: Sequence[Path]) -> Iterator[list[Path]]:
    by_depth = defaultdict(list)
    for file in files:
        if file.suffix.lower() in (*MANIFEST_SUFFIXES, *UNREAD_SUFFIXES):
            by_depth[len(file.parts)].append(file)
    return (level for _, level in sorted(by_depth.items()) if len(level) <= _MAX_TABLES)


def _one_dataset(tables: dict[Path, list[Manifest]]) -> dict[Path, list[Manifest]]:
    """Tables belong together if each has its own split or its own folder."""
    splits = {file: manifests[0].split for file, manifests in tables.items()}
    if "train" in splits.values():  # Beside train.csv, sample_submission.csv is not more data.
        splits = {file: split for file, split in splits.items() if split}
    places = {(file.parent, split) for file, split in splits.items()}
    if len(places) < len(splits) or len({split is None for split in splits.values()}) > 1:
        raise UserError(
            f"The folder holds several tables ({some_of([file.name for file in splits])}): "
            "point at one of them, or remove the others."
        )
    return {file: tables[file] for file in splits}
