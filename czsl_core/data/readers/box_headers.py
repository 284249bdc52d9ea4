"""The headers that name a box's four numbers, and how much they say about its convention."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from czsl_core.data.readers.cells import heading

# The readers of other tools' formats write these headers, so a table saved from one reads back.
CORNER_BOX = ("box_x", "box_y", "box_width", "box_height")
CENTRE_BOX = ("box_cx", "box_cy", "box_width", "box_height")
PERCENT_BOX = ("left_percent", "top_percent", "width_percent", "height_percent")
IMAGE_SIZE = ("image_width", "image_height")
ROTATION_ABOUT_CORNER, ROTATION_ABOUT_CENTRE = "rotation_about_corner", "rotation_about_centre"
UNREAD_SHAPE = "unread_shape"
"""The column that names a region's shape, where no box can be made of it."""

BOX_NAME = re.compile(r"box|bounds|rect(angle)?s?$|coord|regions?$|^rois?$|^crops?$|location$")
"""Matches the heading of a column that may hold whole boxes."""

_PREFIX = re.compile(r"^(?:b?box|bb|boundingbox|bndbox|rect|roi)(?=.)")
_EDGES = (
    ("left", "top", "right", "bottom"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xtl", "ytl", "xbr", "ybr"),
)
_CENTRES = (
    ("cx", "cy"),
    ("xc", "yc"),
    ("xcenter", "ycenter"),
    ("xcentre", "ycentre"),
    ("centerx", "centery"),
    ("centrex", "centrey"),
)
_SIZES = (("w", "h"), ("width", "height"))


@dataclass(frozen=True)
class BoxHeaders:
    """The positions of a box's numbers, and the box format that they have by default, if any."""

    columns: tuple[int, ...]
    format: str | None = None
    settle_layout: bool = False
    """Whether the headers rule out every other layout, as xmin and xmax do."""


_CONVENTIONS = (
    (tuple(map(heading, PERCENT_BOX)), "xywh-percent", True),
    *((edges, "xyxy", True) for edges in _EDGES),
    *(((*centre, *size), "cxcywh", True) for centre in _CENTRES for size in _SIZES),
    *(((*edges[:2], *size), "xywh", True) for edges in _EDGES for size in _SIZES),
    *((("x", "y", *size), "xywh", False) for size in _SIZES),
)


def named_box(header: Sequence[str]) -> BoxHeaders | None:
    """Four columns that are named after a known convention."""
    headings = list(map(heading, header))
    position = {name: at for at, name in enumerate(headings)}
    # Beside bbox_width, a plain width is the photo's.
    position |= {_PREFIX.sub("", n): at for at, n in enumerate(headings) if _PREFIX.match(n)}
    if "x3" in position:  # Then x1, y1, x2 and y2 are only the first corners of a polygon.
        return None
    for names, box_format, settle_layout in _CONVENTIONS:
        if all(name in position for name in names):
            return BoxHeaders(tuple(position[name] for name in names), box_format, settle_layout)
    return None
