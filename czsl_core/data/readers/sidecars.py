"""Files of boxes in formats that are not read, so that a refusal can name the format."""

import re
from pathlib import Path

from czsl_core.errors import UserError

_NUMBER = rb"[ \t]+-?\d*\.?\d+(?:e-?\d+)?"
_FORMATS = {
    ".xml": {"CVAT's XML": rb"<annotations>", "Pascal VOC": rb"<annotation"},
    ".txt": {"YOLO's text format": rb"\A\d+(?:%b){4,}" % _NUMBER},
    ".json": {"LabelMe's JSON": rb'(?s)"shapes"\s*:.*"points"\s*:'},
}
SIDECAR_SUFFIXES = tuple(_FORMATS)


def unread_format(path: Path) -> UserError | None:
    """A refusal that names the format, if the file holds such annotations."""
    with path.open("rb") as stream:
        start = stream.read(1_000)
    for title, mark in _FORMATS.get(path.suffix.lower(), {}).items():
        if re.search(mark, start):
            return UserError(
                f"{path.name} is {title}, which is not read: export the labels as COCO's JSON, "
                "as CVAT can."
            )
    return None
