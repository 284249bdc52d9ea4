"""The example photos that ship with the package."""

from pathlib import Path

from czsl_core.data.images import find_photos
from czsl_core.runtime.paths import assets_dir


def example_photos() -> list[Path]:
    """Every example, with the sliced orange first. Each is named after what it shows."""
    photos = find_photos(assets_dir() / "examples")
    return sorted(photos, key=lambda photo: photo.stem != "sliced-orange")
