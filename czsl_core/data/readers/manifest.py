"""Datasets listed in a table: one photo a row, with its attribute and its object."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from czsl_core.data.dataset import Split
from czsl_core.data.listing import Entry, Listing, check_photo_count, parse_split
from czsl_core.data.readers.tables import Row, Table, heading, read_tables
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import normalise

USUAL_NAMES = {
    "image": (
        *("image", "file", "filename", "path", "filepath", "photo", "img"),
        *("images", "imagepath", "imagefile", "imagename"),
    ),
    "attribute": ("attribute", "attr", "state", "attributes"),
    "object": ("object", "obj", "objects"),
    "split": ("split", "set", "subset", "partition"),
}
_REQUIRED = ("image", "attribute", "object")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b]")


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns, where they are not the usual ones."""

    image: str | None = None
    attribute: str | None = None
    object: str | None = None
    split: str | None = None

    def matches(self, header: list[str]) -> dict[str, list[int]]:
        """For each role, the columns that could have it. The role's own name beats the others."""
        headings = [heading(cell) for cell in header]
        found = {}
        for role, chosen in asdict(self).items():
            usual = (role,) if role in headings else USUAL_NAMES[role]
            names = (heading(chosen),) if chosen else usual
            found[role] = [column for column, name in enumerate(headings) if name in names]
        return found

    def score(self, header: list[str]) -> int:
        matches = self.matches(header)
        return sum(bool(matches[role]) for role in _REQUIRED)


def read_manifest(paths: Sequence[Path], columns: Columns) -> Listing:
    """Read one table, or several files or sheets that are named after their splits."""
    tables = [(path, table) for path in paths for table in _photo_tables(path, columns)]
    if len(tables) > 1 and not all(parse_split(table.name) for _, table in tables):
        raise UserError(
            f"{paths[0].name} lists photos on several sheets "
            f"({some_of([table.name for _, table in tables])}): keep one, or name them train, "
            "val and test."
        )
    return list_tables(tables, columns)


def list_tables(tables: Sequence[tuple[Path, Table]], columns: Columns) -> Listing:
    check_photo_count(sum(len(table.rows) for _, table in tables))
    rows = [
        entry
        for path, table in tables
        for entry in _entries(path, table, columns, one_of_several=len(tables) > 1)
    ]
    entries = [entry for entry in rows if all(entry.pair)]
    labelled = {entry.path for entry in entries}
    blank = {entry.path: entry.origin for entry in rows if entry.path not in labelled}
    note = f"Left out {counted(len(blank), 'photo')} with no label: {some_of([*blank.values()])}."
    return Listing(entries, notes=(note,) if blank else (), unlabelled=tuple(blank))


def _photo_tables(path: Path, columns: Columns) -> list[Table]:
    """The sheets that have the columns or, for the error message, the nearest miss."""
    tables = read_tables(path, columns.score)
    complete = [table for table in tables if columns.score(table.header) == len(_REQUIRED)]
    return complete or [max(tables, key=lambda table: columns.score(table.header))]


def _locate_columns(path: Path, table: Table, columns: Columns) -> dict[str, int]:
    located = {}
    for role, found in columns.matches(table.header).items():
        chosen = getattr(columns, role)
        if role == "split" and not chosen:
            # A column called "set" may well be about something else.
            found = [c for c in found if any(parse_split(r[c]) for r in table.rows)] or [
                c for c in found if heading(table.header[c]) == role
            ]
        if len(found) > 1:
            raise UserError(
                f"{path.name} has several columns that could be the {role} "
                f"({_quoted(table.header[c] for c in found)}): rename the others, or choose one "
                f"with --{role}-column."
            )
        if found:
            located[role] = found[0]
        elif chosen or role in _REQUIRED:
            raise UserError(
                f"{path.name} has no '{chosen or role}' column; its header has "
                f"{_quoted(table.header)}. Use the header image,attribute,object, or name the "
                f"column with --{role}-column."
            )
    return located


def _quoted(cells: Iterable[str]) -> str:
    return some_of([repr(cell[:40]) for cell in cells if cell], limit=12)


def _entries(path: Path, table: Table, columns: Columns, *, one_of_several: bool) -> list[Entry]:
    at = _locate_columns(path, table, columns)
    if "split" in at and not any(row[at["split"]] for row in table.rows):
        del at["split"]
    whole_split: Split | None = parse_split(table.name) if one_of_several else None
    is_text = path.suffix.lower() != ".xlsx"
    entries, faults = [], []
    for row in table.rows:
        place = f"{table.name} row {row.number}" if one_of_several else f"row {row.number}"
        if is_text and any(row.cells[len(table.header) :]):
            faults.append(f"{place}: more cells than the header; quote any that holds a separator")
        elif fault := _fault(row, at):
            faults.append(f"{place}: {fault}")
        else:
            image = row[at["image"]]
            entries += [
                Entry(
                    _photo_path(path.parent, image),
                    attribute,
                    normalise(row[at["object"]]),
                    parse_split(row[at["split"]]) if "split" in at else whole_split,
                    f"{place} ({image})",
                )
                for attribute in _attributes(row[at["attribute"]])
            ]
    if faults:
        raise UserError(
            f"{path.name} has {counted(len(faults), 'row')} to mend or delete:{as_lines(faults)}"
        )
    return entries


def _attributes(cell: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(normalise, cell.split(";"))))) or [""]


def _fault(row: Row, at: dict[str, int]) -> str | None:
    if row[at["image"]] and not (row[at["attribute"]] and row[at["object"]]):
        return None
    if blank := [role for role, column in at.items() if not normalise(row[column])]:
        return f"no {', no '.join(blank)}"
    if "split" in at and not parse_split(row[at["split"]]):
        return f"the split '{row[at['split']][:40]}' is not train, val or test"
    if garbled := [role for role, column in at.items() if _CONTROL.search(row[column])]:
        return f"the {garbled[0]} holds an invisible control character; type it again"
    return None


def _photo_path(folder: Path, cell: str) -> Path:
    """The file a cell means, allowing for Windows' backslashes and macOS's decomposed accents."""
    slashed = cell.replace("\\", "/")
    spellings = (slashed, cell, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD")))
    paths = (folder / spelling for spelling in dict.fromkeys(spellings))
    return next(filter(os.path.exists, paths), folder / slashed)
