"""Rows of text from any kind of table, starting at the header wherever it is."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from czsl_core.data.readers.records import json_cells, parquet_cells
from czsl_core.data.readers.text import decode
from czsl_core.errors import UserError
from czsl_core.vocabulary import normalise

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_TABLE_BYTES = 200_000_000
MAX_TABLE_ROWS = 1_048_576  # A spreadsheet's own limit.
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, *_JSON_SUFFIXES, ".parquet", ".txt")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!")
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
# The apostrophe that keeps a spreadsheet from running a cell as a formula.
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")


@dataclass(frozen=True)
class Row:
    """`number` is the one that a spreadsheet shows beside the row."""

    number: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """`name` is the sheet's, or the file's without its extension. Empty rows are left out."""

    name: str
    header: list[str]
    rows: list[Row]
    is_delimited: bool = False


HeaderScore = Callable[[list[str]], int]


def heading(cell: str) -> str:
    """The spelling under which column names are compared: "File name" is "file_name"."""
    return re.sub(r"[ -]", "", normalise(cell))


def read_text(path: Path) -> str:
    _check_size(path, path.stat().st_size)
    text, _ = decode(path.read_bytes(), path.name)
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def read_tables(path: Path, score: HeaderScore) -> list[Table]:
    """A file's table, or one for each sheet that is not empty.

    `score` counts the wanted columns in a row. The best row near the top is the header, and the
    delimiter is the one that reveals it.
    """
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise UserError(f"{path.name} is in a format that is not read: save it as .xlsx or CSV.")
    if suffix in _JSON_SUFFIXES:
        return [_from_records(path.stem, json_cells(read_text(path), path.name))]
    if suffix == ".parquet":
        _check_size(path, path.stat().st_size)
        return [_from_records(path.stem, parquet_cells(path, MAX_TABLE_ROWS))]
    is_delimited = suffix not in (".xlsx", ".xlsm")
    sheets = [_delimited(path, score)] if is_delimited else _workbook(path)
    tables = []
    for name, rows in sheets:
        if rows:
            fits = [(score(row.cells), any(row.cells[1:])) for row in rows[:_HEADER_SEARCH_ROWS]]
            top = fits.index(max(fits))
            header = rows[top].cells
            # Tables that were joined end to end repeat their header.
            body = [row for row in rows[top:] if row.cells != header]
            tables.append(Table(name, header, body, is_delimited))
    if not tables:
        raise UserError(f"{path.name} is empty.")
    return tables


def frame_table(frame: "DataFrame") -> Table:
    """A frame's cells as text, with rows numbered from 0 as `iloc` does."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    return Table("", [str(name) for name in frame.columns], list(_filled_rows(cells, start=0)))


def _from_records(name: str, cells: Iterator[list[object]]) -> Table:
    return Table(name, list(map(_text, next(cells))), list(_filled_rows(cells)))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path.name} is past the limit of {MAX_TABLE_BYTES // 10**6} MB for a table: "
            "remove the rows and columns that are not needed."
        )


def _filled_rows(records: Iterable[Iterable[object]], start: int = 1) -> Iterator[Row]:
    for number, record in enumerate(records, start):
        cells = list(map(_text, record))
        if number > MAX_TABLE_ROWS:
            raise UserError(f"The table is past the limit of {MAX_TABLE_ROWS:,} rows: use fewer.")
        if any(cells) and not _is_remark(cells):
            yield Row(number, cells)


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return ";".join(map(_text, cell))
    if isinstance(cell, float):  # One blank cell turns a column of ids into floats.
        cell = None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    # JSON can hold half of a character, which no file name or prompt can.
    text = "" if cell is None else str(cell).encode(errors="replace").decode()
    text = _FORMULA_GUARD.sub("", text.lstrip("\ufeff")).strip()
    return "" if text in _SPREADSHEET_ERRORS else text


def _is_remark(cells: list[str]) -> bool:
    """A comment or a pasted code fence. A photo may still be called "#1.jpg"."""
    return cells[0].startswith("# ") or (cells[0].startswith(("#", "```")) and not any(cells[1:]))


def _delimited(path: Path, score: HeaderScore) -> tuple[str, list[Row]]:
    text = read_text(path)
    top = list(islice(filter(str.strip, io.StringIO(text)), _HEADER_SEARCH_ROWS))

    def fit(delimiter: str) -> tuple[int, int]:
        rows = [line.replace('"', "").split(delimiter, 1_000) for line in top]
        return max(((score(row), len(row)) for row in rows), default=(0, 0))

    delimiter = max(_DELIMITERS, key=fit)
    # Strict, or a quote left open would swallow the rows below it. Stray spaces are no fault.
    text = re.sub(rf'" +(?=[{delimiter}\n]|\Z)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    try:
        rows.extend(_filled_rows(reader))
    except csv.Error as error:
        raise UserError(
            f"{path.name} cannot be read from row {rows[-1].number + 1 if rows else 1} on "
            f"({error}): look there for a quotation mark that is not closed."
        ) from None
    return path.stem, rows


def _workbook(path: Path) -> list[tuple[str, list[Row]]]:
    import openpyxl  # Slow to import, and most tables are not workbooks.

    try:
        with path.open("rb") as stream:
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs record the wrong ones.
            return [
                (sheet.title, list(_filled_rows(sheet.iter_rows(values_only=True))))
                for sheet in sheets
                if sheet.sheet_state == "visible"
            ]
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise UserError(
            f"{path.name} is damaged, has a password or is not a workbook ({error}): "
            "save it again as .xlsx or CSV."
        ) from error
