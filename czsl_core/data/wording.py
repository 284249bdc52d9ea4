"""Counts, lists and names in messages, kept short and harmless whatever is wrong."""

import re
from collections.abc import Iterable, Sequence

# With those that break a line or turn the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def some_of(items: Sequence[str], limit: int = 8, separator: str = ", ") -> str:
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*map(printable, items[:limit]), *rest])


def quoted(cells: Iterable[str]) -> str:
    """Some of the cells that are not blank, each in quotation marks."""
    return some_of([repr(cell[:40]) for cell in cells if cell], limit=12)


def as_lines(items: Sequence[str], limit: int = 20) -> str:
    """Indented lines, to follow a colon."""
    return "\n  " + some_of(items, limit, "\n  ")


def encodable(text: object) -> str:
    """The text, with any bytes of a file name that are not UTF-8 as escapes, such as \\xf1."""
    spelled = re.sub(r"[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", str(text))
    return spelled.encode(errors="backslashreplace").decode()


def printable(text: object) -> str:
    """A name as one line that is only ever shown: control characters become escapes."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], encodable(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))
