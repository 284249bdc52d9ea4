"""The predictor, which names the attribute and the object in a photo."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.backbones.base import POOLED
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.images import PhotoError, find_photos
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.data.wording import encodable
from czsl_core.errors import UserError
from czsl_core.models.answers import Tally
from czsl_core.models.model import TOWER, Embeddings, Model, collect_embeddings
from czsl_core.models.record import FilterKind
from czsl_core.photo import Photo, Source, encode_together
from czsl_core.prediction import Prediction, VocabularyName
from czsl_core.ranking import SHORTLIST, Ranking, score_exactly, score_without_embedding, shortlist
from czsl_core.scoring.confidence import Confidence, thresholds_for
from czsl_core.scoring.detected_name import detected_name_term
from czsl_core.scoring.familiarity import Familiarity
from czsl_core.scoring.filters import (
    Filter,
    check_filter,
    known_pairs,
    make_filter,
    resolve_thresholds,
)
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

# Up to this many pairs of any words are all embedded; more go through the shortlist.
EXHAUSTIVE_PAIRS = 256
_BATCH = 8
_ROUGH_LIKENESS = 1.3

Words = Iterable[str] | str | None
Photos = Iterable[Source | Photo] | Source | Photo
"""Several photos, a folder of them, or one."""


class Predictor:
    """Answers with one model. It keeps nothing of a photo, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.grid = lru_cache(maxsize=8)(lambda vocabulary: PairGrid(model, vocabulary))
        self.filter = lru_cache(maxsize=8)(self._filter)
        self._scorer = lru_cache(maxsize=2)(self._make_scorer)

    @property
    def name(self) -> str:
        return self.model.name

    def __repr__(self) -> str:
        record = self.model.record
        words = f", attributes={len(record.attributes)}, objects={len(record.objects)}"
        return f"Predictor({self.name!r}, method={record.method!r}{words * self.model.trained})"

    def summary(self) -> list[str]:
        """How the model did on photos that it had not trained on, in plain sentences."""
        return self.model.record.summary()

    def trade_off(self, min_score: float | None = None) -> str | None:
        """How often it is sure of held-out photos, and then right. None if none was measured."""
        answers = self.model.photos.answers.get("none")
        return Tally.of([*answers.values()], min_score).trade_off() if answers else None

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
        """The best pairs, attributes and objects. The options are those of `rank`.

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

        The options are those of `rank`, but all the photos share one vocabulary: by default the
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
    def rank(
        self,
        photo: Source | Photo | Embeddings,
        *,
        vocabulary: str | Path | Vocabulary = "auto",
        attributes: Words = None,
        objects: Words = None,
        filter: FilterKind | Literal["auto"] = "auto",
        low: float | None = None,
        high: float | None = None,
        min_score: float | None = None,
        exhaustive: bool | None = None,
        size: int = SHORTLIST,
        embed: bool = True,
    ) -> Ranking:
        """Score one photo's candidates.

        Args:
            photo: a path, bytes, an open file, a PIL image, an array, or what `encode` gave.
            vocabulary: "auto", "model", "broad", a file of words or a `Vocabulary`.
            attributes, objects: words to use in place of the vocabulary's.
            filter: "auto" is the validated filter on the model's own words, and none on others.
                "known" keeps only the pairs that the model was trained on.
            low, high: thresholds to use in place of the validated ones.
            min_score: the least score of a sure answer, in place of the validated one.
            exhaustive: embed every kept pair, or only a shortlist. By default the size decides.
            size: the length of the shortlist.
            embed: if false, do not wait for the text tower; the ranking may then be provisional.
        """
        photo, model = photo if isinstance(photo, dict) else self.encode(photo), self.model
        is_auto = vocabulary == "auto" and attributes is None and objects is None
        if filter == "known" and vocabulary == "auto" and model.trained:
            vocabulary = "model"
        name, words = self.choose_vocabulary(photo, vocabulary, attributes, objects)
        grid = self.grid(words)
        kept = self.kept(name, words, filter, low, high)
        embeddings = self._embeddings(photo, with_frozen=grid.needs_frozen)
        if exhaustive is None:
            cheap = grid.needs_no_text_tower or len(words) <= EXHAUSTIVE_PAIRS
            exhaustive = cheap or not (kept & ~words.seen_mask).any()
        scorer: Scorer | None
        if exhaustive:
            ids, ready = np.flatnonzero(kept), np.array(True)
            scorer = self._scorer(grid, ids.tobytes())
        else:
            ids, rough = shortlist(grid, embeddings, kept, size)
            ready = np.array(True) if embed else grid.is_embedded(ids)
            scorer = Scorer(grid, ids) if ready.all() else None
        if scorer:
            logits, branches = score_exactly(scorer, embeddings)
        else:
            logits, branches = score_without_embedding(grid, embeddings, ids, rough, ready)
        # A model knows its own words better than a detector does.
        if isinstance(photo, Photo) and photo.detected_as and (name != "model" or grid.is_broad):
            logits = logits + detected_name_term(words, ids, photo.detected_as)
        probabilities = torch.from_numpy(logits).softmax(-1).numpy()
        image = None if isinstance(photo, dict) else photo.name
        fitted = model.record.calibration.thresholds if name == "model" else None
        # Only `auto` has the broad objects embedded, to ask whether one of them suits better.
        is_foreign = is_auto and model.trained and not self._shows_own_object(photo)
        confidence = Confidence(
            thresholds_for(grid.groups, fitted, min_score),
            is_familiar=not is_foreign and self._is_near(photo),
            judges_new_words=is_auto,
        )
        provisional = not ready.all()
        return Ranking(
            image, grid, name, kept, ids, probabilities, branches, confidence, provisional
        )

    def choose_vocabulary(
        self,
        photo: Photo | Embeddings,
        vocabulary: str | Path | Vocabulary = "auto",
        attributes: Words = None,
        objects: Words = None,
    ) -> tuple[VocabularyName, Vocabulary]:
        """The words for this photo, with the model's seen pairs marked among them."""
        own = self.model.method.vocabulary
        if attributes is not None or objects is not None:
            if attributes is None or objects is None:
                base = self.choose_vocabulary(photo, vocabulary)[1]
                attributes = base.attributes if attributes is None else attributes
                objects = base.objects if objects is None else objects
            return "typed", Vocabulary.of(attributes, objects, own.seen)  # type: ignore[arg-type]
        if vocabulary == "auto":
            vocabulary = "model" if self._suits_own_words(photo) else "broad"
        if vocabulary == "model":
            if not self.model.trained:
                raise UserError("zero-shot has no words of its own: use the broad or typed ones.")
            return "model", own
        if vocabulary == "broad":
            return "broad", self._broad
        if not isinstance(vocabulary, Vocabulary):
            vocabulary = read_vocabulary(Path(vocabulary))
        return "typed", vocabulary.with_seen(own.seen)

    def kept(
        self,
        name: VocabularyName,
        words: Vocabulary,
        filter: FilterKind | Literal["auto"] = "auto",
        low: float | None = None,
        high: float | None = None,
    ) -> NDArray[np.bool_]:
        """A mask of the pairs of these words that the filter leaves as candidates."""
        record = self.model.record
        if filter == "auto" and (low is not None or high is not None):
            filter = record.filter if record.filter in record.filters else "similarity"
        elif filter == "auto":
            filter = record.filter if name == "model" else "none"
        check_filter(filter, low, high)
        if filter == "none":
            return np.ones(len(words), dtype=bool)
        if filter == "known":
            return known_pairs(self.model, words)
        thresholds = resolve_thresholds(record.filters.get(filter), low, high)
        kept = self.filter(filter, words).keep(*thresholds)
        if not kept.any():
            raise UserError("The filter keeps no pair of these words: widen it, or use no filter.")
        return kept

    @cached_property
    def _broad(self) -> Vocabulary:
        return broad_vocabulary().with_seen(self.model.method.vocabulary.seen)

    @cached_property
    def _familiarity(self) -> Familiarity:
        return Familiarity(self.model)

    def _suits_own_words(self, photo: Photo | Embeddings) -> bool:
        if not self.model.trained:
            return False
        if self._shows_own_object(photo):
            return True
        # A shop's words may mean nothing to the backbone, so there a rough likeness is enough.
        record = self.model.record
        by_likeness = record.calibration.classifier or record.added_pairs
        is_measured = record.calibration.max_distance is not None
        return bool(by_likeness and is_measured and self._is_near(photo, _ROUGH_LIKENESS))

    def _shows_own_object(self, photo: Photo | Embeddings) -> bool:
        if self.model.record.settings.vocabulary == "broad":
            return True
        fitted, tower = self.model.record.calibration, self._embeddings(photo)[TOWER]
        margin = self._familiarity.margin(tower, fitted.allowed_leads)
        return float(margin) >= fitted.familiar_margin

    def _is_near(self, photo: Photo | Embeddings, slack: float = 1.0) -> bool:
        """Whether the photo lies as near to a trained pair as held-out photos did."""
        model, limit = self.model, self.model.record.calibration.max_distance
        if model.statistics is None or limit is None:
            return True
        embeddings = self._embeddings(photo, with_frozen=model.statistics_embedding != TOWER)
        return float(model.distance(embeddings)) <= slack * limit

    def _filter(self, kind: FilterKind, vocabulary: Vocabulary) -> Filter:
        return make_filter(kind, self.model, vocabulary)

    def _make_scorer(self, grid: PairGrid, ids: bytes) -> Scorer:
        return Scorer(grid, np.frombuffer(ids, dtype=np.int64))

    def _embeddings(self, photo: Photo | Embeddings, *, with_frozen: bool = False) -> Embeddings:
        if isinstance(photo, dict):
            return photo
        frozen = photo.features(self.model.backbone, [POOLED] if with_frozen else [])
        return collect_embeddings(photo.encoding(self.model.method), frozen)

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


def _each_photo(photos: Any) -> Iterator[Source | Photo]:
    if isinstance(photos, str | Path) and Path(photos).is_dir():
        return find_photos(Path(photos))
    is_one_array = isinstance(photos, np.ndarray) and photos.ndim in (2, 3)
    is_one = isinstance(photos, str | bytes) or hasattr(photos, "read") or is_one_array
    return iter([photos] if is_one or not isinstance(photos, Iterable) else photos)
