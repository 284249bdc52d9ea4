"""The photos that a command is given, as files or as folders."""

from pathlib import Path

from czsl_core.data.images import find_photos
from czsl_core.errors import UserError


def photos_in(given: str) -> list[str | Path]:
    if not Path(given).is_dir():
        return [given]
    if not (found := [*find_photos(Path(given))]):
        raise UserError(f"The folder '{given}' holds no photos: give another.")
    return [*found]
