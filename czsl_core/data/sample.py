"""A small dataset drawn from the example cut-outs, so that training can be tried at once."""

import io
import math
import random
from collections.abc import Callable
from itertools import product
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from czsl_core.data.images import is_hidden
from czsl_core.data.splits import assign_splits
from czsl_core.errors import UserError
from czsl_core.runtime.paths import assets_dir

MANIFEST = "sample.csv"
PHOTOS_PER_PAIR = 6
SIDE = 224

Effect = Callable[[Image.Image, random.Random], Image.Image]


def make_sample(folder: Path, seed: int = 0) -> Path:
    """Write the photos and their manifest, and return the manifest. No file is overwritten.

    The folder must be new, empty, or hold this very sample, whole or in part.
    """
    files = _sample_files(seed)
    if folder.exists() and not _holds_only(folder, files):
        raise UserError(f"{folder} already holds something else: name a new or empty folder.")
    for name, content in files.items():
        path = folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder / MANIFEST


def _holds_only(folder: Path, files: dict[str, bytes]) -> bool:
    def belongs(path: Path) -> bool:
        content = files.get(path.relative_to(folder).as_posix())
        return content is not None and path.read_bytes() == content

    present = (path for path in folder.rglob("*") if not path.is_dir() and not is_hidden(path.name))
    return folder.is_dir() and all(map(belongs, present))


def _sample_files(seed: int) -> dict[str, bytes]:
    rng = random.Random(seed)
    files, labels = {}, {}
    for object_, file in _CUT_OUTS.items():
        with Image.open(assets_dir() / "examples" / file) as opened:
            cut_out = opened.convert("RGBA")
        for (attribute, effect), number in product(_EFFECTS.items(), range(PHOTOS_PER_PAIR)):
            name, jpeg = f"images/{attribute}-{object_}-{number + 1}.jpg", io.BytesIO()
            _staged(effect(cut_out, rng), rng).save(jpeg, "JPEG", quality=90)
            files[name], labels[name] = jpeg.getvalue(), (attribute, object_)
    splits = assign_splits({name: {pair} for name, pair in labels.items()}, ("test", "val"), seed)
    rows = [f"{name},{','.join(pair)},{splits[name]}\n" for name, pair in labels.items()]
    # Last, so that an interrupted run leaves no manifest that lists missing photos.
    files[MANIFEST] = "".join(["image,attribute,object,split\n", *rows]).encode()
    return files


def _staged(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    """The cut-out at a random size, angle and place, on a pale gradient."""
    top, bottom = (_near((222, 222, 222), 28, rng) for _ in range(2))
    backdrop = ImageOps.colorize(Image.linear_gradient("L").resize((SIDE, SIDE)), top, bottom)
    if rng.random() < 0.5:
        cut_out = ImageOps.mirror(cut_out)
    side = round(SIDE * rng.uniform(0.75, 1.05))
    posed = cut_out.resize((side, side)).rotate(rng.uniform(-35, 35), Image.Resampling.BICUBIC)
    left, upper = ((SIDE - side) // 2 + rng.randint(-14, 14) for _ in range(2))
    backdrop.paste(posed, (left, upper), posed)
    return backdrop


def _near(colour: tuple[int, ...], spread: int, rng: random.Random) -> tuple[int, ...]:
    return tuple(level + rng.randint(-spread, spread) for level in colour)


def _green(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    brightness = cut_out.convert("RGB").convert("HSV").getchannel("V")
    tinted = ImageOps.colorize(brightness, "black", _near((55, 190, 70), 20, rng))
    tinted.putalpha(cut_out.getchannel("A"))
    return tinted


def _faded(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    return _painted(
        cut_out, Image.new("RGBA", cut_out.size, (225, 220, 210, rng.randint(110, 160)))
    )


def _darkened(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    return _painted(cut_out, Image.new("RGBA", cut_out.size, (0, 0, 0, rng.randint(110, 160))))


def _blurred(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    # Premultiplied, or the colour of the transparent pixels would bleed in.
    blur = ImageFilter.GaussianBlur(rng.uniform(6, 10))
    return cut_out.convert("RGBa").filter(blur).convert("RGBA")


def _cracked(cut_out: Image.Image, rng: random.Random) -> Image.Image:
    cracks = Image.new("RGBA", cut_out.size)
    draw = ImageDraw.Draw(cracks)
    impact = (cut_out.width * rng.uniform(0.44, 0.56), cut_out.height * rng.uniform(0.5, 0.62))
    count = rng.randint(7, 10)
    for ray in range(count):
        (x, y), direction = impact, math.tau * ray / count
        for step in range(12):
            angle, length = direction + rng.uniform(-0.9, 0.9), rng.uniform(8, 20)
            end = (x + length * math.cos(angle), y + length * math.sin(angle))
            draw.line([(x, y), end], (30, 20, 15, 255), width=max(2, 5 - step // 2))
            x, y = end
    return _painted(cut_out, cracks)


def _painted(cut_out: Image.Image, paint: Image.Image) -> Image.Image:
    paint.putalpha(ImageChops.multiply(paint.getchannel("A"), cut_out.getchannel("A")))
    return Image.alpha_composite(cut_out, paint)


_CUT_OUTS = {
    "cap": "blue-cap.png",
    "flower": "red-flower.png",
    "lemon": "whole-lemon.png",
    "sock": "red-sock.png",
    "tomato": "whole-tomato.png",
}
# The backbone alone mistakes some of these, so that training has something to show.
_EFFECTS: dict[str, Effect] = {
    "blurred": _blurred,
    "cracked": _cracked,
    "darkened": _darkened,
    "faded": _faded,
    "green": _green,
}
