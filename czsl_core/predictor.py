"""A photo in, its compositions out."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from czsl_core.backbones.base import POOLED
from czsl_core.data.images import PhotoError
from czsl_core.data.word_lists import broad_vocabulary, read_vocabulary
from czsl_core.errors import UserError
from czsl_core.models.model import Model, collect_embeddings
from czsl_core.models.record import FilterKind
from czsl_core.photo import Photo, Source, encode_together
from czsl_core.prediction import Prediction, VocabularyName
from czsl_core.ranking import SHORTLIST, Ranking, score_exactly, score_without_embedding, shortlist
from czsl_core.scoring.familiarity import Familiarity
from czsl_core.scoring.filters import Filter, make_filter, resolve_thresholds
from czsl_core.scoring.scorer import PairGrid, Scorer
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary

# Up to this many pairs of any words are all embedded; more go through the shortlist.
EXHAUSTIVE_PAIRS = 256
_BATCH = 8

Words = Iterable[str] | str | None


class Predictor:
    """Safe to share between threads: what it keeps depends on words alone, never on a photo."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.grid = lru_cache(maxsize=8)(lambda vocabulary: PairGrid(model, vocabulary))
        self.filter = lru_cache(maxsize=8)(self._filter)
        self._scorer = lru_cache(maxsize=2)(self._make_scorer)

    @property
    def name(self) -> str:
        return self.model.name

    def encode(self, source: Source | Photo) -> Photo:
        """Run the image tower once. Scoring, filtering and maps are then cheap for this value."""
        photo = source if isinstance(source, Photo) else self._open(source)
        photo.encoding(self.model.method)
        return photo

    def predict(self, photo: Source | Photo, top_k: int = 5, **options: Any) -> Prediction:
        """The best pairs, attributes and objects. The options are those of `rank`."""
        return self.rank(photo, size=max(top_k, SHORTLIST), **options).top(top_k)

    def predict_many(
        self, sources: Iterable[Source], top_k: int = 5, **options: Any
    ) -> Iterator[tuple[Source, Prediction | PhotoError]]:
        """Each source in order with its answer or its error, in memory that does not grow."""
        remaining = iter(sources)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while batch := list(islice(remaining, _BATCH)):
                opened = list(pool.map(self._open_or_error, batch))
                if photos := [photo for photo in opened if isinstance(photo, Photo)]:
                    encode_together(photos, self.model.method)
                for source, photo in zip(batch, opened, strict=True):
                    if isinstance(photo, PhotoError):
                        yield source, photo
                    else:
                        yield source, self.predict(photo, top_k, **options)

    @torch.no_grad()
    def rank(
        self,
        photo: Source | Photo,
        *,
        vocabulary: str | Path | Vocabulary = "auto",
        attributes: Words = None,
        objects: Words = None,
        filter: FilterKind | Literal["auto"] = "auto",
        low: float | None = None,
        high: float | None = None,
        exhaustive: bool | None = None,
        size: int = SHORTLIST,
        embed: bool = True,
    ) -> Ranking:
        """Score one photo's candidates.

        Args:
            vocabulary: "auto", "model", "broad", a file of words or a `Vocabulary`.
            attributes, objects: words to use in place of the vocabulary's.
            filter: "auto" is the validated filter on the model's own words, and none on others.
            low, high: thresholds to use in place of the validated ones.
            exhaustive: embed every kept pair, or only a shortlist. By default the size decides.
            size: the length of the shortlist.
            embed: if false, do not wait for the text tower; the ranking may then be provisional.
        """
        photo, model = self.encode(photo), self.model
        name, words = self.choose_vocabulary(photo, vocabulary, attributes, objects)
        grid = self.grid(words)
        kept = self._kept(name, words, filter, low, high)
        frozen = photo.features(model.backbone, [POOLED] if grid.needs_frozen else [])
        embeddings = collect_embeddings(photo.encoding(model.method), frozen)
        if exhaustive is None:
            bundled = model.trained and not grid.has_new_words and self._bundles_pairs
            exhaustive = bundled or len(words) <= EXHAUSTIVE_PAIRS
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
        probabilities = torch.from_numpy(logits).softmax(-1).numpy()
        return Ranking(photo.name, grid, name, kept, ids, probabilities, branches, not ready.all())

    def choose_vocabulary(
        self,
        photo: Photo,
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
            vocabulary = "model" if self._is_familiar(photo) else "broad"
        if vocabulary == "model":
            if not self.model.trained:
                raise UserError("zero-shot has no words of its own: use the broad or typed ones.")
            return "model", own
        if vocabulary == "broad":
            return "broad", self._broad
        if not isinstance(vocabulary, Vocabulary):
            vocabulary = read_vocabulary(Path(vocabulary))
        return "typed", vocabulary.with_seen(own.seen)

    @cached_property
    def _broad(self) -> Vocabulary:
        return broad_vocabulary().with_seen(self.model.method.vocabulary.seen)

    @cached_property
    def _familiarity(self) -> Familiarity:
        return Familiarity(self.model)

    @property
    def _bundles_pairs(self) -> bool:
        return len(self.model.method.vocabulary) <= MAX_SAVED_PAIRS

    def _is_familiar(self, photo: Photo) -> bool:
        if not self.model.trained:
            return False
        fitted, tower = self.model.record.calibration, photo.encoding(self.model.method).pooled
        margin = self._familiarity.margin(tower, fitted.allowed_leads)
        return float(margin) >= fitted.familiar_margin

    def _filter(self, kind: FilterKind, vocabulary: Vocabulary) -> Filter:
        return make_filter(kind, self.model, vocabulary)

    def _make_scorer(self, grid: PairGrid, ids: bytes) -> Scorer:
        return Scorer(grid, np.frombuffer(ids, dtype=np.int64))

    def _kept(
        self,
        name: VocabularyName,
        words: Vocabulary,
        kind: FilterKind | Literal["auto"],
        low: float | None,
        high: float | None,
    ) -> np.ndarray:
        record, overridden = self.model.record, low is not None or high is not None
        if kind == "auto" and overridden:
            kind = "similarity" if record.filter == "none" else record.filter
        elif kind == "auto":
            kind = record.filter if name == "model" else "none"
        if kind == "none":
            return np.ones(len(words), dtype=bool)
        kept = self.filter(kind, words).keep(
            *resolve_thresholds(record.filters.get(kind), low, high)
        )
        if not kept.any():
            raise UserError("The filter keeps no pair of these words: widen it, or use no filter.")
        return kept

    def _open(self, source: Source) -> Photo:
        return Photo(source, min_side=self.model.backbone.decode_side)

    def _open_or_error(self, source: Source) -> Photo | PhotoError:
        try:
            return self._open(source)
        except PhotoError as error:
            return error
