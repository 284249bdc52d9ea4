"""Vocabularies in files: the forms in which users write them."""

import json
import re
from pathlib import Path

from czsl_core.data.readers.benchmarks import parse_pair_list
from czsl_core.data.readers.columns import USUAL_NAMES
from czsl_core.data.readers.tables import TABLE_SUFFIXES, heading, read_tables, read_text
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary

_KINDS = ("attribute", "object")
_KIND_OF_HEADING = {
    name + plural: kind for kind in _KINDS for name in USUAL_NAMES[kind] for plural in ("", "s")
}
_FORMS = (
    "use a table with 'attribute' and 'object' columns, JSON with 'attributes' and 'objects' "
    "lists, text with 'attributes:' and 'objects:' sections, or one 'attribute object' a line"
)

Words = dict[str, list[str]]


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


def _kind(title: str) -> str | None:
    return _KIND_OF_HEADING.get(heading(title))


def _kinds_named(cells: list[str]) -> int:
    return len(set(map(_kind, cells)) - {None})


def _split(words: str) -> list[str]:
    return [word.strip("\"' ") for word in re.split(r"[,;\t]", words) if word.strip()]


def _from_table(path: Path) -> Words:
    words: Words = {kind: [] for kind in _KINDS}
    for table in read_tables(path, _kinds_named):
        for row in table.rows:
            if table.is_delimited and any(row.cells[len(table.header) :]):
                raise UserError(
                    f"Row {row.number} of {path.name} has more cells than the header: "
                    "give one attribute and one object a row."
                )
        for column, title in enumerate(table.header):
            if kind := _kind(title):
                words[kind] += [row[column] for row in table.rows if row[column]]
    return words


def _from_text(path: Path) -> Words:
    text = read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return _from_json(text, path.name)
    lines = [line.strip() for line in text.splitlines()]
    if any(_section(line)[0] and ":" in line for line in lines):
        return _from_sections(lines)
    if any(_kinds_named(re.split(r"[,;\t|]", line)) == len(_KINDS) for line in lines):
        return _from_table(path)
    if {_section(line)[0] for line in lines} >= set(_KINDS):
        return _from_sections(lines)
    is_pair = (not line.startswith("#") and _kinds_named(line.split()) < 2 for line in lines)
    pair_lines = (line if keep else "" for line, keep in zip(lines, is_pair, strict=True))
    try:
        pairs = parse_pair_list("\n".join(re.sub("[,;]", " ", p) for p in pair_lines), path.name)
    except UserError as error:
        raise UserError(f"{error} Or list words under 'attributes:' and 'objects:'.") from None
    return {"attribute": [pair[0] for pair in pairs], "object": [pair[1] for pair in pairs]}


def _section(line: str) -> tuple[str | None, str]:
    """The kind that a line such as "Objects: cat, dog" or "[objects]" starts, and its words."""
    title, _, rest = line.partition(":")
    return _kind(title.strip("#*[] ")), rest


def _from_sections(lines: list[str]) -> Words:
    words: Words = {kind: [] for kind in _KINDS}
    current = None
    for line in lines:
        kind, rest = _section(line)
        current = kind or current
        if current:
            listed = re.sub(r"^(?:[-*•]|\d+[.)])\s+|(?:^|\s)#.*", "", rest if kind else line)
            words[current] += _split(listed.strip("[] "))
    return words


def _from_json(text: str, name: str) -> Words:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    words: Words = {kind: [] for kind in _KINDS}
    for title, listed in content.items() if isinstance(content, dict) else ():
        if kind := _kind(title):
            listed = _split(listed) if isinstance(listed, str) else listed
            if not isinstance(listed, list) or not all(isinstance(word, str) for word in listed):
                raise UserError(f"'{title}' in {name} must be a list of words in quotation marks.")
            words[kind] += listed
    return words
