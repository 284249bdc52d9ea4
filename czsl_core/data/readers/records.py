"""JSON, JSON Lines and Parquet files, which hold one record for each photo, as rows of cells."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from czsl_core.errors import UserError

_MAX_FIELDS = 200
_SPACE = re.compile(r"\s*")

Cells = Iterator[list[Any]]


def json_cells(text: str, name: str) -> Cells:
    """Read a list of records, one record a line, or an object whose only list is the records."""
    try:
        records = list(_json_values(text))
        if records in ([], [[]]):
            raise UserError(f"{name} is empty.")
        if len(records) == 1:
            whole = records[0]
            values = whole.values() if isinstance(whole, dict) else [whole]
            lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
            records = lists[0] if len(lists) == 1 else records
        if not all(isinstance(record, dict) for record in records):
            raise UserError(f"{name} is not a list of records, with one for each photo.")
        return _cells(records, name)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None


def parquet_cells(path: Path, max_rows: int) -> Cells:
    import pyarrow.parquet  # Slow to import, and few tables need it.

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > max_rows:
                raise UserError(f"{path.name} is past the limit of {max_rows:,} rows: use fewer.")
            if any(column.name == "bytes" for column in file.schema):
                raise UserError(
                    f"{path.name} holds the photos themselves: save them as files, and list those."
                )
            return _cells(file.read().to_pylist(), path.name)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path.name} is damaged or is not a Parquet file ({error}).") from error


def _json_values(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield value


def _cells(records: Iterable[dict[str, Any]], name: str) -> Cells:
    """The header, then a row for each record."""
    flat = list(map(_flattened, records))
    header = list(dict.fromkeys(field for record in flat for field in record))
    if len(header) > _MAX_FIELDS:
        raise UserError(f"{name} is past the limit of {_MAX_FIELDS} different fields: use fewer.")
    return iter([header, *([record.get(field) for field in header] for record in flat)])


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Nested fields under their own names, where the outer ones leave those free."""
    flat, inner = {}, []
    # Label Studio's full export: {"from_name": "attribute", "value": {"choices": ["red"]}}.
    if isinstance(value := record.get("value"), dict) and "from_name" in record:
        record = {str(record["from_name"]): value.get("choices")}
    for field, value in record.items():
        items = value if isinstance(value, list) else [value]
        if not any(isinstance(item, dict | list) for item in items):
            flat[field] = value
        elif field not in ("predictions", "drafts"):  # Those are not the user's labels.
            inner += [_flattened(item) for item in items if isinstance(item, dict)]
    for fields in inner:
        flat |= {field: value for field, value in fields.items() if field not in flat}
    return flat
