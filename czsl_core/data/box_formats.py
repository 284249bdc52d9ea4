"""The conventions in which a box is written, and the one conversion from them to edges."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from czsl_core.errors import UserError

BoxFormat = Literal[
    "xyxy", "xyxy-fraction", "xyxy-percent",
    "xywh", "xywh-fraction", "xywh-percent",
    "cxcywh", "cxcywh-fraction", "cxcywh-percent",
    "none",
]  # fmt: skip
"""One of torchvision's layouts, and the unit if it is not pixels. "none" ignores all boxes."""

BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)

_LAYOUTS = {"xyxy": "edges", "xywh": "top-left corner and size", "cxcywh": "centre and size"}
UNITS = {"": "pixels", "fraction": "fractions of the photo", "percent": "percent of the photo"}
WHOLE_SIDE = {"fraction": 1, "percent": 100}
"""The length of a photo's side in each relative unit."""

BOX_FORMAT_HINT = (
    "Choose with --box-format: xyxy (left, top, right, bottom), xywh (top-left corner, width, "
    "height) or cxcywh (centre, width, height). These are in pixels; add -fraction or -percent "
    "otherwise, as in cxcywh-fraction. To use whole photos, give --box-format none."
)
WHOLE_PHOTOS_HINT = "To use whole photos instead, give --box-format none."


class UnreadBoxesError(UserError):
    """A file that has boxes cannot be read, so it must not pass for an unrelated file."""


def describe_format(box_format: str) -> str:
    layout, _, unit = box_format.partition("-")
    return "whole photos" if box_format == "none" else f"{_LAYOUTS[layout]}, in {UNITS[unit]}"


def to_edges(
    boxes: NDArray, layout: str, degrees: NDArray | None = None, *, about_centre: bool = False
) -> NDArray:
    """Left, top, right and bottom, of shape (N, 4), from boxes (N, 4) in a torchvision layout.

    A box that is rotated clockwise by `degrees` (N,) gives its bounding rectangle. It turns about
    its top-left corner unless `about_centre`. A box that was drawn backwards is the same box.
    """
    is_rotated = degrees is not None and degrees.any()
    if layout != "xyxy" or is_rotated:
        # These take seconds to import, and most tables need no conversion.
        import torch
        from torchvision.ops import box_convert

        given = torch.from_numpy(boxes)
        if is_rotated:
            pivoted = "cxcywh" if about_centre else "xywh"
            anticlockwise = -torch.from_numpy(degrees)
            rotated = torch.column_stack([box_convert(given, layout, pivoted), anticlockwise])
            boxes = box_convert(rotated, f"{pivoted}r", "xyxyxyxy").numpy()
        else:
            boxes = box_convert(given, layout, "xyxy").numpy()
    xs, ys = boxes[:, 0::2], boxes[:, 1::2]
    return np.column_stack([xs.min(axis=1), ys.min(axis=1), xs.max(axis=1), ys.max(axis=1)])


def bounding_xywh(polygon: object) -> list[float]:
    """The corner and size of the rectangle around points, given as pairs or as x, y, x, y."""
    points = np.asarray(polygon, dtype=float).reshape(-1, 2)
    return [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
