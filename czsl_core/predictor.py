"""The predictor, which names the attribute and the object in a photo."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.base import POOLED
from czsl_core.classifier import Classifier
from czsl_core.data.images import PhotoError, find_photos
from czsl_core.data.wording import encodable
from czsl_core.errors import UserError
from czsl_core.methods.base import unit
from czsl_core.models.answers import Tally
from czsl_core.models.model import FROZEN, Model, collect_embeddings
from czsl_core.photo import Photo, Source, encode_together
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.regions import naming, owl_vit
from czsl_core.regions.detection import Detector
from czsl_core.scoring.candidates import Request

if TYPE_CHECKING:
    from pandas import DataFrame

_BATCH = 8

Photos = Iterable[Source | Photo] | Source | Photo
"""Several photos, a folder of them, or one."""


class Predictor:
    """Answers with one model. It keeps nothing of a photo, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model, self.classifier = model, Classifier(model)
        self.task, self.resolver = self.classifier.task, self.classifier.resolver
        self.own_objects = self.task.own_objects(model)

    @property
    def name(self) -> str:
        return self.model.name

    def __repr__(self) -> str:
        record = self.model.record
        shown = f"{self.name!r}, method={record.method!r}"
        if self.model.trained:
            shown += f", attributes={len(record.attributes)}, objects={len(record.objects)}"
        return f"Predictor({shown})"

    def summary(self) -> list[str]:
        """How the model did on photos that it had not trained on, in plain sentences."""
        return self.model.record.summary()

    def trade_off(self, min_score: float | None = None) -> str | None:
        """Its coverage and precision on held-out photos. None if they were not measured."""
        answers = self.model.photos.answers
        return Tally.of(answers, min_score).trade_off() if answers else None

    def encode(self, source: Source | Photo, box: Sequence[float] | None = None) -> Photo:
        """Run the image tower once. Scoring, filtering and maps are then cheap for this value."""
        photo = self._open(source, box)
        photo.encoding(self.model.method)
        return photo

    def predict(
        self,
        photo: Source | Photo,
        top_k: int = 5,
        *,
        box: Sequence[float] | None = None,
        **options: Any,
    ) -> Prediction:
        """The best pairs, attributes and objects. The options are those of `Request`.

        `box` asks about a part: left, top, right and bottom, in pixels of the full-size photo.
        """
        photo = self.encode(photo, box)
        return replace(self.rank(photo, **options).top(top_k), box=photo.box)

    def detect(
        self,
        photo: Source | Photo,
        top_k: int = 5,
        *,
        max_regions: int = naming.MAX_REGIONS,
        detector: Detector | None = None,
        **options: Any,
    ) -> list[Prediction]:
        """A prediction, with its `box`, for each main object. It takes `predict`'s options."""
        if max_regions < 1:
            raise UserError(f"The most regions is {max_regions}: ask for at least 1.")
        photo, detector = self._open(photo), detector or owl_vit.load_detector(self.model.backbone)
        names = naming.objects_to_find(self.own_objects, options)
        things = naming.cut_things(photo, photo.full_picture(), detector, names)
        return [each for _, each in self.name_regions(things, top_k, max_regions, **options)]

    def name_regions(
        self, things: Iterator[Photo], top_k: int, max_regions: int, **options: Any
    ) -> list[naming.Named]:
        """The parts of a photo that a detector found, each with its prediction."""

        def predict_each(parts: Sequence[Photo]) -> list[Prediction]:
            encode_together(parts, self.model.method)
            return [self.predict(part, top_k, **options) for part in parts]

        in_own_words = naming.uses_own_words(self.own_objects, options)
        return naming.name_things(things, predict_each, max_regions, in_own_words=in_own_words)

    def predict_with_regions(
        self, photo: Photo, top_k: int, max_regions: int, **options: Any
    ) -> Prediction:
        """The photo's own prediction, with those of its main objects in `regions`."""
        whole = self.predict(photo, top_k, **options)
        return replace(whole, regions=self.detect(photo, top_k, max_regions=max_regions, **options))

    def predict_many(
        self, sources: Photos, top_k: int = 5, **options: Any
    ) -> Iterator[tuple[Source | Photo, Prediction | PhotoError]]:
        """Each photo in order with its answer or its error, in memory that does not grow."""
        for source, photo in self._encode_many(sources):
            if isinstance(photo, PhotoError):
                yield source, photo
            else:
                yield source, self.predict(photo, top_k, **options)

    def embed(self, photos: Photos) -> NDArray[np.float32]:
        """The image tower's unit embeddings, (photos, width)."""
        rows = [photo.encoding(self.model.method).pooled.cpu() for photo in self._readable(photos)]
        return torch.cat([torch.empty(0, self.model.backbone.embedding_width), *rows]).numpy()

    def scores(self, photos: Photos, **options: Any) -> "DataFrame":
        """Probabilities, with a row for each photo and a column for each pair, such as "red hat".

        The options are those of `predict`, but all the photos share one vocabulary: by default the
        model's own. A pair that the filter dropped has no column, and one that missed a photo's
        shortlist has 0.
        """
        from pandas import DataFrame

        if options.get("vocabulary", "auto") == "auto":
            options["vocabulary"] = "model" if self.model.trained else "broad"
        rows, names = [], []
        pairs: list[tuple[str, str]] = []
        for position, photo in enumerate(self._readable(photos)):
            ranking = self.rank(photo, **options)
            row = np.zeros(len(ranking.kept), dtype=np.float32)
            row[ranking.ids] = ranking.probabilities
            rows.append(row[ranking.kept])
            names.append(encodable(photo.name) if photo.name else position)
            pairs = pairs or ranking.grid.vocabulary.pairs(np.flatnonzero(ranking.kept))
        return DataFrame(np.stack(rows) if rows else None, names, map(" ".join, pairs))

    def rank(self, photo: Source | Photo, **options: Any) -> Ranking:
        """Score one photo's candidates. The options are those of `Request`.

        A photo is a path, bytes, an open file, a PIL image, an array, or what `encode` gave.
        """
        request, photo = Request(**options), self._open(photo)
        detected = naming.objects_meant_by(photo.detected_as) if photo.detected_as else set()
        (ranking,) = self.classifier.rankings(
            _PhotoEmbeddings(photo, self.model), request, explain=True, detected_objects=detected
        )
        return replace(ranking, image=photo.name)

    def _open(self, source: Source | Photo, box: Sequence[float] | None = None) -> Photo:
        if isinstance(source, Photo):
            return source if box is None else source.cut(box)
        return Photo(source, min_side=self.model.backbone.decode_side, box=box)

    def _open_or_error(self, source: Source | Photo) -> Photo | PhotoError:
        try:
            return self._open(source)
        except PhotoError as error:
            return error

    def _encode_many(self, photos: Photos) -> Iterator[tuple[Source | Photo, Photo | PhotoError]]:
        remaining = _each_photo(photos)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while batch := list(islice(remaining, _BATCH)):
                opened = list(pool.map(self._open_or_error, batch))
                if readable := [photo for photo in opened if isinstance(photo, Photo)]:
                    encode_together(readable, self.model.method)
                yield from zip(batch, opened, strict=True)

    def _readable(self, photos: Photos) -> Iterator[Photo]:
        for _, photo in self._encode_many(photos):
            if isinstance(photo, PhotoError):
                raise photo
            yield photo


class _PhotoEmbeddings(dict):
    """Computes the FROZEN embedding only if it is read: with LoRA, it costs more blocks."""

    def __init__(self, photo: Photo, model: Model) -> None:
        super().__init__(collect_embeddings(photo.encoding(model.method), {}))
        self.photo, self.backbone = photo, model.backbone

    def __missing__(self, name: str) -> torch.Tensor:
        if name != FROZEN:
            raise KeyError(name)
        return unit(self.photo.features(self.backbone, [POOLED])[POOLED])


def _each_photo(photos: Any) -> Iterator[Source | Photo]:
    if isinstance(photos, str | Path) and Path(photos).is_dir():
        return find_photos(Path(photos))
    is_one_array = isinstance(photos, np.ndarray) and photos.ndim in (2, 3)
    is_one = isinstance(photos, str | bytes) or hasattr(photos, "read") or is_one_array
    return iter([photos] if is_one or not isinstance(photos, Iterable) else photos)
