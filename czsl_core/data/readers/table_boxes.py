"""A table's boxes, in pixels of the upright photos. Its convention is judged as a whole."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from czsl_core.data.box_formats import (
    BOX_FORMAT_HINT,
    UNITS,
    WHOLE_PHOTOS_HINT,
    WHOLE_SIDE,
    bounding_xywh,
    describe_format,
    to_edges,
)
from czsl_core.data.boxes import Box, as_box, crop_path
from czsl_core.data.images import SIDEWAYS, PhotoError, photo_geometry
from czsl_core.data.listing import confine
from czsl_core.data.readers.box_columns import BoxColumns, box_numbers
from czsl_core.data.readers.box_headers import (
    ROTATION_ABOUT_CENTRE,
    ROTATION_ABOUT_CORNER,
    UNREAD_SHAPE,
    BoxHeaders,
)
from czsl_core.data.readers.cells import is_placeholder, number_in
from czsl_core.data.readers.tables import Sheet, SheetRow
from czsl_core.data.wording import counted, printable, quoted
from czsl_core.errors import UserError

_LARGEST_FRACTION = 1.5  # A box in fractions may overhang the photo.
_OVERHANG = 0.02  # Annotators miss an edge by up to this share of the photo's side.
_ENOUGH_BOXES = 3  # Fewer boxes may fit another convention by chance.
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")

_Key = tuple[tuple[str, ...], Path]
_Size = tuple[float, float]
_Geometry = tuple[_Size, int]
_UNKNOWN = (math.nan, math.nan)  # The size of a photo that cannot be read.


@dataclass(frozen=True)
class _Region:
    """A row's numbers for one photo. `frame` is the size of the image that they were drawn on."""

    numbers: list[float]
    degrees: float
    frame: _Size
    upright: _Size
    orientation: int
    """The EXIF orientation that turns the frame upright, or 1 if it is upright already."""


@dataclass
class TableBoxes:
    boxes: dict[_Key, Box] = field(default_factory=dict)
    faults: dict[_Key, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def crop(self, row: SheetRow, photo: Path) -> Path:
        """The path of the row's part of the photo, which is the whole photo if it has no box."""
        return crop_path(photo, self.boxes.get(_key(row, photo)))

    def fault(self, row: SheetRow, photo: Path) -> str | None:
        return self.faults.get(_key(row, photo))


def read_boxes(
    name: str,
    table: Sheet,
    columns: BoxColumns,
    listed: Iterable[tuple[SheetRow, Path]],
    chosen_format: str | None = None,
    within: Path | None = None,
) -> TableBoxes:
    """The box of each listed row and photo. A table whose convention is in doubt is refused."""
    if chosen_format == "none" or not (columns.box or columns.unread):
        return TableBoxes()
    titles = quoted(table.header[at] for at in columns.columns or columns.unread)
    if not columns.box:
        raise UserError(
            f"{name} has regions in {titles} that cannot be read as boxes. Export the labels as "
            "COCO's or Label Studio's JSON, or give each box a row, with the columns "
            "left,top,right,bottom.",
            hint=WHOLE_PHOTOS_HINT,
        )

    def refusal(cause: str) -> UserError:
        message = f"The boxes of {name} ({titles}) {cause}. Say which box format they have."
        return UserError(message, hint=BOX_FORMAT_HINT)

    if not (box_format := _format(columns.box, chosen_format)):
        raise refusal("could be edges, a corner and a size, or a centre and a size")
    _refuse_thousands(name, table, columns)
    layout, _, unit = box_format.partition("-")
    found, regions = _regions(table, columns, list(listed), unit, within)
    if not regions:
        return found
    numbers = np.array([region.numbers for region in regions.values()])  # (N, 4)
    frames = np.tile([region.frame for region in regions.values()], 2)  # (N, 4)
    if doubt := _wrong_unit(numbers, unit) or (
        box_format not in (chosen_format, "xywh-percent")
        and _other_convention(numbers, frames, layout, columns.box)
    ):
        raise refusal(doubt)

    degrees = np.array([region.degrees for region in regions.values()])
    pivot = "" if columns.rotation is None else table.header[columns.rotation]
    if degrees.any() and pivot not in (ROTATION_ABOUT_CENTRE, ROTATION_ABOUT_CORNER):
        raise UserError(
            f"{name} does not say how '{printable(pivot)}' turns its boxes. If it holds clockwise "
            f"degrees, name it {ROTATION_ABOUT_CENTRE} or {ROTATION_ABOUT_CORNER}. If it is not "
            "about the boxes, give it any other name."
        )
    pixels = numbers * frames / WHOLE_SIDE[unit] if unit else numbers
    edges = to_edges(pixels, layout, degrees, about_centre=pivot == ROTATION_ABOUT_CENTRE)
    for (key, region), own_edges in zip(regions.items(), edges, strict=True):
        try:
            found.boxes[key] = _placed(own_edges, region, unit)
        except UserError as error:
            found.faults[key] = str(error)
    meaning = f"polygons, in {UNITS[unit]}" if columns.is_polygon else describe_format(box_format)
    found.notes = (
        f"Each box is cut out, and counts as a photo. The numbers are read as {meaning}.",
        *_size_notes({photo: region for (_, photo), region in regions.items()}),
    )
    return found


def _key(row: SheetRow, photo: Path) -> _Key:
    return tuple(row.cells), photo


def _format(box: BoxHeaders, chosen: str | None) -> str | None:
    """A chosen format that the headers rule out is meant for another of the sources."""
    if chosen and box.format and box.settle_layout:
        layout, _, unit = box.format.partition("-")
        return box.format if unit or chosen.partition("-")[0] != layout else chosen
    return chosen or box.format


def _refuse_thousands(name: str, table: Sheet, columns: BoxColumns) -> None:
    """1,200 is a decimal only if the table's other numbers show that it writes decimals so."""
    cells = [row[at] for row in table.rows for at in columns.columns if re.search("[.,]", row[at])]
    if cells and all(map(_THOUSANDS.fullmatch, cells)):
        raise UserError(
            f"{name} has the box coordinate {cells[0]}, which could be a decimal or thousands: "
            "save the numbers without thousands separators."
        )


def _regions(
    table: Sheet,
    columns: BoxColumns,
    listed: list[tuple[SheetRow, Path]],
    unit: str,
    within: Path | None,
) -> tuple[TableBoxes, dict[_Key, _Region]]:
    """The faults of single rows, and the regions of the others."""
    found, regions = TableBoxes(), {}
    confine(((photo, photo.name) for _, photo in listed), within)
    geometry_of = cache(_geometry)
    for row, photo in listed:
        try:
            if numbers := _numbers(table, columns, row):
                region = _region(row, columns, numbers, geometry_of(photo))
                if not (unit and region.frame is _UNKNOWN):
                    regions[_key(row, photo)] = region
        except UserError as error:
            found.faults[_key(row, photo)] = str(error)
    return found, regions


def _numbers(table: Sheet, columns: BoxColumns, row: SheetRow) -> list[float]:
    """The row's four numbers, or none if it is about the whole photo."""

    def is_filled(at: int) -> bool:
        return bool(row[at].strip("[]{}")) and not is_placeholder(row[at])

    cells = [row[at] for at in columns.columns]
    if not any(map(is_filled, columns.columns)):
        for at in filter(is_filled, columns.unread):
            title = printable(table.header[at])
            shape = (
                f"of the type '{printable(row[at])}'" if title == UNREAD_SHAPE else f"in '{title}'"
            )
            raise UserError(f"It has no box, and its region {shape} cannot be read as one.")
        return []
    numbers = box_numbers(row, columns.columns)
    if columns.is_polygon and numbers and len(numbers) % 2 == 0:
        return bounding_xywh(numbers)
    if columns.is_polygon or len(numbers) != 4:
        expected = (
            "A polygon is pairs of numbers" if columns.is_polygon else "A box is four numbers"
        )
        raise UserError(f"{expected}, and this has {quoted(cells)}.")
    return numbers


def _region(
    row: SheetRow, columns: BoxColumns, numbers: list[float], geometry: _Geometry | None
) -> _Region:
    degrees = 0 if columns.rotation is None else number_in(row[columns.rotation]) or 0
    sides = [side for side in box_numbers(row, columns.image_size) if side > 0]
    stated = (sides[0], sides[1]) if len(sides) == 2 else None
    if geometry is None:
        return _Region(numbers, degrees, stated or _UNKNOWN, stated or _UNKNOWN, 1)
    upright, orientation = geometry
    frame = stated or upright
    return _Region(numbers, degrees, frame, upright, _turn(frame, upright, orientation))


def _geometry(photo: Path) -> _Geometry | None:
    try:
        return photo_geometry(photo)
    except PhotoError:
        return None  # The check of the photos names it, with the others that cannot be read.


def _turn(frame: _Size, upright: _Size, orientation: int) -> int:
    """The EXIF orientation that makes the frame a scaled copy of the upright photo."""

    def is_scaled_copy(width: float, height: float) -> bool:
        # Resizing rounds each side to a whole pixel.
        rounding = 1 / min(width, height) + 1 / min(upright)
        return math.isclose(width / height, upright[0] / upright[1], rel_tol=rounding)

    if is_scaled_copy(*frame):
        return 1
    if orientation in SIDEWAYS and is_scaled_copy(*frame[::-1]):
        return orientation
    raise UserError(
        f"The box was drawn on an image of {_size_text(frame)} pixels, but the photo has "
        f"{_size_text(upright)}. Use the photo that was annotated."
    )


def _wrong_unit(numbers: NDArray, unit: str) -> str | None:
    largest = np.median(np.abs(numbers).max(axis=1))
    if unit != "fraction" and largest <= _LARGEST_FRACTION:
        return f"look like {UNITS['fraction']}, and not {UNITS[unit]}"
    if unit and largest > _LARGEST_FRACTION * WHOLE_SIDE[unit]:
        return f"are too large to be {UNITS[unit]}"
    return None


def _other_convention(
    numbers: NDArray, frames: NDArray, layout: str, box: BoxHeaders
) -> str | None:
    """Evidence against the default reading, in pixels. It only ever leads to a refusal."""

    def overhang(edges: NDArray) -> NDArray:
        return (np.abs(edges / frames - 0.5) > 0.5 + _OVERHANG).any(axis=1)  # (N,)

    backwards = (numbers[:, 2:] < numbers[:, :2]).any(axis=1)
    if layout == "xyxy" and backwards.mean() > (0.5 if box.settle_layout else 0):
        return "often end before they start, so the last two numbers may be a width and a height"
    are_enough = len(np.unique(numbers, axis=0)) >= _ENOUGH_BOXES
    edges = to_edges(numbers, layout)
    stay_in_a_corner = edges.max() <= 100 * (1 + _OVERHANG) and np.median(frames.max(axis=1)) > 200
    if stay_in_a_corner and (are_enough or (numbers % 1).any()):
        return "all end within 100 pixels of the corner, so they may be in percent"
    if not are_enough or not overhang(edges).any():
        return None
    if (
        layout == "xywh"
        and not box.settle_layout
        and not overhang(to_edges(numbers, "cxcywh")).any()
    ):
        return "fit inside their photos only if the first two numbers are the centre"
    if overhang(edges).mean() > 0.5:
        return "mostly reach outside their photos, which may have been resized since"
    return None


def _placed(edges: NDArray, region: _Region, unit: str) -> Box:
    """From pixels of the frame to whole pixels of the upright photo."""
    if not unit and max(map(abs, region.numbers)) <= _LARGEST_FRACTION and any(region.numbers):
        raise UserError("The box is in fractions of the photo, and the others are in pixels.")
    corners, frame = edges.reshape(2, 2), np.array(region.frame)
    if region.orientation in SIDEWAYS:
        # Each of these swaps x with y, and then mirrors neither axis, one of them, or both.
        corners, frame = corners[:, ::-1], frame[::-1]
        mirrored = region.orientation in (6, 7), region.orientation in (7, 8)
        corners = np.where(mirrored, frame - corners[::-1], corners)
    scale = 1 if region.upright is _UNKNOWN else region.upright / frame
    return as_box((corners * scale).ravel().tolist())


def _size_notes(regions: Mapping[Path, _Region]) -> Iterator[str]:
    if moved := [(photo, one) for photo, one in regions.items() if one.frame != one.upright]:
        photo, region = moved[0]
        yield (
            f"The boxes of {counted(len(moved), 'photo')} were scaled or turned to fit: "
            f"{printable(photo.name)} is stated to be {_size_text(region.frame)} pixels, and is "
            f"{_size_text(region.upright)} when upright."
        )


def _size_text(size: _Size) -> str:
    return f"{size[0]:g} x {size[1]:g}"
