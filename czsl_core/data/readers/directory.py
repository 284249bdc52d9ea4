"""A folder as a dataset: a benchmark, tables with their photos, or labelled folders."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.data.box_formats import WHOLE_PHOTOS_HINT, UnreadBoxesError
from czsl_core.data.boxes import file_of
from czsl_core.data.images import PHOTO_SUFFIXES, UNREAD_PHOTO_SUFFIXES, find_files, is_hidden
from czsl_core.data.listing import Listing, confine, limited_files
from czsl_core.data.readers.benchmarks import find_pair_lists, read_benchmark
from czsl_core.data.readers.columns import Columns, MissingColumnError
from czsl_core.data.readers.folders import read_folders
from czsl_core.data.readers.labels import UnclearLabelsError
from czsl_core.data.readers.manifest import Manifest, list_photos, open_manifests
from czsl_core.data.readers.names import split_of
from czsl_core.data.readers.sidecars import SIDECAR_SUFFIXES, unread_format
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES, TABLE_SUFFIXES, UNREAD_SUFFIXES
from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError

# More files than this at one depth describe a photo each, and are not lists of photos.
_MAX_TABLES = 200
_MAX_EXPLAINED = 3


def read_directory(root: Path, columns: Columns, within: Path | None) -> Listing:
    """Read the folder, and say which of its files are left out."""
    if pair_lists := _benchmark(root):
        return read_benchmark(pair_lists)
    files = limited_files(find_files(root))
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    tables, refusals = _open_tables(root, _table_levels(files, photos), columns, within)
    unread = {} if columns.box_format == "none" else _unread_boxes(files, refusals, within)
    refusals = unread | {file: why for file, why in refusals.items() if file not in unread}

    def name(file: Path) -> str:
        return file.relative_to(root).as_posix()

    if tables:
        listing = list_photos([m for each in tables.values() for m in each], columns, within)
        listing = listing.noted(f"The labels are those of {some_of([*map(name, tables)])}.")
    elif columns.folder_labels:
        listing = _read_folders_beside(refusals.values(), root, photos, columns)
    else:
        listing = Listing([])
    paths = {*(entry.path for entry in listing.entries), *listing.unlabelled}
    if unread and paths and all(file_of(path) == path for path in paths):
        file, refusal = next(iter(unread.items()))
        raise UserError(
            f"The annotations in {name(file)} are not used. {refusal}", hint=WHOLE_PHOTOS_HINT
        )
    listed = {os.path.normpath(file_of(path)) for path in paths}
    unlisted = {photo: name(photo) for photo in photos if os.path.normpath(photo) not in listed}
    why = "that no row labels" if tables else "in no labelled folder"
    listing = listing.with_unlabelled(unlisted, why)
    # Most JSON files are settings, and need no explanation.
    explained = [file for file in refusals if file.suffix.lower() != ".json"][:_MAX_EXPLAINED]
    listing = listing.noted(*(f"Left out {name(file)}: {refusals[file]}" for file in explained))
    if raw := [file for file in files if file.suffix.lower() in UNREAD_PHOTO_SUFFIXES]:
        listing = listing.left_out(
            f"Left out {counted(len(raw), 'photo')} in a format that is not read, such as RAW or "
            f"JPEG XL: {some_of([*map(name, raw)], 4)}. Save as JPEG."
        )
    used = {*photos, *tables, *explained, *raw}
    if others := [name(file) for file in files if file not in used]:
        return listing.noted(
            f"Left out {counted(len(others), 'other file')}: {some_of(others, 4)}."
        )
    return listing


def _read_folders_beside(
    refusals: Iterable[UserError], root: Path, photos: Sequence[Path], columns: Columns
) -> Listing:
    """A refused table is an unrelated file only if the folders make a dataset without it."""
    refusal = next(iter(refusals), None)
    if refusal and columns.are_named:
        raise refusal
    try:
        listing = read_folders(root, photos, columns.objects)
    except UserError as error:
        raise (
            error if refusal is None or isinstance(error, UnclearLabelsError) else refusal
        ) from None
    if refusal and len({entry.pair for entry in listing.entries}) < 2:
        raise refusal
    return listing


def _unread_boxes(
    files: Sequence[Path], refusals: Mapping[Path, UserError], within: Path | None
) -> dict[Path, UserError]:
    """The first file of boxes that is not read, and why. There may be one for each photo."""
    for file in [file for file in files if file.suffix.lower() in SIDECAR_SUFFIXES][:_MAX_TABLES]:
        confine([(file, file.name)], within)
        if file.is_file() and (refusal := unread_format(file)):
            return {file: refusal}
    return next(
        ({file: why} for file, why in refusals.items() if isinstance(why, UnreadBoxesError)), {}
    )


def _benchmark(folder: Path) -> Path | None:
    while not (pair_lists := find_pair_lists(folder)):
        inner = [child for child in folder.glob("*/") if not is_hidden(child.name)]
        if len(inner) != 1 or inner[0].is_symlink():
            return None
        folder = inner[0]
    return pair_lists


def _open_tables(
    root: Path, levels: Iterable[list[Path]], columns: Columns, within: Path | None
) -> tuple[dict[Path, list[Manifest]], dict[Path, UserError]]:
    """The lists of photos nearest the top, and why each table on the way is not one."""
    tables, refusals = {}, {}
    for level in levels:
        confine(((file, file.name) for file in level), within)
        for file in level:
            try:
                tables[file] = open_manifests(file, columns)
            except UserError as error:
                if file.suffix.lower() != ".txt":  # Most are a read-me.
                    refusals[file] = error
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


def _table_levels(files: Sequence[Path], photos: Sequence[Path]) -> Iterator[list[Path]]:
    """The files that could be tables, depth by depth. A photo's own 1.json is not one."""
    by_depth, stems = defaultdict(list), {photo.with_suffix("") for photo in photos}
    for file in files:
        is_table = file.suffix.lower() in (*MANIFEST_SUFFIXES, *UNREAD_SUFFIXES)
        if is_table and (
            file.suffix.lower() in TABLE_SUFFIXES or file.with_suffix("") not in stems
        ):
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
