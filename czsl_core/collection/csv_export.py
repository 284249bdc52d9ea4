"""Predictions as a table that a spreadsheet opens safely, and that training reads back."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from czsl_core.data.readers.cells import (
    FORMULA_START,
    cell_of,
    heading,
    is_photo_name,
    objects_in,
    photos_in,
)
from czsl_core.data.wording import printable, some_of
from czsl_core.errors import UserError
from czsl_core.prediction import Prediction
from czsl_core.runtime.files import replacing

COLUMNS = ("image", "attribute", "object", "score", "sure", "model", "error")
BOX_COLUMNS = ("left", "top", "right", "bottom")
ENCODING = "utf-8-sig"  # Without its mark, Excel does not take the file for UTF-8.
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


class PredictionTable:
    """Writes a row for each photo or box: its best pair, or the reason that it has none."""

    def __init__(
        self,
        stream: TextIO,
        model: str,
        folder: Path | None = None,
        has_boxes: bool = False,
        fields: Sequence[str] = (),
    ) -> None:
        columns = [*COLUMNS, *BOX_COLUMNS] if has_boxes else [*COLUMNS]
        self._field_columns = {name: _field_columns(name) for name in fields}
        columns += chain(*self._field_columns.values())
        # All quoted, so that a spreadsheet which splits at semicolons cannot start a cell mid-word.
        self._writer = csv.DictWriter(stream, columns, quoting=csv.QUOTE_NONNUMERIC)
        self._writer.writeheader()
        self._model, self._folder = model, folder

    def add(self, image: str | Path, answer: Prediction | Exception | str) -> None:
        """A photo in which objects were detected gets a row for each, instead of its own row."""
        if isinstance(answer, Prediction) and answer.regions:
            for region in answer.regions:
                self._add_row(image, region)
        else:
            self._add_row(image, answer)

    def _add_row(self, image: str | Path, answer: Prediction | Exception | str) -> None:
        row: dict[str, object] = {"image": photo_cell(self._path(image)), "model": self._model}
        if isinstance(answer, Prediction):
            best = answer.pairs[0]
            row |= {"attribute": cell_of([best.attribute]), "object": object_cell(best.object)}
            row |= {"score": round(best.score, 6), "sure": str(answer.sure).lower()}
            if answer.box:
                row |= dict(zip(BOX_COLUMNS, answer.box, strict=True))
            for name in self._field_columns.keys() & answer.fields.keys():
                said = answer.fields[name]
                cells = cell_of(said.filled), round(said.score, 6), cell_of(said.guesses)
                row |= dict(zip(self._field_columns[name], cells, strict=True))
        else:
            row["error"] = printable(answer)
        self._writer.writerow({k: as_text(v) if isinstance(v, str) else v for k, v in row.items()})

    def _path(self, image: str | Path) -> str:
        """The path as a table of training data gives it: relative to the table, or absolute."""
        if self._folder is None:
            return str(image)
        path = Path(image).absolute()
        is_inside = path.is_relative_to(self._folder)
        return (path.relative_to(self._folder) if is_inside else path).as_posix()


@contextmanager
def open_table(
    path: Path, model: str, has_boxes: bool = False, fields: Sequence[str] = ()
) -> Iterator[PredictionTable]:
    with writing_csv(path) as stream:
        yield PredictionTable(stream, model, path.absolute().parent, has_boxes, fields)


@contextmanager
def writing_csv(path: Path) -> Iterator[TextIO]:
    """The file takes its name only once it is complete.

    An earlier one may hold someone's corrections, so it is kept as a .bak.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, keep_backup=True) as file:
        stream = io.TextIOWrapper(file, encoding=ENCODING, errors="replace", newline="")
        yield stream
        stream.detach()


def predictions_csv(
    answers: Iterable[tuple[str, Prediction | Exception | str]],
    model: str = "",
    fields: Sequence[str] = (),
) -> bytes:
    """The table of predictions in memory, from each photo's name and its prediction or error."""
    text = io.StringIO()
    table = PredictionTable(text, model, fields=fields)
    for name, answer in answers:
        table.add(name, answer)
    return text.getvalue().encode(ENCODING, errors="replace")


def chosen_fields(own: Sequence[str], default: list[str], asked: str | None) -> list[str]:
    """The fields that get columns: those of the model's `own` that are named, with commas."""
    if asked is None:
        return default
    by_heading = {heading(name): name for name in own}
    names = [name.strip() for name in asked.split(",")]
    if unknown := [name for name in names if heading(name) not in by_heading]:
        remedy = f"use {some_of(own, limit=20)}" if own else "train it from a column a field"
        raise UserError(f"This model has no field '{unknown[0]}': {remedy}.")
    return list(dict.fromkeys(by_heading[heading(name)] for name in names))


def _field_columns(name: str) -> tuple[str, str, str]:
    """The confident value, the score and the best value.

    A field may be called what one of our own columns is, as "model" is.
    """
    title = f"{name} field" if heading(name) in COLUMNS + BOX_COLUMNS else name
    return as_text(title), as_text(f"{title}_score"), as_text(f"{title}_guess")


def photo_cell(name: str) -> str:
    """A "./" keeps a first space from being stripped, and a "#" from starting a comment."""
    if name.startswith(" ") or (name.startswith("#") and not is_photo_name(name)):
        name = f"./{name}"
    return cell_of([name], photos_in)


def object_cell(object_: str) -> str:
    return cell_of([object_], objects_in)


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if re.match(FORMULA_START, cell) else cell


def write_rows(stream: TextIO, rows: Iterable[Sequence[str]]) -> None:
    """Write rows of the user's own cells, among which a negative number must stay a number."""
    # All quoted, so that a spreadsheet which splits at semicolons cannot start a cell mid-word.
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
    for row in rows:
        writer.writerow(cell if _NUMBER.fullmatch(cell) else as_text(cell) for cell in row)
