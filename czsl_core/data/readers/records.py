"""JSON, JSON Lines and Parquet files, which hold one record for each photo, as flat records."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from czsl_core.data.readers.cells import is_photo_name
from czsl_core.data.readers.label_studio import with_plain_annotations
from czsl_core.data.readers.nested_regions import has_region, with_plain_regions
from czsl_core.errors import UserError

MAX_ANNOTATIONS = 10_000
_SPACE = re.compile(r"\s*")

JsonRecord = dict[str, Any]
HeaderScore = Callable[[list[str]], int]
"""Counts the wanted columns among some names."""


def json_values(text: str, name: str) -> list[Any]:
    """The file's one value, or one for each line."""
    decoder, position, values = json.JSONDecoder(), 0, []
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = decoder.raw_decode(text, space.end())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    if values in ([], [[]]):
        raise UserError(f"{name} is empty.")
    return values


def json_records(values: list[Any], name: str) -> list[JsonRecord]:
    """Find a list of records, one record a line, or an object whose only list is the records."""
    records = values
    if len(values) == 1:
        inner = values[0].values() if isinstance(values[0], dict) else values
        lists = [v for v in inner if isinstance(v, list) and v and isinstance(v[0], dict)]
        # A lone record's list of annotations is not the list of records.
        is_record = isinstance(values[0], dict) and any(map(is_photo_name, inner))
        records = lists[0] if len(lists) == 1 and not is_record else values
    if not all(isinstance(record, dict) for record in records):
        raise UserError(f"{name} is not a list of records, with one for each photo.")
    return records


def parquet_records(path: Path, max_rows: int) -> list[JsonRecord]:
    import pyarrow.parquet  # Slow to import, and few tables need it.

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > max_rows:
                raise UserError(f"{path.name} is past the limit of {max_rows:,} rows: use fewer.")
            if any(column.name == "bytes" for column in file.schema):
                raise UserError(
                    f"{path.name} holds the photos themselves: save them as files, and list those."
                )
            return file.read().to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path.name} is damaged or is not a Parquet file ({error}).") from error


def flattened(record: JsonRecord, score: HeaderScore) -> list[JsonRecord]:
    """A flat record for each annotation. An outer field hides an inner one of its name."""
    record = with_plain_regions(with_plain_annotations(record))
    nested = {name: value for name, value in record.items() if _is_nested(value)}
    rows = [{name: value for name, value in record.items() if name not in nested}]
    for value in nested.values():
        items = value if isinstance(value, list) else [value]
        inner = [row for item in items if isinstance(item, dict) for row in flattened(item, score)]
        fields = [name for row in inner for name in row]
        merged = {name: cell for row in reversed(inner) for name, cell in row.items()}
        # Items are annotations if they repeat a field, and matter. Others are parts of one.
        if len(fields) == len(merged) or not (score([*merged]) or has_region(merged)):
            inner = [merged]
        if len(rows) * len(inner) > MAX_ANNOTATIONS:
            raise UserError(f"A record is past the limit of {MAX_ANNOTATIONS:,} annotations.")
        rows = [annotation | row for row in rows for annotation in inner]
    return rows


def _is_nested(value: object) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return isinstance(value, dict)
