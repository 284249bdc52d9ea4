"""Counts and lists in messages, kept short however much is wrong."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(items: Sequence[str], limit: int = 8, separator: str = ", ") -> str:
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


def as_lines(items: Sequence[str], limit: int = 20) -> str:
    """Indented lines, to follow a colon."""
    return "\n  " + some_of(items, limit, "\n  ")
