"""COCO's JSON with attributes, as CVAT exports it, and the formats that should be exported so."""

from pathlib import Path
from typing import Any

from czsl_core.data.readers.labels import words_of
from czsl_core.data.readers.records import JsonRecord
from czsl_core.errors import UserError

# CVAT adds these to every shape, and writes the last for a choice that was not made.
_NOT_LABELS, _NOT_CHOSEN = ("occluded", "rotation", "track_id", "keyframe"), "__undefined__"
_XML_FORMATS = {b"<annotations>": "CVAT's XML", b"<annotation": "Pascal VOC"}


def is_coco(value: object) -> bool:
    return isinstance(value, dict) and {"images", "annotations"} <= value.keys()


def coco_records(coco: dict[str, Any], name: str) -> tuple[list[JsonRecord], tuple[str, ...]]:
    """A record for each annotation and for each photo with none, and the attributes' names."""
    try:
        images = {image["id"]: image for image in coco["images"]}
        categories = {category["id"]: category["name"] for category in coco["categories"]}
        attributes = [_attributes(annotation) for annotation in coco["annotations"]]
        fields = tuple(dict.fromkeys(field for own in attributes for field in own))
        role = "object" if fields else "label"
        records = []
        for annotation, own in zip(coco["annotations"], attributes, strict=True):
            image, category = images[annotation["image_id"]], categories[annotation["category_id"]]
            box = _box(annotation, image)
            records.append(own | {"image": image["file_name"], role: category, "box": box})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{name} is COCO's JSON, but not whole ({type(error).__name__}: {error}): export its "
            "images, categories and annotations again."
        ) from None
    if not fields and not all(words_of(str(record["label"]))[1:] for record in records):
        raise UserError(
            f"{name} is COCO's JSON with objects but no attributes: give its labels an attribute "
            "in CVAT and export again, or name its categories as in 'red cap'."
        )
    annotated = {annotation["image_id"] for annotation in coco["annotations"]}
    records += [{"image": images[key].get("file_name")} for key in images if key not in annotated]
    return records, fields


def xml_refusal(path: Path) -> UserError | None:
    """Names the format, if the file holds annotations."""
    with path.open("rb") as stream:
        start = stream.read(1_000)
    for mark, title in _XML_FORMATS.items():
        if mark in start:
            return UserError(
                f"{path.name} is {title}, which is not read: export the labels as COCO's JSON, "
                "as CVAT can."
            )
    return None


def _attributes(annotation: JsonRecord) -> JsonRecord:
    """A box that is ticked gives its own name as the word."""
    given = annotation.get("attributes") or {}
    if isinstance(given, list):
        return {"attribute": given}
    return {
        field: field if value is True else value
        for field, value in given.items()
        if field not in _NOT_LABELS and value not in (False, None, "", _NOT_CHOSEN)
    }


def _box(annotation: JsonRecord, image: JsonRecord) -> list[float]:
    whole = [0, 0, image.get("width"), image.get("height")]
    if annotation.get("bbox") in (None, [], whole):
        return []
    x, y, width, height = annotation["bbox"]
    return [x, y, x + width, y + height]
