"""One photo and what has been computed from it, so that models and tabs share one encoding."""

import io
import os
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from PIL import Image

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.data.boxes import as_box
from czsl_core.data.images import load_photo
from czsl_core.methods.base import Encoding, Method
from czsl_core.models.model import Model

Source = str | Path | bytes | Image.Image


class Photo:
    """Holds all the per-photo state, so a predictor holds none."""

    def __init__(
        self,
        source: Source,
        *,
        name: str | None = None,
        min_side: int | None = None,
        box: Sequence[float] | None = None,
    ) -> None:
        """With `box`, the photo is that part of the source's upright, full-size picture."""
        self.name = name or (str(source) if isinstance(source, str | Path) else None)
        self.box = None if box is None else as_box(box)
        self.detected_as: str | None = None
        """The detector's name for the object in the box, which gets a bonus in the prediction."""
        self._source = _rereadable(source)
        self.image = load_photo(self._source, min_side=min_side, box=self.box)
        if box is None and not isinstance(self._source, str | os.PathLike | bytes):
            self._source = self.image  # Pixels come at full size, and their owner may change them.
        self._features: dict[Backbone, Features] = {}
        self._encodings: WeakKeyDictionary[Method, Encoding] = WeakKeyDictionary()
        self._lock = threading.RLock()

    def full_picture(self) -> Image.Image:
        """The whole picture at full size, read again. `image` may be reduced, or only a part."""
        return load_photo(self._source)

    def cut(self, box: Sequence[float], picture: Image.Image | None = None) -> "Photo":
        """A part of the full picture. To cut several with one decoding, give that `picture`."""
        if picture is None:
            return Photo(self._source, name=self.name, box=box)
        part = Photo(picture.crop(as_box(box)), name=self.name)
        part.box, part._source = as_box(box), self._source
        return part

    def shrink(self, min_side: int) -> None:
        """Hold fewer pixels, with no side below this."""
        self.image = self.image.reduce(max(1, min(self.image.size) // min_side))

    @torch.no_grad()
    def features(self, backbone: Backbone, wanted: Collection[int]) -> Features:
        """The frozen outputs. Every depth on the way is kept, for models that cut elsewhere."""
        with self._lock:
            known = self._features.setdefault(backbone, {})
            if missing := [backbone.depth if d == POOLED else d for d in wanted if d not in known]:
                start = max((d for d in known if 0 <= d <= min(missing)), default=0)
                if start not in known:
                    pixels = backbone.preprocess(self.image)[None].to(backbone.device)
                    known[start] = backbone.embed_patches(pixels)
                depths = {*range(start, max(missing) + 1), *wanted}
                known |= backbone.resume(known[start], start, depths)
            return {depth: known[depth] for depth in wanted}

    def adopt(self, backbone: Backbone, features: Features) -> None:
        """Keep frozen outputs (1, ...) of this photo that were computed elsewhere."""
        with self._lock:
            self._features.setdefault(backbone, {}).update(features)

    @torch.no_grad()
    def encoding(self, method: Method) -> Encoding:
        """The method's embeddings, with its attention maps if it has any."""
        with self._lock:
            if method not in self._encodings:
                features = self.features(method.backbone, method.reads)
                self._encodings[method] = method(features, maps=True)
            return self._encodings[method]


@torch.no_grad()
def encode_together(photos: Sequence[Photo], model: Model) -> None:
    """Encode photos as one batch, which is faster. What a photo already has is not run again."""
    method, backbone, reads = model.method, model.backbone, model.reads
    photos = [photo for photo in photos if method not in photo._encodings]
    if fresh := [photo for photo in photos if not photo._features.get(backbone)]:
        computed = backbone.lower(torch.stack([backbone.preprocess(p.image) for p in fresh]), reads)
        for row, photo in enumerate(fresh):
            photo.adopt(backbone, {d: values[row : row + 1] for d, values in computed.items()})
    if photos:
        own = [photo.features(backbone, reads) for photo in photos]
        encoding = method(
            {d: torch.cat([features[d] for features in own]) for d in reads}, maps=True
        )
        for row, photo in enumerate(photos):
            photo._encodings[method] = encoding.row(row)


def _rereadable(source: Source) -> Source:
    """An open file's bytes, since the file may be closed before a box is cut from it."""
    if not isinstance(source, io.BufferedIOBase | io.RawIOBase):
        return source
    if source.closed or not source.readable():
        return source  # The loader says what is wrong with it.
    if source.seekable():
        source.seek(0)
    return source.read()
