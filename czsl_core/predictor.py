"""The predictor, which names the attribute and the object in a photo."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.adaptation import mean_prediction, saving
from czsl_core.adaptation.adapter import Adapter, check_adaptable
from czsl_core.classifier import Classifier
from czsl_core.data.dataset import Dataset
from czsl_core.data.images import PhotoError, find_photos
from czsl_core.data.wording import encodable
from czsl_core.errors import UserError
from czsl_core.models.answers import Tally
from czsl_core.models.model import TOWER, Model
from czsl_core.photo import Photo, Source, encode_together
from czsl_core.photo_embeddings import EmbeddingCache, PhotoEmbeddings
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.regions import naming, owl_vit
from czsl_core.regions.detection import Detector, objects_meant_by
from czsl_core.runtime.workers import in_parallel
from czsl_core.scoring.candidates import Request

if TYPE_CHECKING:
    from pandas import DataFrame

    from czsl_core.data.loading import Sources

# A worker takes a few photos, so that the heads' weights are read from memory once for them all.
_BATCH, _WORKER_BATCH = 8, 4
T = TypeVar("T")

Photos = Iterable[Source | Photo] | Source | Photo
"""Several photos, a folder of them, or one."""


class Predictor:
    """Predicts with one model. It keeps no per-photo state, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model, self.classifier = model, Classifier(model)
        self.task, self.resolver = self.classifier.task, self.classifier.resolver
        self._cache = EmbeddingCache(model)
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
        answers = self.model.record.field_judge.with_labelled_pair(self.model.photos.answers)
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
        return self._predict(PhotoEmbeddings.of(self._open(photo, box), self.model), top_k, options)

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
            raise UserError(f"The maximum number of regions is {max_regions}: ask for at least 1.")
        photo, detector = self._open(photo), detector or owl_vit.load_detector(self.model.backbone)
        names = naming.objects_to_find(self.own_objects, options)
        things = naming.cut_things(photo, photo.full_picture(), detector, names)
        return [each for _, each in self.name_regions(things, top_k, max_regions, **options)]

    def name_regions(
        self, things: Iterator[Photo], top_k: int, max_regions: int, **options: Any
    ) -> list[naming.Named]:
        """The parts of a photo that a detector found, each with its prediction."""

        def predict_each(parts: Sequence[Photo]) -> list[Prediction]:
            return [*_readable(self.predict_many(parts, top_k, **options))]

        in_own_words = naming.uses_own_words(self.own_objects, options)
        return naming.predict_crops(things, predict_each, max_regions, in_own_words=in_own_words)

    def predict_with_regions(
        self, photo: Photo, top_k: int, max_regions: int, **options: Any
    ) -> Prediction:
        """The photo's own prediction, with those of its main objects in `regions`."""
        whole = self.predict(photo, top_k, **options)
        return replace(whole, regions=self.detect(photo, top_k, max_regions=max_regions, **options))

    def predict_many(
        self, sources: Photos, top_k: int = 5, **options: Any
    ) -> Iterator[tuple[Source | Photo, Prediction | PhotoError]]:
        """Each photo in order, with its prediction or its error. Memory use stays constant."""
        return self._map(lambda photo: self._predict(photo, top_k, options), sources)

    def embed(self, photos: Photos) -> NDArray[np.float32]:
        """The image tower's unit embeddings, (photos, width)."""
        rows = _readable(self._map(lambda photo: photo[TOWER].cpu(), photos))
        return torch.cat([torch.empty(0, self.model.backbone.embedding_width), *rows]).numpy()

    def scores(self, photos: Photos, *, branch: str | None = None, **options: Any) -> "DataFrame":
        """Probabilities, with a row for each photo and a column for each pair, such as "red hat".

        The options are those of `predict`, but all the photos share one vocabulary: by default the
        model's own. A pair that the filter dropped has no column, and one that missed a photo's
        shortlist has 0.

        With `branch`, the values are that branch's own probabilities, as in a prediction's
        `branches`. They are NaN for a pair that the branch cannot score.
        """
        from pandas import DataFrame

        if options.get("vocabulary", "auto") == "auto":
            options["vocabulary"] = "model" if self.model.trained else "broad"
        rows, names = [], []
        pairs: list[tuple[str, str]] = []
        rankings = _readable(self._map(lambda photo: self._rank(photo, options), photos))
        for position, ranking in enumerate(rankings):
            row = np.zeros(len(ranking.kept), dtype=np.float32)
            row[ranking.ids] = ranking.probabilities if branch is None else ranking.branch(branch)
            rows.append(row[ranking.kept])
            names.append(encodable(ranking.image) if ranking.image else position)
            pairs = pairs or ranking.grid.vocabulary.pairs(np.flatnonzero(ranking.kept))
        return DataFrame(np.stack(rows) if rows else None, names, map(" ".join, pairs))

    def adapt(
        self,
        photos: Photos,
        out: str | Path | None = None,
        *,
        overwrite: bool = False,
        training_data: "Sources | Dataset | None" = None,
    ) -> "Predictor":
        """A copy of the model whose pair prior is estimated from these unlabelled photos.

        Photos that cannot be read, or are out of distribution, are left out. With `out`, the copy
        is also saved in that folder, where `overwrite` lets it replace an earlier adapted model.
        `training_data` is read only if the model does not store its mean prediction on that data.
        """
        model, folder = self.model, None if out is None else Path(out).expanduser()
        check_adaptable(model)
        if folder:
            saving.check_free(folder, overwrite=overwrite)
        if training_data is not None and mean_prediction.lacks_mean_prediction(model):
            model = self._with_mean_prediction(training_data)
        adapter = Adapter(model)
        observed = (result for _, result in self._map(adapter.observe, photos))
        model = adapter.adapt(observed, len(photos) if isinstance(photos, list) else 0)
        return Predictor(
            saving.save_adapted(model, folder, overwrite=overwrite) if folder else model
        )

    def rank(self, photo: Source | Photo, **options: Any) -> Ranking:
        """Score one photo's candidates. The options are those of `Request`.

        A photo is a path, bytes, an open file, a PIL image, an array, or what `encode` gave.
        """
        return self._rank(PhotoEmbeddings.of(self._open(photo), self.model), options)

    def _with_mean_prediction(self, data: "Sources | Dataset") -> Model:
        from czsl_core.data.loading import load_dataset

        dataset = data if isinstance(data, Dataset) else load_dataset(data, keep_whole=True)
        photos = mean_prediction.sample_training_photos(self.model, dataset)
        embeddings = self._map(lambda photo: photo, [photo.path for photo in photos])
        return mean_prediction.with_mean_prediction(self.model, photos, _readable(embeddings))

    def _rank(self, photo: PhotoEmbeddings, options: dict[str, Any]) -> Ranking:
        detected = objects_meant_by(photo.detected_as) if photo.detected_as else set()
        (ranking,) = self.classifier.rankings(
            photo, Request(**options), explain=True, detected_objects=detected
        )
        return replace(ranking, image=photo.name)

    def _predict(self, photo: PhotoEmbeddings, top_k: int, options: dict[str, Any]) -> Prediction:
        return replace(self._rank(photo, options).top(top_k), box=photo.box)

    def _open(self, source: Source | Photo, box: Sequence[float] | None = None) -> Photo:
        if isinstance(source, Photo):
            return source if box is None else source.cut(box)
        return Photo(source, min_side=self.model.backbone.decode_side, box=box)

    def _open_or_error(self, source: Source | Photo) -> Photo | PhotoError:
        try:
            return self._open(source)
        except PhotoError as error:
            return error

    def _map(
        self, work: Callable[[PhotoEmbeddings], T], photos: Photos
    ) -> Iterator[tuple[Source | Photo, T | PhotoError]]:
        """Each photo in order, with the result of the work on its embeddings or with its error."""

        def run(batch: list[Source | Photo]) -> list[tuple[Source | Photo, T | PhotoError]]:
            both = zip(batch, self._embeddings(batch), strict=True)
            return [(s, each if isinstance(each, PhotoError) else work(each)) for s, each in both]

        remaining = _each_photo(photos)
        size = _WORKER_BATCH if self.model.backbone.runtime else _BATCH
        batches = iter(lambda: list(islice(remaining, size)), [])
        # The first batch runs alone, since it embeds the words that all the others need.
        yield from run(next(batches, []))
        for results in (in_parallel if self.model.backbone.runtime else map)(run, batches):
            yield from results

    def _embeddings(self, batch: list[Source | Photo]) -> list[PhotoEmbeddings | PhotoError]:
        """A file whose embeddings are cached is not decoded. The others are encoded together."""
        model, keys = self.model, [self._cache.key(source) for source in batch]
        found: dict[int, PhotoEmbeddings | PhotoError] = {}
        for row, (source, key) in enumerate(zip(batch, keys, strict=True)):
            if cached := key and self._cache.get(key):
                reopen = cache(partial(self._open, source))
                found[row] = PhotoEmbeddings(cached, model, reopen, str(source), key)
        missing = [row for row in range(len(batch)) if row not in found]
        opened = list(in_parallel(self._open_or_error, (batch[row] for row in missing)))
        encode_together([photo for photo in opened if isinstance(photo, Photo)], model)
        for row, photo in zip(missing, opened, strict=True):
            if isinstance(photo, PhotoError):
                found[row] = photo
                continue
            found[row] = embeddings = PhotoEmbeddings.of(photo, model, keys[row])
            if key := keys[row]:
                self._cache.put(key, embeddings)
        return [found[row] for row in range(len(batch))]


def _readable(results: Iterable[tuple[Any, T | PhotoError]]) -> Iterator[T]:
    for _, result in results:
        if isinstance(result, PhotoError):
            raise result
        yield result


def _each_photo(photos: Any) -> Iterator[Source | Photo]:
    if isinstance(photos, str | Path) and Path(photos).is_dir():
        return find_photos(Path(photos))
    is_one_array = isinstance(photos, np.ndarray) and photos.ndim in (2, 3)
    is_one = isinstance(photos, str | bytes) or hasattr(photos, "read") or is_one_array
    return iter([photos] if is_one or not isinstance(photos, Iterable) else photos)
