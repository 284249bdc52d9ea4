"""The values in one cell of a table, and how to write them so that they read back."""

import ast
import json
import math
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from czsl_core.data.images import PHOTO_SUFFIXES
from czsl_core.data.readers.names import NO_LABEL, Names
from czsl_core.vocabulary import COMMAS, normalise

# An apostrophe before one of these keeps a spreadsheet from running the cell as a formula.
FORMULA_START = r"['\s]*[=+\-@＝＋－＠]"

_QUOTED = r"'(?:[^'\\]|\\.)*'|" r'"(?:[^"\\]|\\.)*"'
_PYTHON_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})[,\s]*)+[\])}}]")
# Not the comma of "1,5 cm" or "wool (merino, fine)", nor one that a backslash escapes.
_COMMA = rf"(?<!\\)(?:(?<!\d),|,(?!\d)|[{COMMAS}])(?![^()]{{0,100}}\))"
_BETWEEN_ATTRIBUTES = re.compile(rf"[;；|\n]|{_COMMA}")
_BETWEEN_OBJECTS = re.compile(r"[;；|]")
_BETWEEN_TAGS = re.compile(r"[;；]")
_AFTER_PHOTO = "|".join(f"(?<={re.escape(suffix)})" for suffix in sorted(PHOTO_SUFFIXES))
_BETWEEN_PHOTOS = re.compile(rf"(?:{_AFTER_PHOTO}) *[,;|\n]|[,;|\s](?=https?://)", re.IGNORECASE)
_BLANK = re.compile(rf"[-–?: ]*|{NO_LABEL}")
_PLACEHOLDER = re.compile(r"n/a|n a|nan|null|<na>|\\n|not (applicable|available)")
_BETWEEN_NUMBERS = re.compile(r"""[\s,;|()\[\]'"]+""")
_TRUE, _FALSE = re.compile(r"true|yes|1(\.0*)?"), re.compile(r"false|no|(0|-1)(\.0*)?")


def heading(cell: str) -> str:
    """The spelling under which column names are compared: "File name" is "file_name"."""
    return re.sub(r"[ -]", "", normalise(cell))


def is_placeholder(cell: str) -> bool:
    """Whether this is what a person, a database or pandas writes for a missing value."""
    return bool(_PLACEHOLDER.fullmatch(normalise(cell)))


def number_in(cell: str) -> float | None:
    """The cell's one finite number, which may have an exponent or a decimal comma."""
    with suppress(ValueError):
        number = float(unicodedata.normalize("NFKC", cell).replace(",", ".").removesuffix("px"))
        return number if math.isfinite(number) else None
    return None


def numbers_in(cell: str) -> list[float]:
    """The numbers of a cell that holds a list of them and nothing else."""
    numbers = [number_in(part) for part in _BETWEEN_NUMBERS.split(cell) if part]
    return [] if None in numbers else [number for number in numbers if number is not None]


def is_blank(label: str) -> bool:
    return bool(_BLANK.fullmatch(normalise(label)))


def is_photo_name(value: object) -> bool:
    return isinstance(value, str) and Path(value).suffix.lower() in PHOTO_SUFFIXES


def truth_of(cell: str) -> bool | None:
    if _TRUE.fullmatch(cell.lower()):
        return True
    return False if _FALSE.fullmatch(cell.lower()) else None


def attributes_in(cell: str) -> Names:
    return _words(cell, _BETWEEN_ATTRIBUTES)


def objects_in(cell: str) -> Names:
    """A comma does not divide them: a row has one object, and its name may be "shoes, running"."""
    return _words(cell, _BETWEEN_OBJECTS)


def tags_in(cell: str) -> Names:
    """The tags in a cell. A bar does not separate them, since "red|cap" is one label."""
    return _words(cell, _BETWEEN_TAGS)


def photos_in(cell: str) -> Names:
    return tuple(filter(None, _values(cell, _BETWEEN_PHOTOS)))


def cell_of(values: Sequence[str], read: Callable[[str], Names] = attributes_in) -> str:
    """The values with semicolons between them or, if `read` would misread that, as a JSON list."""
    plain = ";".join(values)
    if not plain.isprintable():
        return json.dumps(list(values))
    return plain if read(plain) == tuple(values) else json.dumps(list(values), ensure_ascii=False)


def _words(cell: str, separator: re.Pattern[str]) -> Names:
    return tuple(word for word in _values(cell, separator) if not is_blank(word))


def _values(cell: str, separator: re.Pattern[str]) -> list[str]:
    """The items of a list as JSON, Python or NumPy writes one, or else the cell's parts."""
    if cell.startswith(("[", "{", "(")):
        with suppress(ValueError, SyntaxError, RecursionError):
            items = _items(cell)
            if b"\0" not in os.fsencode("".join(items)):  # No name can hold one.
                return items
    if cell.startswith("[") and cell.endswith("]") and cell.count("]") == 1:
        cell = cell[1:-1]
    return [part.strip().replace("\\,", ",") for part in separator.split(cell)]


def _items(cell: str) -> list[str]:
    try:
        parsed = json.loads(cell)
    except ValueError:
        if not _PYTHON_LIST.fullmatch(cell):
            raise
        return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    items = parsed.get("choices") if isinstance(parsed, dict) else parsed  # Label Studio's form.
    if not isinstance(items, list):
        raise ValueError(cell)
    return [str(item) for item in items if item is not None]
