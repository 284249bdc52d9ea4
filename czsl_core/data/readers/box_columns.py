"""Which columns of a table describe regions of photos, whether or not they can be read."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from czsl_core.data.readers.box_headers import (
    BOX_NAME,
    ROTATION_ABOUT_CENTRE,
    ROTATION_ABOUT_CORNER,
    UNREAD_SHAPE,
    BoxHeaders,
    named_box,
)
from czsl_core.data.readers.cells import heading, number_in, numbers_in
from czsl_core.data.readers.tables import Sheet, SheetRow

_ROUNDING = 1.5  # In pixels. Some tools also count both edges into a width.
_POLYGON_NAME = re.compile(r"polygon|points$|vertices$")
_MASK_NAME = re.compile(r"segmentation|mask|encodedpixels|^rle$")
_ROTATIONS = (ROTATION_ABOUT_CORNER, ROTATION_ABOUT_CENTRE, "rotation", "angle", "theta")
_IMAGE_SIZES = (
    *((f"{photo}width", f"{photo}height") for photo in ("image", "img", "original", "photo", "")),
    *((f"{photo}w", f"{photo}h") for photo in ("image", "img")),
)
# The words of a header such as "TopLeftX", "x_norm" or "bbox_0".
_HEADER_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_ACROSS_WORD = re.compile(r"c?x|x(min|max|mid|cent(er|re))|left|right")
_DOWN_WORD = re.compile(r"c?y|y(min|max|mid|cent(er|re))|top|bottom")
_SIZE_WORD = re.compile(r"w|h|width|height")
_NUMBERED_BOX = re.compile(r"b?box[ _.]?\d")
_JSON_REGION = re.compile(
    r"""["'](c?x|x_?min|x1|left|b?box|points|all_points_x)["']\s*:\s*["'\[\s]*-?\d"""
)


@dataclass(frozen=True)
class BoxColumns:
    box: BoxHeaders | None = None
    is_polygon: bool = False
    image_size: tuple[int, ...] = ()
    """The columns of the width and height that the table states for the photo."""
    rotation: int | None = None
    unread: tuple[int, ...] = ()
    """The other columns that describe regions."""

    @property
    def columns(self) -> tuple[int, ...]:
        return self.box.columns if self.box else ()


def locate_boxes(table: Sheet) -> BoxColumns:
    """A header alone makes no box: a column "box" may hold "gift box", and "top" a garment."""
    headings = list(map(heading, table.header))

    def holds(at: int, counts: Collection[int]) -> bool:
        return any(len(numbers_in(row[at])) in counts for row in table.rows)

    def named(name: re.Pattern[str], counts: Collection[int]) -> list[int]:
        return [at for at, title in enumerate(headings) if name.search(title) and holds(at, counts)]

    many = range(4, 2**31)
    cells, polygons = named(BOX_NAME, (4,)), named(_POLYGON_NAME, many)
    coordinates = _coordinate_columns(table)
    regions = {*named(BOX_NAME, many), *named(_MASK_NAME, many), *polygons, *coordinates}
    regions |= {at for at, title in enumerate(table.header) if _holds_regions(table, at, title)}

    box, is_polygon = named_box(table.header), False
    if not (box and any(re.search(r"\d", row[at]) for row in table.rows for at in box.columns)):
        if plain := [at for at in cells if headings[at] == "box"]:
            box = BoxHeaders((plain[0],), "xyxy")
        elif len(cells) == 1 or len(coordinates) == 4:
            box = BoxHeaders(tuple(cells if len(cells) == 1 else coordinates))
        elif len(polygons) == 1:
            box, is_polygon = BoxHeaders(tuple(polygons), "xywh", settle_layout=True), True
        else:
            return BoxColumns(unread=tuple(sorted(regions)))

    free = {title: at for at, title in enumerate(headings) if at not in box.columns}
    size = next((tuple(free[t] for t in pair) for pair in _IMAGE_SIZES if {*pair} <= {*free}), ())
    rotations = (free[title] for title in map(heading, _ROTATIONS) if title in free)
    rotation = next((at for at in rotations if holds(at, (1,))), None)
    unread = regions - {*box.columns, *size}
    if size and headings[size[0]] == "width" and _repeats_box_size(table, box.columns, size):
        size = ()
    return BoxColumns(box, is_polygon, size, rotation, tuple(sorted(unread)))


def box_numbers(row: SheetRow, columns: tuple[int, ...]) -> list[float]:
    """The numbers of one cell, or of a cell each. Only the latter can have decimal commas."""
    if len(columns) == 1:
        return numbers_in(row[columns[0]])
    return [number for at in columns if (number := number_in(row[at])) is not None]


def _repeats_box_size(table: Sheet, box: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Beside four edges, a plain width and height may be the box's own, and not the photo's."""
    for row in table.rows:
        numbers = [*box_numbers(row, box), *box_numbers(row, size)]
        if len(numbers) == 6:
            left, top, right, bottom, width, height = numbers
            if max(abs(right - left - width), abs(bottom - top - height)) > _ROUNDING:
                return False
    return True


def _holds_regions(table: Sheet, column: int, title: str) -> bool:
    cells = (row[column] for row in table.rows)
    return title == UNREAD_SHAPE or any(":" in cell and _JSON_REGION.search(cell) for cell in cells)


def _coordinate_columns(table: Sheet) -> list[int]:
    """Three or more columns of numbers that are named like coordinates, along both axes."""

    def named(word: re.Pattern[str]) -> set[int]:
        return {
            at
            for at, title in enumerate(table.header)
            if any(word.fullmatch(each.lower()) for each in (title, *_HEADER_WORD.findall(title)))
            if any(numbers_in(row[at]) for row in table.rows)
        }

    across, down = named(_ACROSS_WORD), named(_DOWN_WORD)
    found = across | down if across and down else named(_NUMBERED_BOX)
    if 2 <= len(found) < 4:
        found |= named(_SIZE_WORD)
    return sorted(found) if len(found) >= 3 else []
