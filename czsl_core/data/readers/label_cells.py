"""The cells of labels as shops export them: placeholders, HTML entities, and yes or no."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from html.entities import html5

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.problems import Problem
from czsl_core.data.readers.cells import heading, is_placeholder, truth_of
from czsl_core.data.readers.columns import USUAL_NAMES, Layout
from czsl_core.data.readers.tables import Sheet, SheetRow
from czsl_core.data.wording import counted, printable, quoted
from czsl_core.vocabulary import normalise

_ENTITY = re.compile(r"&(?:amp;(?=amp;|#))?(#?\w{1,30};)")  # Some exports escape their text twice.
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
_INITIALS = {"y": True, "n": False}
_VALUES_HEADING = re.compile(r"value(s|\(s\))?$")


def with_plain_labels(table: Sheet, layout: Layout) -> Sheet:
    """The table with words in its cells of labels, and notes on what was changed."""
    words: dict[int, dict[str, str]] = {}  # For each column, what its cells become.
    blanks, notes = Counter[str](), []
    for at in (at for at in layout.labels if at not in layout.one_hot):
        cells, title = Counter(row[at] for row in table.rows if row[at]), table.header[at]
        # R writes NA for a blank. In a plain list of pairs it may be a name.
        missing = {c for c in cells if is_placeholder(c) or (c == "NA" and any(layout.fields))}
        blanks.update({cell: count for cell, count in cells.items() if cell in missing})
        words[at] = {cell: "" if cell in missing else _decoded(cell) for cell in cells}
        is_named = at in layout.fields.values() and heading(title) not in USUAL_NAMES["attribute"]
        if is_named and (answers := _answers(cells.keys() - missing)):
            yes, no = _yes_and_no(title)
            words[at] |= {cell: yes if answer else no for cell, answer in answers.items()}
            notes.append(printable(f"In '{title}', yes is read as '{yes}', and no as '{no}'."))
    if blanks:
        notes.append(f"Read {counted(blanks.total(), 'cell')} as blank: {quoted(blanks)}.")

    def plain(row: SheetRow) -> SheetRow:
        cells = [words.get(at, {}).get(cell, cell) for at, cell in enumerate(row.cells)]
        return row if cells == row.cells else replace(row, cells=cells)

    table = replace(table, rows=list(map(plain, table.rows)), notes=(*table.notes, *notes))
    return table.warned(*_mixed_fields(table, layout))


def _decoded(cell: str) -> str:
    """Only whole entities: `html.unescape` alone would turn "black&notched" into "black¬ched"."""

    def character(entity: re.Match[str]) -> str:
        name = entity[1]
        return html.unescape(f"&{name}") if name.startswith("#") else html5.get(name, entity[0])

    return _ENTITY.sub(character, cell)


def _answers(cells: set[str]) -> dict[str, bool]:
    """The cells that say yes or no. Y and N, or 1 and 0, do so only with nothing else beside."""
    for read in (lambda cell: _INITIALS.get(cell.lower()), truth_of):
        if all(read(cell) is not None for cell in cells):
            return {cell: bool(read(cell)) for cell in cells}
    return {cell: _ANSWERS[cell.lower()] for cell in cells if cell.lower() in _ANSWERS}


def _yes_and_no(title: str) -> tuple[str, str]:
    """The words for yes and no: "lid" and "no lid" for has_lid, or "hooded" and "not hooded" for
    Hooded.
    """
    words = normalise(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)).rstrip("? ")
    word = re.sub(r"^(is|has|with) ", "", words)
    is_adjective = word.endswith("ed") or word in broad_vocabulary().attribute_index
    return word, f"not {word}" if words.startswith("is ") or is_adjective else f"no {word}"


def _mixed_fields(table: Sheet, layout: Layout) -> Iterator[Problem]:
    """A shop's "Attribute 1 name" says which field each cell of "Attribute 1 value(s)" is in."""
    headings = list(map(heading, table.header))
    for field, at in layout.fields.items():
        name_heading = _VALUES_HEADING.sub("name", headings[at])
        if field and name_heading != headings[at] and name_heading in headings:
            name_at = headings.index(name_heading)
            names = {normalise(row[name_at]) for row in table.rows if row[at]} - {""}
            if len(names) > 1:
                yield Problem(
                    "mixed-fields",
                    f"'{printable(field)}' mixes the fields {quoted(sorted(names))}, as "
                    f"'{printable(table.header[name_at])}' shows. Give each field its own column.",
                )
