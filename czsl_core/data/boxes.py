"""Parts of a photo."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from czsl_core.errors import UserError

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright, full-size photo."""

_CROP = re.compile(r"(.+)#box=((?:-?\d{1,20},){3}-?\d{1,20})", re.DOTALL)


def as_box(edges: Sequence[float] | Sequence[str]) -> Box:
    """Four numbers as whole pixels. A box that holds no pixel is refused."""
    try:
        left, top, right, bottom = (math.floor(float(edge) + 0.5) for edge in edges)
    except (TypeError, ValueError, OverflowError):
        raise UserError("A box is four numbers: LEFT,TOP,RIGHT,BOTTOM, in pixels.") from None
    if right == left or bottom == top:
        side = "width" if right == left else "height"
        raise UserError(f"The box {left},{top},{right},{bottom} is empty: its {side} is 0.")
    if right < left or bottom < top:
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


def crop_path(photo: Path, box: Box | None) -> Path:
    """A name for a part of a photo, as "1.jpg#box=0,0,40,30". No such file is written.

    It stands wherever a photo's path does: it is loaded, hashed and shown as one.
    """
    return Path(f"{photo}#box={box_text(box)}") if box else photo


def file_and_box(path: str | Path) -> tuple[Path, Box | None]:
    """Undo `crop_path`. A file that really has such a name is itself."""
    crop = _CROP.fullmatch(str(path))
    if not crop or os.path.lexists(path):
        return Path(path), None
    left, top, right, bottom = map(int, crop[2].split(","))
    return Path(crop[1]), (left, top, right, bottom)


def file_of(path: Path) -> Path:
    return file_and_box(path)[0]
