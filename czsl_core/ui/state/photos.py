"""The photos on visitors' pages. A page holds only a key, and the last few stay encoded here."""

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from czsl_core.backbones.base import Backbone
from czsl_core.data.examples import example_photos
from czsl_core.data.images import PhotoError, load_photo
from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.prediction import Prediction
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.ui import zero_gpu
from czsl_core.ui.options import Limits
from czsl_core.ui.state.uploads import Upload

REMEMBERED = 16
_BATCH = 8
_PREVIEW_SIDE, _LARGEST_SIDE = 900, 2_048


class OpenPhoto:
    """A photo on someone's page, with the smaller picture that the page shows."""

    def __init__(self, photo: Photo, preview: Image.Image) -> None:
        self.photo, self.preview = photo, preview
        self._offered_to_gpu, self._lock = False, threading.Lock()

    def encode(self, predictor: Predictor) -> Photo:
        """Only the first call may use ZeroGPU, of which a visitor has a few minutes a day."""
        with self._lock:
            if not self._offered_to_gpu:
                zero_gpu.prepare([self.photo], predictor.model.backbone)
                self._offered_to_gpu = True
        return predictor.encode(self.photo)


class Photos:
    def __init__(self, backbone: Backbone, limits: Limits) -> None:
        self.examples = {path.name: path for path in example_photos()}
        self._backbone, self._limits = backbone, limits
        self._recall = lru_cache(REMEMBERED)(self._show)
        # One at a time: a decoded photo may take a gigabyte.
        self._decoding = threading.RLock()

    def get(self, key: str) -> OpenPhoto:
        if not key:
            raise UserError("There is no photo yet: upload or paste one, or pick an example.")
        with self._decoding:
            return self._recall(key)

    def predict_each(
        self, uploads: Sequence[Upload], predictor: Predictor, top_k: int, **options: Any
    ) -> Iterator[tuple[Upload, Photo | None, Prediction | UserError]]:
        """Each upload with its photo and its answer, or why it has none. None is remembered."""
        with progress.stage("naming photos", len(uploads), "photo") as advance:
            advance(0)
            for start in range(0, len(uploads), _BATCH):
                photos: dict[Upload, Photo] = {}
                for upload in uploads[start : start + _BATCH]:
                    try:
                        path = upload.within(self._limits.photo_bytes)
                        photos[upload] = self._open(path, upload.name)
                    except UserError as error:
                        yield upload, None, error
                zero_gpu.prepare([*photos.values()], predictor.model.backbone)
                answers = predictor.predict_many([*photos.values()], top_k, **options)
                for (upload, photo), (_, answer) in zip(photos.items(), answers, strict=True):
                    yield upload, photo, answer
                advance(len(uploads[start : start + _BATCH]))

    def _open(self, path: Path, name: str) -> Photo:
        with self._decoding:
            try:
                photo = Photo(path, name=name, min_side=self._backbone.decode_side)
            except PhotoError as error:
                raise PhotoError(name, error.reason) from error
            photo.image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        return photo

    def _show(self, key: str) -> OpenPhoto:
        path = self.examples.get(key) or Upload.at(key).within(self._limits.photo_bytes)
        photo, preview = self._open(path, path.name), load_photo(path, min_side=_PREVIEW_SIDE)
        preview.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        return OpenPhoto(photo, preview)
