"""Thumbnails that show how a dataset was read: each photo with its box and its labels."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from czsl_core.data.boxes import file_and_box
from czsl_core.data.dataset import Sample
from czsl_core.data.images import PhotoError, load_photo, photo_geometry
from czsl_core.data.wording import printable
from czsl_core.vocabulary import Pair

PREVIEWS = 12
_SIDE, _GAP, _SHEET_COLUMNS = 256, 12, 4
_FONT_SIZE, _CAPTION_CHARACTERS, _CAPTION_HEIGHT = 14, 30, 58


@dataclass(frozen=True)
class Preview:
    image: Image.Image
    label: str
    name: str


def make_previews(samples: Iterable[Sample], count: int = PREVIEWS) -> list[Preview]:
    """Thumbnails of readable samples, spread over the pairs. The choice is not random."""
    labels: dict[Path, dict[Pair, None]] = defaultdict(dict)
    by_pair: dict[Pair, list[Path]] = defaultdict(list)
    for sample in samples:
        labels[sample.path][sample.pair] = None
        by_pair[sample.pair].append(sample.path)
    pairs = sorted(by_pair)
    spread = dict.fromkeys(pairs[step * len(pairs) // count] for step in range(count) if pairs)
    in_turn = chain(*zip_longest(*(by_pair[pair] for pair in spread)), labels)
    previews = []
    for path in [*dict.fromkeys(filter(None, in_turn))][:count]:
        with suppress(PhotoError):  # It may have been moved since it was checked.
            previews.append(_preview(path, labels[path]))
    return previews


def contact_sheet(previews: Sequence[Preview]) -> Image.Image:
    """The thumbnails in rows, each above its label and its file's name."""
    import matplotlib  # Slow to import. Its font has more scripts than Pillow's own.

    font = ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), _FONT_SIZE
    )
    columns, rows = min(len(previews), _SHEET_COLUMNS), -(-len(previews) // _SHEET_COLUMNS)
    width, height = _SIDE + _GAP, _SIDE + _CAPTION_HEIGHT + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for number, preview in enumerate(previews):
        row, column = divmod(number, _SHEET_COLUMNS)
        left, top = _GAP + column * width, _GAP + row * height
        sheet.paste(ImageOps.pad(preview.image, (_SIDE, _SIDE), color="#eeeeee"), (left, top))
        lines = textwrap.wrap(preview.label, _CAPTION_CHARACTERS, max_lines=2, placeholder="…")
        caption = "\n".join([*lines, preview.name[-_CAPTION_CHARACTERS:]])
        draw.multiline_text((left, top + _SIDE + 4), caption, "black", font)
    return sheet


def _preview(path: Path, pairs: Iterable[Pair]) -> Preview:
    file, box = file_and_box(path)
    photo = load_photo(file, min_side=_SIDE)
    scale = _SIDE / max(photo.size)
    image = photo.resize([max(1, round(side * scale)) for side in photo.size])
    if box:
        scale = _SIDE / max(photo_geometry(file)[0])
        edges = [
            min(max(edge * scale, 0), limit - 1)
            for edge, limit in zip(box, image.size * 2, strict=True)
        ]
        # Two colours, so that the outline shows on any background.
        ImageDraw.Draw(image).rectangle(edges, outline="black", width=4)
        ImageDraw.Draw(image).rectangle(edges, outline="yellow", width=3)
    attributes: dict[str, list[str]] = defaultdict(list)
    for attribute, object_ in pairs:
        attributes[object_].append(attribute)
    label = "; ".join(
        " · ".join(filter(None, (", ".join(words), object_)))
        for object_, words in attributes.items()
    )
    return Preview(image, label, printable(file.name))
