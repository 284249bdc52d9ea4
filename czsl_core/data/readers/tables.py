"""Rows of text from any kind of table, starting at the header wherever it is."""

import csv
import io
import math
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from czsl_core.data.problems import Problem
from czsl_core.data.readers.cells import FORMULA_START, cell_of, is_photo_name
from czsl_core.data.readers.coco import is_coco, read_coco
from czsl_core.data.readers.records import (
    HeaderScore,
    JsonRecord,
    flattened,
    json_records,
    json_values,
    parquet_records,
)
from czsl_core.data.readers.sidecars import unread_format
from czsl_core.data.readers.text import decode, guess_notes
from czsl_core.errors import UserError

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet
    from pandas import DataFrame

MAX_TABLE_BYTES = 200_000_000
MAX_TABLE_ROWS = 1_048_576  # A spreadsheet's own limit.
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
MAX_RECORD_FIELDS = 200
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, *_JSON_SUFFIXES, ".parquet", ".txt")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!")
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_FORMULA_GUARD = re.compile(f"^'(?={FORMULA_START})")
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell +ref=.([A-Z]+)(\d+):[A-Z]+(\d+)")


@dataclass(frozen=True)
class SheetRow:
    """`number` is the one that a spreadsheet shows beside the row."""

    number: int
    cells: list[str]
    name: str = ""
    """What messages call it, where the format has no rows."""

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """`name` is the sheet's, or the file's without its extension. Empty rows are left out."""

    name: str
    header: list[str]
    rows: list[SheetRow]
    is_delimited: bool = False
    fields: tuple[str, ...] = ()
    """The columns that its format says are attributes."""
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    def warned(self, *problems: Problem) -> "Sheet":
        """Each problem is also a note, since training reports only those."""
        notes = (*self.notes, *(problem.message for problem in problems))
        return replace(self, notes=notes, problems=(*self.problems, *problems))


def read_text(path: Path) -> tuple[str, tuple[str, ...]]:
    """The text, and a note on how it was read if it is not Unicode."""
    _check_size(path, path.stat().st_size)
    text, encoding = decode(path.read_bytes(), path.name)
    notes = guess_notes(path.name, text, encoding, "save it again as UTF-8")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), notes


def read_tables(path: Path, score: HeaderScore) -> list[Sheet]:
    """A file's table, or one for each sheet that is not empty.

    `score` counts the wanted columns in a row. The best row near the top is the header, and the
    delimiter is the one that reveals it.
    """
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise UserError(f"{path.name} is in a format that is not read: save it as .xlsx or CSV.")
    if suffix == ".xml" and (refusal := unread_format(path)):
        raise refusal
    if suffix == ".parquet":
        _check_size(path, path.stat().st_size)
        return [_from_records(path, parquet_records(path, MAX_TABLE_ROWS), score)]
    if suffix in (".xlsx", ".xlsm"):
        tables = [_under_header(name, rows, score) for name, rows in _workbook(path) if rows]
    else:
        text, notes = read_text(path)
        if suffix in _JSON_SUFFIXES:
            table = _from_json(path, text, score)
            return [replace(table, notes=(*notes, *table.notes))]
        rows = _delimited(path, text, score)
        tables = [_under_header(path.stem, rows, score)] if rows else []
        tables = [replace(table, is_delimited=True, notes=notes) for table in tables]
    if not tables:
        raise UserError(f"{path.name} is empty.")
    return tables


def frame_table(frame: "DataFrame") -> Sheet:
    """A frame's cells as text, with rows numbered from 0 as `iloc` does."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    return Sheet("", [str(name) for name in frame.columns], list(_filled_rows(enumerate(cells))))


def _under_header(name: str, rows: list[SheetRow], score: HeaderScore) -> Sheet:
    fits = [(score(row.cells), any(row.cells[1:])) for row in rows[:_HEADER_SEARCH_ROWS]]
    top = fits.index(max(fits))
    header = rows[top].cells
    # Tables that were joined end to end repeat their header.
    return Sheet(name, header, [row for row in rows[top:] if row.cells != header])


def _from_json(path: Path, text: str, score: HeaderScore) -> Sheet:
    values = json_values(text, path.name)
    if len(values) == 1 and is_coco(values[0]):
        coco = read_coco(values[0], path.name)
        table = _from_records(path, coco.records, score)
        rows = [replace(row, name=coco.names[row.number - 1]) for row in table.rows]
        return replace(table, rows=rows, fields=coco.fields, notes=coco.notes)
    return _from_records(path, json_records(values, path.name), score)


def _from_records(path: Path, records: Sequence[JsonRecord], score: HeaderScore) -> Sheet:
    """The rows of one record share its number."""
    try:
        flat = [(n, row) for n, one in enumerate(records, 1) for row in flattened(one, score)]
    except RecursionError:
        raise UserError(f"{path.name} is nested too deeply to be a list of records.") from None
    header = list(dict.fromkeys(field for _, row in flat for field in row))
    if len(header) > MAX_RECORD_FIELDS:
        raise UserError(
            f"{path.name} is past the limit of {MAX_RECORD_FIELDS} different fields: use fewer."
        )
    rows = _filled_rows((number, map(row.get, header)) for number, row in flat)
    return Sheet(path.stem, list(map(_text, header)), list(rows))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path.name} is past the limit of {MAX_TABLE_BYTES // 10**6} MB for a table: "
            "remove the rows and columns that are not needed."
        )


def _filled_rows(records: Iterable[tuple[int, Iterable[object]]]) -> Iterator[SheetRow]:
    for number, record in records:
        cells = list(map(_text, record))
        if number > MAX_TABLE_ROWS:
            raise UserError(f"The table is past the limit of {MAX_TABLE_ROWS:,} rows: use fewer.")
        if any(cells) and not _is_remark(cells):
            yield SheetRow(number, cells)


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return cell_of([text for text in map(_text, cell) if text])
    if isinstance(cell, float):  # One blank cell turns a column of ids into floats.
        cell = None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    # JSON can hold half of a character, which no file name or prompt can.
    text = "" if cell is None else str(cell).encode(errors="replace").decode()
    text = _FORMULA_GUARD.sub("", text.lstrip("\ufeff")).strip()
    return "" if text in _SPREADSHEET_ERRORS else text


def _is_remark(cells: list[str]) -> bool:
    """A comment or a pasted code fence. A photo may still be called "# 1.jpg"."""
    if not any(cells[1:]):
        return cells[0].startswith(("#", "```"))
    return cells[0].startswith("# ") and not any(map(is_photo_name, cells))


def _delimited(path: Path, text: str, score: HeaderScore) -> list[SheetRow]:
    top = list(islice(filter(str.strip, io.StringIO(text)), _HEADER_SEARCH_ROWS))

    def fit(delimiter: str) -> tuple[int, int]:
        rows = [line.replace('"', "").split(delimiter, 1_000) for line in top]
        return max(((score(row), len(row)) for row in rows), default=(0, 0))

    delimiter = max(_DELIMITERS, key=fit)
    # Strict, or a quote left open would swallow the rows below it. Stray spaces are no fault.
    text = re.sub(rf'("[^"]*")(?: +(?=[{delimiter}\n]|\Z))?', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[SheetRow] = []
    try:
        rows.extend(_filled_rows(enumerate(reader, 1)))
    except csv.Error as error:
        raise UserError(
            f"{path.name} cannot be read from row {rows[-1].number + 1 if rows else 1} on "
            f"({error}): look there for a quotation mark that is not closed."
        ) from None
    return rows


def _workbook(path: Path) -> list[tuple[str, list[SheetRow]]]:
    import openpyxl  # Slow to import, and most tables are not workbooks.

    try:
        with path.open("rb") as stream:
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            return [(one.title, _sheet_rows(one)) for one in sheets if one.sheet_state == "visible"]
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise UserError(
            f"{path.name} is damaged, has a password or is not a workbook ({error}): "
            "save it again as .xlsx or CSV."
        ) from error


def _sheet_rows(sheet: "ReadOnlyWorksheet") -> list[SheetRow]:
    """A cell that is merged downwards holds for each of its rows."""
    from openpyxl.utils import column_index_from_string

    sheet.reset_dimensions()  # Some programs record the wrong ones.
    rows = list(_filled_rows(enumerate(sheet.iter_rows(values_only=True), 1)))
    numbers = [row.number for row in rows]
    with sheet._get_source() as source:  # openpyxl lists merged cells only if it loads every cell.
        ranges = _MERGED_RANGE.findall(source.read())
    for letters, first, last in ranges:
        column = column_index_from_string(letters.decode()) - 1
        merged = rows[bisect_left(numbers, int(first)) : bisect_right(numbers, int(last))]
        for row in merged[1:]:
            row.cells.extend([""] * (column + 1 - len(row.cells)))
            row.cells[column] = merged[0][column]
    return rows
