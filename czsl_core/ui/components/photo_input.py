"""The photo's frame, with the ways to choose a photo. photo_input.js does the uploading.

Gradio's own image component cannot cancel an upload, and does not report one that failed.
"""

from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup

from czsl_core.data.images import load_photo
from czsl_core.errors import UserError
from czsl_core.ui.components.markup import image_uri, join, tag
from czsl_core.ui.state.photos import Photos

_EMPTY = tag("button.empty", "Drop or paste a photo here, or click to upload.", name="upload")
_BUTTONS = {
    "upload": "Upload",
    "paste": "Paste",
    "camera": "Camera",
    "capture": "Take the photo",
    "remove": "Remove",
}
CONTROLS = join(
    [
        Markup("<video autoplay muted playsinline></video>"),
        Markup('<input type="file" accept="image/*,.heic,.heif" hidden>'),
        tag("p.photo-status", role="status"),
        tag(".sources", *(tag("button", text, name=name) for name, text in _BUTTONS.items())),
    ]
)


def preview(photos: Photos, key: str) -> Markup:
    """The server makes it, since a browser cannot show every format, such as HEIC."""
    try:
        return tag("img", src=image_uri(photos.get(key).preview), alt="The photo")
    except UserError:  # The open tab says why.
        return _EMPTY


def examples(paths: Mapping[str, Path]) -> Markup:
    buttons = []
    for name, path in paths.items():
        thumbnail, title = load_photo(path, min_side=112), path.stem.replace("-", " ")
        thumbnail.thumbnail((144, 144))
        picture = tag("img", src=image_uri(thumbnail), alt=title)
        buttons.append(tag("button", picture, value=name, title=title, type="button"))
    return tag(".examples", *buttons, role="group", aria_label="Examples")
