"""Label Studio's JSON. In the full export, a task has an annotation from each annotator."""

from collections import defaultdict
from typing import Any

from czsl_core.data.box_formats import UnreadBoxesError, bounding_xywh
from czsl_core.data.readers.box_headers import (
    IMAGE_SIZE,
    PERCENT_BOX,
    ROTATION_ABOUT_CORNER,
    UNREAD_SHAPE,
)
from czsl_core.data.wording import quoted

ANNOTATION_COLUMNS = ("annotation_id", "annotator")
"""What marks the rows of one annotation, here as in Label Studio's own CSV."""

_GEOMETRY = ("x", "y", "points", "rle", "vertices")
_OTHER_SHAPES = {"rle": "brush", "radiusX": "ellipse", "x": "key point"}


def with_plain_annotations(task: dict[str, Any]) -> dict[str, Any]:
    """A task with a plain record for each annotated region. Other records stay as given."""
    # Predictions and drafts are not the user's labels.
    task = {name: value for name, value in task.items() if name not in ("predictions", "drafts")}
    annotations = task.get("annotations")
    if not isinstance(annotations, list) or not all(map(_is_annotation, annotations)):
        return task
    kept = [each for each in annotations if not each.get("was_cancelled")]
    kept = [each for each in kept if each.get("ground_truth")] or kept
    records = [
        region | dict.fromkeys(ANNOTATION_COLUMNS, number)
        for number, annotation in enumerate(kept)
        for region in _regions(annotation["result"])
    ]
    return task | {"annotations": records}


def _is_annotation(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("result"), list)


def is_plain_region(value: object) -> bool:
    """Whether this is a region of the short export, JSON-MIN."""
    if not isinstance(value, dict):
        return False
    has_kind = "rotation" in value or any(key.endswith("labels") for key in value)
    return "original_width" in value and has_kind


def refuse_detached_answers(task: dict[str, Any]) -> None:
    """JSON-MIN lists each tag's answers by themselves, with nothing that ties them to a region."""
    lists = {name: value for name, value in task.items() if isinstance(value, list) and value}
    regions = [name for name, value in lists.items() if is_plain_region(value[0])]
    if regions and len(lists) > 1 and any(len(lists[name]) > 1 for name in regions):
        raise UnreadBoxesError(
            f"Label Studio's JSON-MIN does not say which items of {quoted(lists)} belong "
            "together: export the project as JSON."
        )


def plain_region(name: str, region: dict[str, Any]) -> dict[str, Any]:
    """A region of JSON-MIN, with its words under both its tag's name and its type."""
    words = {key: value for key, value in region.items() if key.endswith(("labels", "choices"))}
    return words | {name: next(iter(words.values()), None)} | _box(region, region)


def _regions(results: list[Any]) -> list[dict[str, Any]]:
    """Results are as {"from_name": "attribute", "value": {"choices": ["red"]}}."""
    whole: dict[str, Any] = {}
    regions: dict[str, dict[str, Any]] = defaultdict(dict)
    for result in results:
        if not isinstance(result, dict) or not isinstance(value := result.get("value"), dict):
            continue
        is_region = not value.keys().isdisjoint(_GEOMETRY)
        # The results about one region share an id. Without ids, they still share its geometry.
        identity = repr([result.get("id"), *map(value.get, _GEOMETRY)])
        record = regions[identity] if is_region else whole
        record[str(result.get("from_name"))] = value.get(str(result.get("type", "choices")))
        if is_region:
            record |= _box(value, result)
    return [whole | region for region in regions.values()] or [whole]


def _box(shape: dict[str, Any], image: dict[str, Any]) -> dict[str, Any]:
    """The cells of a rectangle or of a polygon's bounding rectangle. Both are in percent."""
    try:
        if "points" in shape:
            box = bounding_xywh(shape["points"])
        else:
            box = [shape[key] for key in ("x", "y", "width", "height")]
    except (KeyError, TypeError, ValueError):
        kinds = (kind for key, kind in _OTHER_SHAPES.items() if key in shape)
        return {UNREAD_SHAPE: next(kinds, "unknown")}
    size = image.get("original_width"), image.get("original_height")
    cells = dict(zip((*PERCENT_BOX, *IMAGE_SIZE), (*box, *size), strict=True))
    return cells | {ROTATION_ABOUT_CORNER: shape.get("rotation")}
