"""From whatever `--data` points at to a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from czsl_core.data.corrections import apply_corrections
from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.fields import spell_fields
from czsl_core.data.images import PHOTO_SUFFIXES
from czsl_core.data.listing import Listing, confine, joined
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.data.readers.cells import heading
from czsl_core.data.readers.columns import Columns, MissingColumnError, locate_columns
from czsl_core.data.readers.directory import read_directory
from czsl_core.data.readers.manifest import Manifest, list_photos, read_manifest
from czsl_core.data.readers.names import split_of
from czsl_core.data.readers.tables import frame_table
from czsl_core.data.sources import combine
from czsl_core.data.splits import complete_split
from czsl_core.data.wording import as_lines, counted
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["BadRowsError", "Columns", "DataSource", "Sources", "load_dataset", "read_listing"]

DataSource: TypeAlias = "str | os.PathLike[str] | DataFrame"
Sources: TypeAlias = "DataSource | Sequence[DataSource]"

_FRAME = "the frame"
_NOT_DATASETS = PHOTO_SUFFIXES | {".tar", ".gz", ".tgz", ".rar", ".7z", ".t7"}


class BadRowsError(UserError):
    """Some rows or folders cannot be understood. `Columns.skip_bad_rows` goes on without them."""


def load_dataset(
    source: Sources,
    *,
    columns: Columns | None = None,
    seed: int = 0,
    saved_split: Mapping[str, Split] | None = None,
    confine_to: Path | None = None,
    keep_whole: bool = False,
    groups: Mapping[str, str] | None = None,
) -> Dataset:
    """Read a table, a pandas frame, labelled folders, a benchmark or a zip, or a list of them.

    Splits that a source lacks come from `saved_split`, or else are made with `seed`. With
    `keep_whole`, none is made: all that is not named val or test is for training. With
    `confine_to`, as for an upload, a zip unpacks there and no photo may lie outside it.
    A later source replaces what an earlier one said of a photo, field by field; `groups` gives
    attributes a field for that, where no column does.
    Photos are not checked: see `checks.require_readable`.
    """
    sources = _named(source)
    columns = columns or Columns()
    listings = _read_sources(sources, columns, confine_to)
    pairs = [e.pair for listing in listings.values() for e in listing.entries if all(e.pair)]
    if pairs:  # Refuses a vocabulary past its limits before any photo is read.
        Vocabulary.of((a for a, _ in pairs), (o for _, o in pairs))
    listings, corrections = _join_split_parts(sources, listings), list[str]()
    if len(listings) > 1:
        listings, corrections = apply_corrections(listings, groups or {})
    if keep_whole:
        datasets = [_as_given(name, listing) for name, listing in listings.items()]
    else:
        datasets = [
            complete_split(name, listing, seed, saved_split, alone=len(listings) == 1)
            for name, listing in listings.items()
        ]
    dataset = datasets[0] if len(datasets) == 1 else combine(datasets)
    whole = joined([*listings.values()])
    return replace(
        dataset,
        notes=(*dataset.notes, *corrections),
        groups={entry.attribute: entry.field for entry in whole.entries if entry.field},
        fields=_in_named_order(whole, columns),
        object_field=whole.object_field,
        problems=tuple(
            problem
            if len(listings) == 1
            else replace(problem, message=f"{name}: {problem.message}")
            for name, listing in listings.items()
            for problem in listing.problems
        ),
    )


def reading_options(columns: Columns | None, skip_bad_photos: bool) -> Columns:
    """Going on without bad photos includes the rows that cannot be read."""
    columns = columns or Columns()
    return replace(columns, skip_bad_rows=True) if skip_bad_photos else columns


def _in_named_order(listing: Listing, columns: Columns) -> tuple[str, ...]:
    """The fields that have a label. Those that the user did not name keep the table's order."""
    spelled = {heading(name): name for name in {entry.field for entry in listing.entries} if name}
    headings = dict.fromkeys(map(heading, (*columns.fields, *listing.fields)))
    return tuple(spelled[name] for name in headings if name in spelled) or columns.fields


def _as_given(name: str, listing: Listing) -> Dataset:
    samples = tuple(entry.placed(entry.split or "train") for entry in listing.entries)
    return Dataset(name, samples, listing.listed_pairs, notes=listing.notes)


def read_listing(
    source: DataSource, *, columns: Columns | None = None, confine_to: Path | None = None
) -> Listing:
    """One source's labelled and unlabelled photos, as it gives them. No split is made."""
    columns, name = columns or Columns(), _name(source)
    try:
        if isinstance(source, str | os.PathLike):
            listing = _read_path(source, columns, confine_to)
        else:
            table = frame_table(source)
            manifest = Manifest(name, Path.cwd(), table, locate_columns(name, table, columns))
            listing = list_photos([manifest], columns, confine_to)
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror or error}.") from error
    confine(((entry.path, entry.origin) for entry in listing.entries), confine_to)
    confine(((path, path.name) for path in listing.unlabelled), confine_to)
    return spell_fields([_without_faults(name, listing, skip=columns.skip_bad_rows)])[0]


def _read_sources(
    sources: Mapping[str, DataSource], columns: Columns, confine_to: Path | None
) -> dict[str, Listing]:
    """A later table may have only some of the named fields, or else the usual columns."""
    listings: list[Listing] = []
    for name, source in sources.items():
        try:
            listing = read_listing(source, columns=columns, confine_to=confine_to)
        except MissingColumnError as error:
            if not listings or not columns.are_named:
                raise
            try:
                listing = read_listing(source, columns=columns.unnamed, confine_to=confine_to)
            except MissingColumnError:
                raise error from None
        if not listing.entries:
            why = "".join(f" {note}" for note in listing.notes)
            raise UserError(f"{name} lists no photos with an attribute and an object.{why}")
        listings.append(listing)
    found = {heading(field) for listing in listings for field in listing.fields}
    named = columns.fields if found and len(columns.fields) > 1 else ()
    if missing := [field for field in named if heading(field) not in found]:
        raise MissingColumnError(f"{' + '.join(sources)} has no '{missing[0]}' column.")
    return dict(zip(sources, spell_fields(listings), strict=True))


def _without_faults(name: str, listing: Listing, *, skip: bool) -> Listing:
    if not listing.faults:
        return listing
    count = counted(len(listing.faults), listing.faults[0].kind)
    lines = [fault.message for fault in listing.faults]
    if skip and listing.entries:
        note = f"Left out {count} that cannot be understood:{as_lines(lines, 5)}"
        return replace(listing, faults=()).left_out(note)
    hints = [*dict.fromkeys(fault.hint for fault in listing.faults if fault.hint)]
    if listing.entries:
        hints.append("Add --skip-bad-rows to go on without them.")
    raise BadRowsError(
        f"{name} has {count} to fix or remove:{as_lines(lines)}",
        hint="".join(f"\n{hint}" for hint in hints),
    )


def _join_split_parts(
    sources: Mapping[str, DataSource], listings: dict[str, Listing]
) -> dict[str, Listing]:
    """train.csv and test.csv, given side by side, are one dataset and not two."""
    if len(sources) == 1:
        return listings
    splits = {
        name: split_of(_path(source)) if isinstance(source, str | os.PathLike) else None
        for name, source in sources.items()
    }
    if len(set(splits.values()) - {None}) < len(sources):
        return listings
    parts = [_in_split(listings[name], split) for name, split in splits.items()]
    return {" + ".join(sources): joined(parts)}


def _in_split(listing: Listing, split: Split | None) -> Listing:
    return listing.with_splits(lambda entry: entry.split or split)


def _named(given: Sources) -> dict[str, DataSource]:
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
        return Path(os.path.normpath(_path(source))).name
    if hasattr(source, "itertuples"):
        return _FRAME
    raise UserError(f"A {type(source).__name__} is not a dataset: give a path or a pandas frame.")


def _path(source: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises on "~typo")


def _read_path(source: str | os.PathLike[str], columns: Columns, within: Path | None) -> Listing:
    path = _path(source)
    if not path.exists():
        raise UserError(f"There is no file or folder '{source}': check the path of the dataset.")
    if path.is_dir():
        listing, split = read_directory(path, columns, within), split_of(path)
        return listing if split in (None, "train") else _in_split(listing, split)
    if path.suffix.lower() == ".zip":
        return read_directory(unpack_zip(path, within), columns, within)
    if path.suffix.lower() in _NOT_DATASETS:
        raise UserError(f"{path.name} is not a dataset: give a table, a folder or a zip.")
    return read_manifest([path], columns, within)
