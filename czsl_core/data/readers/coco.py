"""COCO's JSON with attributes, as CVAT, Fashionpedia and FiftyOne write it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from czsl_core.data.box_formats import UnreadBoxesError, bounding_xywh
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.readers.box_headers import (
    CORNER_BOX,
    IMAGE_SIZE,
    ROTATION_ABOUT_CENTRE,
    UNREAD_SHAPE,
)
from czsl_core.data.readers.cells import number_in
from czsl_core.data.readers.labels import words_of
from czsl_core.data.readers.records import JsonRecord
from czsl_core.data.wording import quoted
from czsl_core.vocabulary import normalise

_NOT_CHOSEN = "__undefined__"  # CVAT writes this for a choice that was not made.
_STANDARD_KEYS = re.compile(
    r"bbox( mode)?|area|segmentation|(num )?keypoints|attributes|attribute ids|rotation"
    r"|(super)?category( name)?|label|name|file ?name|image|object|width|height|(.* )?(uu)?ids?"
)
_BOOKKEEPING = re.compile(
    r"(is ?)?(occluded|truncated|difficult|crowd|group ?of|depiction|inside|outside|keyframe"
    r"|ignored?|verified|reviewed|approved|generated|interpolated|bbox)"
    r"|rotation|occlusion|truncation|score|conf(idence)?|z order|source|annotator|user(name)?"
    r"|split|subset|comments?|notes?|(.* )?(uu)?ids?|(created|updated|modified)( .*)?"
    r"|date.*|timestamp"
)


@dataclass(frozen=True)
class CocoRecords:
    records: list[JsonRecord]
    """One for each annotation, and then one for each photo that has none."""
    names: list[str]
    """What messages call each record."""
    fields: tuple[str, ...]
    notes: tuple[str, ...]


def is_coco(value: object) -> bool:
    return isinstance(value, dict) and {"images", "annotations"} <= value.keys()


def read_coco(coco: dict[str, Any], name: str) -> CocoRecords:
    try:
        images, categories = _by_id(coco["images"]), _by_id(coco["categories"])
        known_attributes = _by_id(coco.get("attributes") or ())
        annotations = coco["annotations"]
        photos = [images[_id(each["image_id"])] for each in annotations]
        words = [str(categories[_id(each["category_id"])]["name"]) for each in annotations]
        declared = [_declared_attributes(each, known_attributes) for each in annotations]
        loose = [_without(each, _STANDARD_KEYS) for each in annotations]
        regions = [
            {"image": photo["file_name"]} | _region(each, photo)
            for each, photo in zip(annotations, photos, strict=True)
        ]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UnreadBoxesError(
            f"{name} is COCO's JSON, but is incomplete ({type(error).__name__}: {error}): export "
            "its "
            "images, categories and annotations again."
        ) from None

    fields = _fields(declared, loose, words)
    if not fields and sum(len(words_of(word)) > 1 for word in words) < len(words) / 2:
        raise UnreadBoxesError(
            f"{name} is COCO's JSON with objects but no attributes: give its labels an attribute "
            "in CVAT and export again, or name its categories as in 'red cap'."
        )
    records = []
    for top_level, own, word, region in zip(loose, declared, words, regions, strict=True):
        # A ticked checkbox gives its own name as the word.
        cells = {key: key if value is True else value for key, value in (top_level | own).items()}
        records.append(cells | {"object" if fields else "label": word} | region)
    names = [f"annotation {each.get('id', at)}" for at, each in enumerate(annotations, 1)]
    for key in sorted(images.keys() - {_id(photo["id"]) for photo in photos}):
        records.append({"image": images[key].get("file_name")})
        names.append(f"image {key}")
    unused = [key for key in dict.fromkeys(chain(*declared, *loose)) if key not in fields]
    notes = (f"These are not read as attributes by default: {quoted(unused)}.",) if unused else ()
    return CocoRecords(records, names, fields, notes)


def _id(value: object) -> str:
    """One file may write the same id as 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _by_id(items: Any) -> dict[str, JsonRecord]:
    return {_id(item["id"]): item for item in items if isinstance(item, dict)}


def _without(values: JsonRecord, keys: re.Pattern[str]) -> JsonRecord:
    """The values that are set and could be words, apart from those under the given keys."""
    return {
        key: value
        for key, value in values.items()
        if not keys.fullmatch(normalise(key)) and not isinstance(value, dict)
        if value is not False and value not in (None, "", [], _NOT_CHOSEN)
    }


def _declared_attributes(annotation: JsonRecord, known: Mapping[str, JsonRecord]) -> JsonRecord:
    """CVAT's are by name. Fashionpedia's are ids, and a supercategory is their field."""
    given = annotation.get("attributes") or {}
    if isinstance(given, dict):
        named, listed = _without(given, re.compile("rotation")), []
    else:
        named, listed = {}, [known.get(_id(item), item) for item in given]
    listed += [known[_id(key)] for key in annotation.get("attribute_ids") or ()]
    for item in listed:
        if not isinstance(item, dict):
            item = {"name": item}
        if "value" in item:
            named[item["name"]] = item["value"]
        else:
            named.setdefault(item.get("supercategory") or "attribute", []).append(item["name"])
    return named


def _fields(
    declared: list[JsonRecord], loose: list[JsonRecord], categories: list[str]
) -> tuple[str, ...]:
    """The keys that hold labels: those declared as attributes, or else FiftyOne's loose ones."""

    def keys(records: list[JsonRecord], is_label: Callable[[object], bool]) -> tuple[str, ...]:
        used = dict.fromkeys(key for one in records for key in one if is_label(one[key]))
        return tuple(key for key in used if not _BOOKKEEPING.fullmatch(normalise(key)))

    def is_word(value: object) -> bool:
        return number_in(str(value)) is None

    names = [words_of(category) for category in set(categories)]
    pairs = [two for two in names if len(two) == 2 and (two[0], two[1]) in broad_vocabulary()]
    choices = keys(declared, lambda value: is_word(value) and value is not True)
    # Categories such as "red cap" are whole labels, and a stray key or checkbox leaves them so.
    if len(pairs) > len(names) / 2 and not choices:
        return ()
    # A number is more often a score or an index than a label, so numbers count only by themselves.
    return keys(declared, is_word) or keys(loose, is_word) or keys(declared, bool)


def _region(annotation: JsonRecord, image: JsonRecord) -> JsonRecord:
    """The cells of the annotation's box. One that covers the whole photo has none."""
    size = [image.get("width"), image.get("height")]
    box, outline = annotation.get("bbox"), annotation.get("segmentation")
    if not box and outline and isinstance(outline, list):
        box = bounding_xywh([*chain(*outline)] if isinstance(outline[0], list) else outline)
    if not box:
        return {UNREAD_SHAPE: "mask"} if outline else {}
    if not isinstance(box, list) or len(box) != 4:
        return {UNREAD_SHAPE: f"bbox {box}"}
    attributes = annotation.get("attributes")
    rotation = (annotation | attributes if isinstance(attributes, dict) else annotation).get(
        "rotation"
    )
    if box == [0, 0, *size] and not rotation:
        return {}
    cells = dict(zip((*CORNER_BOX, *IMAGE_SIZE), (*box, *size), strict=True))
    return cells | ({ROTATION_ABOUT_CENTRE: rotation} if rotation else {})
