"""The one photo loader, behind the page, the API, the command line and training."""

import hashlib
import io
import logging
import os
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from czsl_core.data.boxes import Box, as_box, box_text, clamped, file_and_box
from czsl_core.data.colours import to_srgb
from czsl_core.data.repair import JPEG_START, PNG_START, repairs
from czsl_core.data.wording import counted, printable, some_of
from czsl_core.errors import UserError
from czsl_core.runtime import progress

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".heic", ".heif", ".hif"}
)
UNREAD_PHOTO_SUFFIXES = frozenset(
    {".jxl", ".jp2", ".j2k", ".jxr", ".psd", ".exr", ".tga", ".ppm", ".pgm", ".raw", ".dng", ".cr2"}
    | {".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"}
    | {".pef", ".srw", ".x3f", ".3fr", ".iiq", ".erf", ".kdc", ".mrw", ".gpr"}
)

_CLUTTER = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"lost+found", "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"}
)

PhotoSource = str | Path | bytes | IO[bytes] | Image.Image | np.ndarray

# Photos past this size are decoded one at a time, and shrunk at once where that is allowed.
_LARGE_PIXELS, _SHRUNK_PIXELS = 25_000_000, 8_000_000
_large_photo = threading.RLock()

SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap a photo's width and height."""

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# With thumbnails on, `draft` would decode a HEIC's embedded thumbnail in place of the photo.
pillow_heif.register_heif_opener(thumbnails=False)
# Pillow's own limit would refuse the photos of a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Smaller blocks, once freed, stay with the thread that used them: a photo's worth for each thread.
Image.core.set_block_size(64 * 2**20)
# Pillow's limit on a PNG's text also holds for its colour profile, which can be megabytes.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class PhotoError(UserError):
    """A photo that cannot be read. `reason` is the cause alone, for lists that name the photo."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read {printable(self.name)}: {self.reason}."


def load_photo(
    source: PhotoSource, min_side: int | None = None, box: Sequence[float] | None = None
) -> Image.Image:
    """A new, upright sRGB image with no metadata, and with any transparency laid on white.

    An array is (height, width) or (height, width, channels), in RGB order. An open file is read
    from its start, and left open. With `min_side`, a large photo comes at a reduced size no
    smaller than that, which is faster and takes less memory. With `box`, only that part of the
    upright, full-size picture comes, without whatever overhangs an edge.
    """
    part = None if box is None else as_box(box)
    name = str(source) if isinstance(source, str | Path) else "the photo"
    if isinstance(source, str | Path):
        source, crop = file_and_box(source)
        if crop and part:
            return load_photo(load_photo(source, box=crop), box=part)
        part = part or crop
    try:
        if isinstance(source, np.ndarray):
            source = _from_array(source, name)
        if isinstance(source, Image.Image):
            _check_size(source, name)
            return _cut(_upright_rgb(source), part, name)
        with _open(source, name) as stream:
            return _read(stream, name, min_side, part)
    except PhotoError:
        raise
    except Exception as error:  # Each decoder has its own exceptions for a damaged file.
        raise PhotoError(name, _reason(error)) from error


def photo_geometry(path: Path) -> tuple[tuple[int, int], int]:
    """The upright photo's width and height, and the EXIF orientation that made it upright."""
    with suppress(Exception), _open(path, path.name) as stream:
        image = Image.open(stream, formats=FORMATS)
        # Pillow reports a TIFF's size after turning it, and any other size as it is stored.
        orientation = _orientation(image)
        is_sideways = orientation in SIDEWAYS and image.format != "TIFF"
        return (image.height, image.width) if is_sideways else image.size, orientation
    return load_photo(path).size, 1  # This repairs a broken header, or else names the fault.


def is_hidden(name: str) -> bool:
    """Whether this is a dot file, or something that an operating system or a NAS leaves behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def find_photos(folder: Path) -> Iterator[Path]:
    """Every visible file with a photo's extension at any depth, in sorted order.

    Pictures in formats that are not read are counted in a warning, at the end.
    """
    unread = []
    for file in find_files(folder):
        if file.suffix.lower() in PHOTO_SUFFIXES:
            yield file
        elif file.suffix.lower() in UNREAD_PHOTO_SUFFIXES:
            unread.append(file.name)
    if unread:
        log.warning(
            "Skipped %s in a format that is not read, such as RAW or JPEG XL: %s. Save as JPEG.",
            counted(len(unread), "photo"),
            some_of(unread, 4),
        )


def find_files(folder: Path) -> Iterator[Path]:
    return _walk(folder, frozenset())


def map_photos(work: Callable[[Path], T], paths: Sequence[Path], stage: str) -> list[T]:
    """Do something with each photo on several threads, with progress."""
    # Each thread may hold a whole decoded photo, so there are not many.
    pool, results = ThreadPoolExecutor(min(8, os.cpu_count() or 1)), []
    try:
        with progress.stage(stage, len(paths), "photo") as advance:
            for result in pool.map(work, paths):
                results.append(result)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def content_hash(path: str | Path) -> str:
    """A name for a file's bytes, and for a crop's box, that outlasts moving and renaming it."""
    file, box = file_and_box(path)
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    if box:
        digest.update(box_text(box).encode())
    return digest.hexdigest()[:32]


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link back to a parent would never end.
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    except PermissionError:
        if not ancestors:
            raise
        log.warning("Left out the folder '%s', which may not be read.", folder)
        return
    for child in children:
        if is_hidden(child.name):
            continue
        path = folder / child.name
        if child.is_dir():
            yield from _walk(path, ancestors | {real})
        else:
            yield path


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    pixels = array[..., 0] if array.shape[2:] == (1,) else array
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise PhotoError(name, f"the array's shape is {array.shape}, not (height, width, 3)")
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise PhotoError(name, "the array holds no pixels")
    if pixels.dtype != np.uint8:
        white = 65_535 if pixels.dtype == np.uint16 else 255
        if pixels.dtype.kind in "bf" and pixels.max() < 2:  # Resampling can overshoot 1.
            white = 1
        if not (pixels.min() >= -white / 10 and pixels.max() <= white * 1.1):
            raise PhotoError(name, "the array's values are not from 0 to 1, or from 0 to 255")
        pixels = np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels)


def _open(source: str | Path | bytes | IO[bytes], name: str) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise PhotoError(name, "the file is open as text, so open it with 'rb'")
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "read"):
            kinds = "a path, bytes, an open file, a PIL image or a NumPy array"
            raise PhotoError(name, f"it is a {type(source).__name__}, not {kinds}")
        if getattr(source, "closed", False):
            raise PhotoError(name, "the file has been closed")
        return nullcontext(source)
    path = Path(source)
    if not path.is_file():
        raise PhotoError(name, "it is not a file" if path.exists() else "there is no such file")
    if not path.stat().st_size:
        raise PhotoError(name, "the file is empty")
    return path.open("rb")


def _check_size(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width * image.height:
        raise PhotoError(name, "it has no pixels")


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is past the limit of {MAX_PIXELS // 10**6} megapixels, so scale it down"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or is not a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC picture"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, MemoryError):
        return "there is not enough memory for it, so scale it down"
    return f"the file is damaged or cut short ({str(error).strip()})"


def _read(stream: IO[bytes], name: str, min_side: int | None, box: Box | None) -> Image.Image:
    if not stream.seekable():
        stream = io.BytesIO(stream.read())
    try:
        return _decode(stream, name, min_side, box)
    except (OSError, ValueError, SyntaxError):
        stream.seek(0)
        if not stream.read(len(PNG_START)).startswith((JPEG_START, PNG_START)):
            raise
        stream.seek(0)
        with _large_photo, suppress(OSError, ValueError, SyntaxError):
            copies = [io.BytesIO(copy) for copy in repairs(stream.read())]
            # At full size, since a reduced decoding does not read every detail.
            pictures = (zlib.crc32(_decode(copy, name).tobytes()) for copy in copies)
            if len(copies) == 1 or len(set(pictures)) == 1:
                return _decode(copies[0], name, min_side, box)
        raise


def _decode(
    stream: IO[bytes], name: str, min_side: int | None = None, box: Box | None = None
) -> Image.Image:
    image = Image.open(stream, formats=FORMATS)
    _check_size(image, name)
    whole = image.width * image.height
    if min_side and not box:
        image.draft(None, (min_side, min_side))
    # A progressive JPEG is held whole, however small it is decoded.
    held = whole if image.info.get("progressive") else image.width * image.height
    with _large_photo if held > _LARGE_PIXELS else nullcontext():
        if box:
            upright = _shrunk(_cut(_upright_rgb(image), box, name), min_side)
        else:
            upright = _upright_rgb(image, min_side)
        del image  # Its pixels must be freed before the next thread's turn.
    return upright


def _upright_rgb(image: Image.Image, min_side: int | None = None) -> Image.Image:
    image.load()  # First, because TIFF turns itself upright while loading, and drops the tag.
    # ImageOps.exif_transpose also rewrites the metadata, which fails on some cameras' tags.
    turn = _TO_UPRIGHT.get(_orientation(image))
    if min_side and image.format == "HEIF":
        # HEIC has no reduced decoding, but converting its colours costs less on fewer pixels.
        image = image.reduce(max(1, min(8, min(image.size) // min_side)))
    rgb = to_srgb(_shrunk(image, min_side))
    rgb.info = {}
    return rgb if turn is None else rgb.transpose(turn)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Unparsable EXIF raises almost anything, and browsers ignore it.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _shrunk(image: Image.Image, min_side: int | None) -> Image.Image:
    if not min_side or image.width * image.height <= _LARGE_PIXELS:
        return image
    # Any other filter would copy it whole. Enough pixels stay for a later resize to smooth.
    scale = max((_SHRUNK_PIXELS / image.width / image.height) ** 0.5, min_side / min(image.size))
    size = round(image.width * min(scale, 1)), round(image.height * min(scale, 1))
    return image.resize(size, Image.Resampling.NEAREST)


def _cut(image: Image.Image, box: Box | None, name: str) -> Image.Image:
    if box is None:
        return image
    if inside := clamped(box, image.size):
        return image.crop(inside)
    raise PhotoError(
        name, f"the box {box_text(box)} lies outside its {image.width} x {image.height} pixels"
    )
