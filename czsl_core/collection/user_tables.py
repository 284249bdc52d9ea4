"""The tables that a collection came with, row by row, so that they can be given back whole."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_core.collection.csv_export import photo_cell
from czsl_core.collection.fingerprints import FINGERPRINT_COLUMN
from czsl_core.data.boxes import file_of
from czsl_core.data.readers.cells import attributes_in, objects_in, photos_in
from czsl_core.data.readers.columns import Columns, MissingColumnError, locate_columns
from czsl_core.data.readers.directory import _open_tables, _table_levels
from czsl_core.data.readers.manifest import Manifest, open_manifests
from czsl_core.data.readers.names import split_of
from czsl_core.data.readers.photo_paths import as_written, find_listed_photos
from czsl_core.data.readers.table_boxes import read_boxes
from czsl_core.data.readers.tables import SheetRow, read_tables
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise

DOWNLOAD_MARK = "proposed_attribute"
"""The column by which a download of the labels is known."""


@dataclass(frozen=True, eq=False)
class UserTable:
    file: Path
    manifest: Manifest
    rows: list[tuple[SheetRow, Path | None]]
    """Each row with the photo that it names, if it names one."""

    @classmethod
    def of(
        cls, file: Path, manifest: Manifest, within: Path | None, box_format: str | None = None
    ) -> "UserTable":
        """A row that names several photos becomes a row for each, as their labels may part."""
        column, folder = manifest.layout.at["image"], manifest.folder
        names = {row[column]: _names(row[column], folder) for row in manifest.table.rows}
        every_name = dict.fromkeys(name for each in names.values() for name in each)
        found = find_listed_photos(every_name, folder, manifest.split, within)
        rows: list[tuple[SheetRow, Path | None]] = []
        for row in manifest.table.rows:
            listed = names[row[column]]
            if not listed:
                rows.append((row, None))
            for name in listed:
                paths = found.get(name, [])
                photo = paths[0] if len(paths) == 1 else as_written(folder, name)
                own_row = _with_cell(row, column, photo_cell(name)) if len(listed) > 1 else row
                rows.append((own_row, photo))
        with_photos = [(row, photo) for row, photo in rows if photo]
        boxes = read_boxes(
            file.name, manifest.table, manifest.layout.boxes, with_photos, box_format, within
        )
        rows = [
            (row, boxes.crop(row, photo) if photo and not boxes.fault(row, photo) else None)
            for row, photo in rows
        ]
        return cls(file, manifest, rows)

    @property
    def is_download(self) -> bool:
        return DOWNLOAD_MARK in self.manifest.table.header

    def first_photos(self) -> Iterator[Path | None]:
        """For each row of the table as it was read, the first photo that it names."""
        position, column = 0, self.manifest.layout.at["image"]
        for row in self.manifest.table.rows:
            yield self.rows[position][1]
            position += max(1, len(_names(row[column], self.manifest.folder)))

    def with_full_paths(self) -> Manifest:
        """The manifest in which each row has its photo's whole path, so that none is sought."""
        rows = [
            self.with_image(row, photo_cell(str(file_of(photo).absolute()))) if photo else row
            for row, photo in self.rows
        ]
        return replace(self.manifest, table=replace(self.manifest.table, rows=rows))

    def with_image(self, row: SheetRow, cell: str) -> SheetRow:
        return _with_cell(row, self.manifest.layout.at["image"], cell)

    def fingerprint_cell(self, row: SheetRow) -> str:
        header = self.manifest.table.header
        return row[header.index(FINGERPRINT_COLUMN)] if FINGERPRINT_COLUMN in header else ""

    def cell(self, row: SheetRow, role: str) -> str:
        column = self.manifest.layout.at.get(role)
        return "" if column is None else row[column]

    def half_label(self, row: SheetRow) -> tuple[Pair, ...]:
        """The words of a row that lacks one of the two, with "" for the other."""
        if objects := objects_in(self.cell(row, "object")):
            return (("", normalise(objects[0])),)
        cells = (row[column] for column in self.manifest.layout.fields.values())
        return tuple((normalise(word), "") for cell in cells for word in attributes_in(cell))


def open_table(file: Path, columns: Columns) -> list[Manifest]:
    """Open a table as training does, but allow a missing attribute or object column."""
    try:
        return open_manifests(file, columns)
    except MissingColumnError:
        table = read_tables(file, columns.score)[0]
        found = columns.matches(table.header)
        roles = [role for role in ("attribute", "object") if not found[role]]
        missing = [getattr(columns, role) or role for role in roles]
        if len(missing) != 1:
            raise
    table = replace(table, header=[*table.header, *missing])
    layout = locate_columns(file.name, table, columns)
    return [Manifest(file.name, file.parent, table, layout, split_of(file))]


def find_tables(
    folder: Path,
    files: Sequence[Path],
    photos: Sequence[Path],
    columns: Columns,
    within: Path | None,
) -> list[Path]:
    """The tables that training would read, or else one that lacks a column of words."""
    tables, refusals = _open_tables(folder, _table_levels(files, photos), columns, within)
    if tables:
        return list(tables)
    for file in refusals:
        try:
            open_table(file, columns)
        except UserError:
            continue
        return [file]
    return []


def is_download(file: Path) -> bool:
    if file.suffix.lower() != ".csv" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return DOWNLOAD_MARK.encode() in stream.readline(100_000)


def _names(cell: str, folder: Path) -> tuple[str, ...]:
    """A file may be called what looks like a list of files."""
    names = photos_in(cell)
    if cell and names != (cell,) and os.path.lexists(folder / cell):
        return (cell,)
    return names


def _with_cell(row: SheetRow, column: int, cell: str) -> SheetRow:
    return replace(row, cells=[*row.cells[:column], cell, *row.cells[column + 1 :]])
