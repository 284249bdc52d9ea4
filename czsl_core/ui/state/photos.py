"""The photos on visitors' pages. A page holds only a key, and the last few stay encoded here."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from czsl_core.backbones.base import Backbone
from czsl_core.data.boxes import Box
from czsl_core.data.examples import example_photos
from czsl_core.data.images import PhotoError, load_photo
from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.prediction import Prediction
from czsl_core.predictor import Predictor
from czsl_core.regions import naming, owl_vit
from czsl_core.regions.detection import Detector
from czsl_core.runtime import progress
from czsl_core.ui import zero_gpu
from czsl_core.ui.options import Limits
from czsl_core.ui.state.marks import Mark
from czsl_core.ui.state.uploads import Upload

REMEMBERED = 16
_REMEMBERED_PARTS, _REMEMBERED_FINDS = 8, 3
_BATCH = 8
_PREVIEW_SIDE, _LARGEST_SIDE = 900, 2_048


class OpenPhoto:
    """A photo on someone's page, or a part of one, with the smaller picture that the page shows."""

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
        self._recall_part = lru_cache(_REMEMBERED_PARTS)(self._cut)
        self._recall_things = lru_cache(_REMEMBERED_FINDS)(self._find)
        # One at a time: a decoded photo may take a gigabyte.
        self._decoding = threading.RLock()

    def get(self, key: str, box: str = "") -> OpenPhoto:
        """The photo or, given the text of a `Mark`, that part of it."""
        if not key:
            raise UserError("There is no photo yet: upload or paste one, or pick an example.")
        with self._decoding:
            return self._recall_part(key, Mark.parse(box)) if box else self._recall(key)

    def things(
        self, key: str, predictor: Predictor, **options: Any
    ) -> list[tuple[Mark, Prediction]]:
        """The photo's main things. Another model names the same boxes, with no second pass."""
        detector = owl_vit.load_detector(self._backbone)
        with progress.stage("finding objects", 0, "photo") as advance:
            advance(0)
            names = naming.objects_to_find(predictor.own_objects, options)
            marks = self._recall_things(key, detector, names)
            advance(0)
            named = predictor.name_regions(iter(marks), 1, naming.MAX_REGIONS, **options)
        return [(marks[thing], answer) for thing, answer in named]

    def open_upload(self, upload: Upload, box: Box | None = None) -> Photo:
        """It is not remembered."""
        return self._open(upload.within(self._limits.photo_bytes), upload.name, box)

    def predict_each(
        self, uploads: Sequence[Upload], predictor: Predictor, top_k: int, **options: Any
    ) -> Iterator[tuple[Upload, Photo | None, Prediction | UserError]]:
        """Each upload with its photo and its answer, or why it has none. None is remembered."""
        with progress.stage("predicting", len(uploads), "photo") as advance:
            advance(0)
            for start in range(0, len(uploads), _BATCH):
                photos: dict[Upload, Photo] = {}
                for upload in uploads[start : start + _BATCH]:
                    try:
                        photos[upload] = self.open_upload(upload)
                    except UserError as error:
                        yield upload, None, error
                zero_gpu.prepare([*photos.values()], predictor.model.backbone)
                answers = predictor.predict_many([*photos.values()], top_k, **options)
                for (upload, photo), (_, answer) in zip(photos.items(), answers, strict=True):
                    yield upload, photo, answer
                advance(len(uploads[start : start + _BATCH]))

    def open_each(self, uploads: Sequence[Upload], backbone: Backbone) -> Iterator[Photo]:
        """The uploads that can be read, a few at a time. None is remembered."""
        with progress.stage("opening photos", len(uploads), "photo") as advance:
            advance(0)
            for start in range(0, len(uploads), _BATCH):
                photos = []
                for upload in uploads[start : start + _BATCH]:
                    with suppress(UserError):
                        photos.append(self.open_upload(upload))
                zero_gpu.prepare(photos, backbone)
                yield from photos
                advance(len(uploads[start : start + _BATCH]))

    def _open(self, path: Path, name: str, box: Box | None = None) -> Photo:
        with self._decoding:
            try:
                photo = Photo(path, name=name, min_side=self._backbone.decode_side, box=box)
            except PhotoError as error:
                raise PhotoError(name, error.reason) from error
            photo.image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        return photo

    def _path(self, key: str) -> Path:
        return self.examples.get(key) or Upload.at(key).within(self._limits.photo_bytes)

    def _full_picture(self, key: str) -> Image.Image:
        with self._decoding:
            return load_photo(self._path(key))

    def _cut(self, key: str, mark: Mark) -> OpenPhoto:
        whole, picture = self.get(key).photo, self._full_picture(key)
        part = whole.cut(mark.in_pixels(picture.size), picture)
        part.detected_as = mark.detected_as or None
        part.shrink(naming.KEPT_SIDE)
        return OpenPhoto(part, part.image)

    def _find(self, key: str, detector: Detector, names: tuple[str, ...]) -> dict[Photo, Mark]:
        whole, picture = self.get(key).photo, self._full_picture(key)
        things = naming.cut_things(whole, picture, detector, names)
        return {
            thing: Mark.of(thing, picture.size)
            for thing in islice(things, naming.TRIED_A_REGION * naming.MAX_REGIONS)
        }

    def _show(self, key: str) -> OpenPhoto:
        path = self._path(key)
        photo, preview = self._open(path, path.name), load_photo(path, min_side=_PREVIEW_SIDE)
        preview.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        return OpenPhoto(photo, preview)
