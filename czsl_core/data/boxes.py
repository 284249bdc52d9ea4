"""Parts of a photo."""

import math
from collections.abc import Sequence

from czsl_core.errors import UserError

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright, full-size photo."""


def as_box(edges: Sequence[float] | Sequence[str]) -> Box:
    """Four numbers as whole pixels. A box that holds no pixel is refused."""
    try:
        left, top, right, bottom = (math.floor(float(edge) + 0.5) for edge in edges)
    except (TypeError, ValueError, OverflowError):
        raise UserError("A box is four numbers: LEFT,TOP,RIGHT,BOTTOM, in pixels.") from None
    if right <= left or bottom <= top:
        raise UserError(
            f"The box {left},{top},{right},{bottom} is empty: give LEFT,TOP,RIGHT,BOTTOM."
        )
    return left, top, right, bottom


def clamped(box: Box, size: tuple[int, int]) -> Box | None:
    """The part of the box that is inside a photo of this width and height, if any."""
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    return (left, top, right, bottom) if left < right and top < bottom else None


def box_text(box: Box) -> str:
    return ",".join(map(str, box))
