"""Regions inside a record, rewritten so that flattening it loses neither a box nor its meaning."""

from typing import Any

from czsl_core.data.readers.box_headers import BOX_NAME, CENTRE_BOX, named_box
from czsl_core.data.readers.cells import heading, numbers_in
from czsl_core.data.readers.label_studio import (
    is_plain_region,
    plain_region,
    refuse_detached_answers,
)

_CREATE_ML_BOX = ("x", "y", "width", "height")
_POINT_LISTS = ("points", "polygon", "vertices")


def with_plain_regions(record: dict[str, Any]) -> dict[str, Any]:
    refuse_detached_answers(record)
    return _zipped({name: _plain(name, value) for name, value in record.items()})


def has_region(record: dict[str, Any]) -> bool:
    cells = (numbers_in(str(value)) for value in record.values())
    return bool(named_box([*record])) or any(len(numbers) >= 4 for numbers in cells)


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(name, item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"choices"}:  # Label Studio wraps several choices so.
        return value["choices"]
    if value.keys() == {"x", "y"} and name in _POINT_LISTS:
        return [value["x"], value["y"]]
    if is_plain_region(value):
        return plain_region(name, value)
    if name == "coordinates" and value.keys() == set(_CREATE_ML_BOX):
        return {ours: value[key] for ours, key in zip(CENTRE_BOX, _CREATE_ML_BOX, strict=True)}
    # The prefix keeps a box's width from being hidden by the photo's, in the record around it.
    sizes = {"width", "height"} if named_box([*value]) else set()
    return {f"box_{key}" if key in sizes else key: item for key, item in value.items()}


def _is_box(item: object) -> bool:
    if isinstance(item, dict):
        return len(item) == 4 and has_region(item)
    return isinstance(item, list) and len(item) == 4


def _zipped(record: dict[str, Any]) -> dict[str, Any]:
    """Parallel lists, as in {"bbox": [[...], [...]], "category": [..., ...]}, as a record a box."""
    lists = {name: value for name, value in record.items() if isinstance(value, list)}
    for name, boxes in lists.items():
        if boxes and BOX_NAME.search(heading(name)) and all(map(_is_box, boxes)):
            parallel = {key: items for key, items in lists.items() if len(items) == len(boxes)}
            rows = zip(*parallel.values(), strict=True)
            regions = [dict(zip(parallel, row, strict=True)) for row in rows]
            return {key: record[key] for key in record if key not in parallel} | {name: regions}
    return record
