"""Filling the blank cells of a user's own table, which keeps its rows and its other columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.collection.csv_export import object_cell, write_rows, writing_csv
from czsl_core.collection.user_tables import UserTable
from czsl_core.data.readers.box_columns import locate_boxes
from czsl_core.data.readers.cells import attributes_in, cell_of, heading, objects_in
from czsl_core.data.readers.columns import Columns, Layout, field_name
from czsl_core.data.readers.label_cells import with_plain_labels
from czsl_core.data.readers.manifest import Manifest, photo_folder
from czsl_core.data.readers.names import split_of
from czsl_core.data.readers.tables import Sheet, SheetRow, read_tables
from czsl_core.data.wording import counted, printable, quoted, some_of
from czsl_core.errors import UserError
from czsl_core.prediction import FieldScore, Prediction
from czsl_core.vocabulary import normalise

FILLED_COLUMN, ERROR_COLUMN = "czsl_filled", "czsl_error"
_NO_PHOTO = "The row names no photo, or its box cannot be read."
_OPPOSITES = {
    spell(one): spell(other)
    for answers in (("yes", "no"), ("true", "false"), ("y", "n"), ("1", "0"))
    for one, other in (answers, answers[::-1])
    for spell in (str.lower, str.upper, str.title)
}


def read_table_to_fill(path: Path, columns: Columns) -> UserTable:
    """The table with each row's photo. It needs no column but that of the photos."""
    if not (path := path.expanduser()).is_file():
        raise UserError(f"There is no table '{path}': give a file, such as a CSV or xlsx.")
    tables = read_tables(path, columns.score)
    listing = [table for table in tables if columns.matches(table.header)["image"]]
    if len(listing) > 1:
        sheets = some_of([table.name for table in listing])
        raise UserError(f"{path.name} lists photos on several sheets ({sheets}): keep one.")
    table = (listing or tables)[0]
    if len(found := columns.matches(table.header)["image"]) != 1:
        raise UserError(
            f"{path.name} has {'several columns' if found else 'no column'} of photos; its header "
            f"has {quoted(table.header)}.",
            hint="Name it with --image-column.",
        )
    if ragged := [str(row.number) for row in table.rows if any(row.cells[len(table.header) :])]:
        raise UserError(
            f"{path.name} has more cells than its header in row {some_of(ragged)}: name every "
            "column, and quote any cell that holds a separator."
        )
    folder = photo_folder(columns.photo_folder, path.parent, None)
    layout = Layout({"image": found[0]}, boxes=locate_boxes(table))
    manifest = Manifest(path.name, folder, table, layout, split_of(path))
    opened = UserTable.of(path, manifest, None, columns.box_format)
    if not any(photo for _, photo in opened.rows):
        raise UserError(f"{path.name} lists no photos.")
    return opened


class TableFiller:
    """Takes an answer for each of `photos`, and then writes the table."""

    def __init__(self, table: UserTable, fields: Sequence[str], object_field: str) -> None:
        if not fields:
            raise UserError(
                "This model was not trained on a catalogue, so it has no columns to fill.",
                hint="Name your fields with --groups, or the model's groups with --fields.",
            )
        self._name, sheet = table.file.name, table.manifest.table
        self._rows = list(zip(sheet.rows, table.first_photos(), strict=True))
        self.photos = list(dict.fromkeys(photo for _, photo in self._rows if photo))
        self._header = [*sheet.header]
        self._columns = [self._column(sheet, name, name == object_field) for name in fields]
        self._marks = self._own_columns(FILLED_COLUMN, ERROR_COLUMN)
        self._answers: dict[Path, dict[str, FieldScore] | str] = {}
        self._blank, self._filled = Counter[str](), Counter[str]()

    @property
    def has_errors(self) -> bool:
        return any(isinstance(answer, str) for answer in self._answers.values())

    def add(self, photo: Path, answer: Prediction | Exception) -> None:
        self._answers[photo] = (
            answer.fields if isinstance(answer, Prediction) else printable(answer)
        )

    def write(self, path: Path) -> None:
        if all(isinstance(answer, str) for answer in self._answers.values()):
            raise UserError(
                f"No photo in {self._name} can be read. A table's paths are absolute, or relative "
                "to the table.",
                hint="If the photos are elsewhere, name their folder with --photo-folder.",
            )
        with writing_csv(path) as stream:
            write_rows(stream, self._lines())

    def summary(self) -> str:
        fields = [f"{name} {self._filled[name]:,} of {self._blank[name]:,}" for name in self._blank]
        said = f"Filled {self._filled.total():,} of {counted(self._blank.total(), 'blank cell')}"
        return f"{said}: {some_of(fields, 20)}." if fields else f"{said}."

    def _lines(self) -> Iterator[list[str]]:
        yield self._header
        marks, error = self._marks
        for row, photo in self._rows:
            cells = [row[at] for at in range(len(self._header))]
            answer = self._answers[photo] if photo else _NO_PHOTO
            cells[error] = answer if isinstance(answer, str) else ""
            filled = [*attributes_in(cells[marks])]  # From an earlier run on this table.
            for column in self._columns:
                said = None if isinstance(answer, str) else answer.get(column.name)
                if said:
                    cells[column.score_at] = f"{said.score:.6f}"
                    cells[column.guess_at] = column.cell(said.guesses)
                if column.is_blank(row):
                    self._blank[column.name] += 1
                    if said and said.filled:
                        cells[column.at] = column.cell(said.filled)
                        filled.append(self._header[column.at])
                        self._filled[column.name] += 1
            cells[marks] = cell_of([*dict.fromkeys(filled)])
            yield cells

    def _column(self, sheet: Sheet, name: str, holds_objects: bool) -> "_Column":
        """A field that the table lacks gets a new column."""
        found = [
            at for at in range(len(sheet.header)) if heading(field_name(sheet, at)) == heading(name)
        ]
        found = [at for at in found if field_name(sheet, at) != sheet.header[at]] or found
        if len(found) > 1:
            raise UserError(f"{self._name} has two columns for the field '{name}': keep one.")
        if not found:
            self._header.append(name)
        at = found[0] if found else len(self._header) - 1
        title = self._header[at]
        score, guess = self._own_columns(f"{title}_score", f"{title}_guess")
        return _Column(replace(sheet, header=self._header), name, at, score, guess, holds_objects)

    def _own_columns(self, *titles: str) -> list[int]:
        """New columns, unless all of them are there from an earlier run."""
        taken = [title for title in titles if title in self._header]
        if 0 < len(taken) < len(titles):
            raise UserError(
                f"{self._name} has a column '{taken[0]}', which filling would replace: rename it."
            )
        self._header += [] if taken else titles
        return [self._header.index(title) for title in titles]


class _Column:
    """One field's cells, read as training reads them and written in the table's own spelling."""

    def __init__(
        self, sheet: Sheet, name: str, at: int, score_at: int, guess_at: int, holds_objects: bool
    ) -> None:
        self.name, self.at, self.score_at, self.guess_at = name, at, score_at, guess_at
        self._holds_objects = holds_objects
        read = objects_in if holds_objects else attributes_in
        written = [cell for cell, _ in Counter(row[at] for row in sheet.rows).most_common()]
        # A yes-or-no column may so far have only one of its answers, or neither.
        written += [_OPPOSITES[cell] for cell in written if cell in _OPPOSITES]
        if not any(map(read, written)):
            written += ["yes", "no"]
        alone = Sheet("", [sheet.header[at]], [SheetRow(0, [cell]) for cell in written])
        plain = [read(row[0]) for row in with_plain_labels(alone, Layout({}, {name: 0})).rows]
        self._blank_cells = {cell for cell, words in zip(written, plain, strict=True) if not words}
        self._spelling: dict[str, str] = {}
        for cell, words in zip(written, plain, strict=True):
            spellings = read(cell) if len(read(cell)) == len(words) else words
            for word, spelled in zip(words, spellings, strict=True):
                self._spelling.setdefault(normalise(word), spelled)

    def is_blank(self, row: SheetRow) -> bool:
        return row[self.at] in self._blank_cells

    def cell(self, values: Sequence[str]) -> str:
        spelled = [self._spelling.get(value, value) for value in values]
        return object_cell(spelled[0]) if self._holds_objects else cell_of(spelled)
