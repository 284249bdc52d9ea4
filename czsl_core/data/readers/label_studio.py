"""Label Studio's full export, in which a task has an annotation from each of its annotators."""

from collections import defaultdict
from typing import Any

ANNOTATION_COLUMNS = ("annotation_id", "annotator")
"""What marks the rows of one annotation, here as in Label Studio's own CSV."""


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


def _regions(results: list[Any]) -> list[dict[str, Any]]:
    """Results are as {"from_name": "attribute", "value": {"choices": ["red"]}}."""
    whole: dict[str, Any] = {}
    regions: dict[str, dict[str, Any]] = defaultdict(dict)
    for result in results:
        if not isinstance(result, dict) or not isinstance(value := result.get("value"), dict):
            continue
        record = regions[str(result.get("id"))] if "x" in value else whole
        record[str(result.get("from_name"))] = value.get(str(result.get("type", "choices")))
        if "x" in value and (box := _box(result)):
            record["box"] = box
    return [whole | region for region in regions.values()] or [whole]


def _box(result: dict[str, Any]) -> list[float]:
    """From percentages of the photo's sides."""
    try:
        x, y, width, height = (result["value"][side] for side in ("x", "y", "width", "height"))
        across, down = result["original_width"] / 100, result["original_height"] / 100
        return [x * across, y * down, (x + width) * across, (y + height) * down]
    except (KeyError, TypeError):
        return []
