"""The predictor, which names the attribute and the object in a photo."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.base import POOLED
from czsl_core.data.images import PhotoError, find_photos
from czsl_core.data.wording import encodable
from czsl_core.methods.base import unit
from czsl_core.models.answers import Tally
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model, collect_embeddings
from czsl_core.photo import Photo, Source, encode_together
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.scoring.candidates import SHORTLIST, Candidates, Request, Resolver, shortlisted
from czsl_core.scoring.confidence import TYPED_OBJECTS_MAY_TRAIL, Confidence, thresholds_for
from czsl_core.scoring.detected_name import with_detected_name
from czsl_core.scoring.fields import Fields
from czsl_core.scoring.novelty import Novelty, NoveltyDetector, RivalObjects
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.scorer import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

_BATCH = 8

Photos = Iterable[Source | Photo] | Source | Photo
"""Several photos, a folder of them, or one."""


class Predictor:
    """Answers with one model. It keeps nothing of a photo, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.resolver, self.novelty = Resolver(model), NoveltyDetector(model)
        self._scorers = lru_cache(maxsize=2)(self._make_scorer)
        self._fields = lru_cache(maxsize=4)(self._make_fields)
        self._rival_objects = lru_cache(maxsize=4)(lambda objects: RivalObjects(model, objects))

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
        """How often it is sure of held-out photos, and then right. None if none was measured."""
        answers = self.model.photos.answers
        return Tally.of(answers, min_score).trade_off() if answers else None

    def encode(self, source: Source | Photo, box: Sequence[float] | None = None) -> Photo:
        """Run the image tower once. Scoring, filtering and maps are then cheap for this value."""
        photo = self._open(source, box)
        photo.encoding(self.model.method)
        return photo

    def predict(
        self,
        photo: Source | Photo | Embeddings,
        top_k: int = 5,
        *,
        box: Sequence[float] | None = None,
        **options: Any,
    ) -> Prediction:
        """The best pairs, attributes and objects. The options are those of `Request`.

        `box` asks about a part: left, top, right and bottom, in pixels of the full-size photo.
        """
        photo = photo if isinstance(photo, dict) else self.encode(photo, box)
        answer = self.rank(photo, size=max(top_k, SHORTLIST), **options).top(top_k)
        return answer if isinstance(photo, dict) else replace(answer, box=photo.box)

    def detect(self, photo: Source | Photo, top_k: int = 5, **options: Any) -> list[Prediction]:
        """An answer, with its `box`, for each main thing: at most `max_regions`, by default 8."""
        from czsl_core.regions.naming import detect

        return detect(self, photo, top_k, **options)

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

    @torch.no_grad()
    def rank(self, photo: Source | Photo | Embeddings, **options: Any) -> Ranking:
        """Score one photo's candidates. The options are those of `Request`.

        A photo is a path, bytes, an open file, a PIL image, an array, or what `encode` gave.
        """
        request = Request(**options)
        opened, embeddings = self._encoded(photo)
        novelty = self.novelty(embeddings)
        candidates = self.resolver.choose(request, bool(novelty.suits_own_words))
        candidates = shortlisted(candidates, embeddings, request)
        scores = self.scorer(candidates, request.new_pairs).explained(embeddings)
        if opened and opened.detected_as:
            scores = with_detected_name(scores, candidates, opened.detected_as)
        confidence = self.confidence(request, candidates, novelty, embeddings)
        name = opened.name if opened else None
        return Ranking(name, candidates, scores, confidence, self.fields(candidates))

    def scorer(self, candidates: Candidates, new_pairs: float | None = None) -> Scorer:
        """The last two are kept, since making one embeds its pairs."""
        return self._scorers(candidates.grid, candidates.ids.tobytes(), new_pairs)

    def fields(self, candidates: Candidates) -> Fields:
        return self._fields(candidates.grid, candidates.vocabulary_name == "model")

    def _make_fields(self, grid: PairGrid, are_own_words: bool) -> Fields:
        record = self.model.record
        thresholds = record.calibration.field_thresholds if are_own_words else None
        is_broad = grid.groups.groups == self.model.broad_vocabulary.groups
        return Fields(grid.groups, thresholds, record.object_field, is_broad=is_broad)

    def _make_scorer(self, grid: PairGrid, ids: bytes, new_pairs: float | None) -> Scorer:
        scorer = Scorer(grid, np.frombuffer(ids, dtype=np.int64))
        if new_pairs is None:
            return scorer
        return scorer.with_calibration(replace(scorer.calibration, new_pairs=new_pairs))

    def confidence(
        self, request: Request, candidates: Candidates, novelty: Novelty, embeddings: Embeddings
    ) -> Confidence:
        grid, are_own_words = candidates.grid, candidates.vocabulary_name == "model"
        fitted = self.model.record.calibration
        is_within_words = torch.tensor([True])
        if candidates.vocabulary_name == "typed" and request.among is None:
            rivals = self._rival_objects(grid.vocabulary.objects)
            # Where the model's objects mean nothing to the backbone, others lead on its photos too.
            margin = torch.where(
                novelty.is_familiar_as_new_pair,
                rivals.margin(embeddings[TOWER], fitted.rival_allowances),
                rivals.margin(embeddings[TOWER], {}),
            )
            is_within_words = margin >= -TYPED_OBJECTS_MAY_TRAIL
        return Confidence(
            thresholds_for(
                grid.groups, fitted.thresholds if are_own_words else None, request.min_score
            ),
            novelty,
            judges_new_words=are_own_words or request.leaves_words_open,
            is_within_words=is_within_words,
        )

    def _encoded(self, photo: Source | Photo | Embeddings) -> tuple[Photo | None, Embeddings]:
        if isinstance(photo, dict):
            return None, photo
        opened = self._open(photo)
        return opened, _PhotoEmbeddings(opened, self.model)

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
