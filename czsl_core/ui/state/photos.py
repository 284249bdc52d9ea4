"""The photos on visitors' pages. A page holds only a key, and the last few stay encoded here."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image

from czsl_core.backbones.base import Backbone
from czsl_core.data.examples import example_photos
from czsl_core.data.images import PhotoError, load_photo
from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.ui.options import Limits
from czsl_core.ui.state.uploads import Upload

REMEMBERED = 16
_PREVIEW_SIDE, _LARGEST_SIDE = 900, 2_048


@dataclass(frozen=True)
class Shown:
    photo: Photo
    preview: Image.Image


class Photos:
    def __init__(self, backbone: Backbone, limits: Limits) -> None:
        self.examples = {path.name: path for path in example_photos()}
        self._backbone, self._limits = backbone, limits
        self._recall = lru_cache(REMEMBERED)(self._show)
        # One at a time: a decoded photo may take a gigabyte.
        self._decoding = threading.RLock()

    def get(self, key: str) -> Shown:
        if not key:
            raise UserError("There is no photo yet: upload or paste one, or pick an example.")
        with self._decoding:
            return self._recall(key)

    def open(self, upload: Upload) -> Photo:
        """A photo that is answered once, and not remembered."""
        return self._open(upload.within(self._limits.photo_bytes), upload.name)

    def _open(self, path: Path, name: str) -> Photo:
        with self._decoding:
            try:
                photo = Photo(path, name=name, min_side=self._backbone.decode_side)
            except PhotoError as error:
                raise PhotoError(name, error.reason) from error
            photo.image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        return photo

    def _show(self, key: str) -> Shown:
        path = self.examples.get(key) or Upload.at(key).within(self._limits.photo_bytes)
        photo, preview = self._open(path, path.name), load_photo(path, min_side=_PREVIEW_SIDE)
        preview.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        return Shown(photo, preview)
