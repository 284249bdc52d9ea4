"""Vocabularies in files: the forms in which users write them."""

import json
import logging
import re
import unicodedata
from pathlib import Path

from czsl_core.data.readers.benchmarks import parse_pair_list
from czsl_core.data.readers.cells import heading, is_blank
from czsl_core.data.readers.columns import USUAL_NAMES
from czsl_core.data.readers.tables import TABLE_SUFFIXES, read_tables, read_text
from czsl_core.data.wording import printable
from czsl_core.errors import UserError
from czsl_core.vocabulary import COMMAS, Vocabulary

log = logging.getLogger(__name__)

_KINDS = ("attribute", "object")
_KIND_OF_HEADING = {
    name + plural: kind for kind in _KINDS for name in USUAL_NAMES[kind] for plural in ("", "s")
}
_FORMS = (
    "use a table with 'attribute' and 'object' columns, JSON with 'attributes' and 'objects' "
    "lists, text with 'attributes:' and 'objects:' sections, or one 'attribute object' a line"
)
# Fences, rules, the marks of lists, tasks and quotations, and emphasis.
_MARKDOWN = re.compile(
    r"^(?:```|~~~).*|^[-=*_ ]{3,}$|^(?:>\s*)*(?:(?:[-*+•]|\d+[.)])\s+|・)?(?:\[[ xX]\]\s+)?|[*`]"
)

WordsByKind = dict[str, list[str]]


def read_vocabulary(path: str | Path) -> Vocabulary:
    """All pairs of the attributes and objects in a file. None of them is marked as seen."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no vocabulary file '{path}': check the path.")
    is_table = path.suffix.lower() in (*TABLE_SUFFIXES, ".xls", ".ods", ".numbers")
    words = _from_table(path) if is_table else _from_text(path)
    for kind in _KINDS:
        if not words.get(kind):
            raise UserError(f"{path.name} lists no {kind}s: {_FORMS}.")
    return Vocabulary.of(words["attribute"], words["object"])


def _warn(notes: tuple[str, ...]) -> None:
    for note in notes:
        log.warning(note)


def _kind(title: str) -> str | None:
    return _KIND_OF_HEADING.get(heading(title.strip("#*`[]【】 ")))


def _kinds_named(cells: list[str]) -> int:
    return len(set(map(_kind, cells)) - {None})


def _split(words: str) -> list[str]:
    parts = re.split(rf"[,;|\t{COMMAS}]", unicodedata.normalize("NFKC", words))
    return [word.strip("\"' 。") for word in parts if word.strip()]


def _from_table(path: Path) -> WordsByKind:
    words: WordsByKind = {kind: [] for kind in _KINDS}
    for table in read_tables(path, _kinds_named):
        _warn(table.notes)
        for row in table.rows:
            if table.is_delimited and any(row.cells[len(table.header) :]):
                raise UserError(
                    f"Row {row.number} of {path.name} has more cells than the header: "
                    "give one attribute and one object a row."
                )
        for column, title in enumerate(table.header):
            if kind := _kind(title):
                rows = (row for row in table.rows if not is_blank(row[column]))
                words[kind] += [row[column].strip("*`") for row in rows]
    return words


def _from_text(path: Path) -> WordsByKind:
    text, notes = read_text(path)
    plain = unicodedata.normalize("NFKC", text)
    lines = [_MARKDOWN.sub("", line.strip()).strip() for line in plain.splitlines()]
    is_json = path.suffix.lower() == ".json" or "".join(lines).startswith("{")
    has_titles = any(_section(line)[0] and ":" in line for line in lines)
    has_header = any(_kinds_named(re.split(r"[,;\t|]", line)) == len(_KINDS) for line in lines)
    if has_header and not has_titles and not is_json:
        return _from_table(path)
    _warn(notes)
    if is_json:
        return _from_json(re.sub(r"(?m)^```.*", "", text), path.name)
    if has_titles or {_section(line)[0] for line in lines} >= set(_KINDS):
        return _from_sections(lines, path.name)
    is_pair = (not line.startswith("#") and _kinds_named(line.split()) < 2 for line in lines)
    pair_lines = (line if keep else "" for line, keep in zip(lines, is_pair, strict=True))
    try:
        pairs = parse_pair_list(
            "\n".join(re.sub(f"[,;{COMMAS}]", " ", p) for p in pair_lines), path.name
        )
    except UserError as error:
        raise UserError(f"{error} Or list words under 'attributes:' and 'objects:'.") from None
    return {"attribute": [pair[0] for pair in pairs], "object": [pair[1] for pair in pairs]}


def _section(line: str) -> tuple[str | None, str]:
    """The kind that a line such as "Objects: cat, dog" or "[objects]" starts, and its words."""
    title, _, rest = line.partition(":")
    return _kind(title), rest


def _from_sections(lines: list[str], name: str) -> WordsByKind:
    words: WordsByKind = {kind: [] for kind in _KINDS}
    current = None
    for number, line in enumerate(lines, start=1):
        kind, rest = _section(line)
        current = kind or current
        if current:
            listed = re.sub(r"(?:^|\s)#.*", "", rest if kind else line)
            if re.search(r":(\s|$)", listed):
                raise UserError(
                    f"Line {number} of {name} ('{printable(line[:60])}') has a title that is not "
                    "'attributes:' or 'objects:': remove it, or start the line with '#'."
                )
            words[current] += _split(listed.strip("[] "))
    return words


def _from_json(text: str, name: str) -> WordsByKind:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    words: WordsByKind = {kind: [] for kind in _KINDS}
    for title, listed in content.items() if isinstance(content, dict) else ():
        if kind := _kind(title):
            listed = _split(listed) if isinstance(listed, str) else listed
            if not isinstance(listed, list) or not all(isinstance(word, str) for word in listed):
                raise UserError(f"'{title}' in {name} must be a list of words in quotation marks.")
            words[kind] += listed
    return words
