"""From any mode and colour profile to 8-bit sRGB, which is what the backbones learned from."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def to_srgb(image: Image.Image) -> Image.Image:
    """A new RGB image, with any transparency laid on white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = "CMYK" if image.mode == "CMYK" else "RGB"
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        return transform.apply(image if image.mode == mode else image.convert(mode))
    return image.convert("RGB")


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or is for another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # Without its cache of the last pixel, a transform can be shared between threads.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    levels = np.mgrid[:256:51, :256:51, :256:51].T.reshape(1, -1, 3).astype(np.uint8)
    shown = transform.apply(Image.fromarray(levels).convert(mode))
    is_srgb = mode == "RGB" and np.abs(np.asarray(shown, dtype=int) - levels).max() <= 1
    return None if is_srgb else transform


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greyscale, which Pillow's own conversion would clip to white."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = float(levels.max())
    white = next((level for level in (1, 255, 65_535) if peak <= level), peak)
    grey = np.rint(levels.clip(0) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)
