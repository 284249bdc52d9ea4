"""An open collection: its labels, and what a model has worked out about its photos."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from czsl_core.collection.contents import Location
from czsl_core.collection.index import Encoder, build_index
from czsl_core.collection.labelling import Labeller, Proposal, label_words
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.origin import Origin
from czsl_core.collection.review import Review, review_labels
from czsl_core.collection.search import Searcher
from czsl_core.data.duplicates import near_duplicates
from czsl_core.data.images import PhotoError, load_photo
from czsl_core.models.model import Model
from czsl_core.ui.components.markup import image_uri

BATCH = 24
_THUMBNAIL_SIDE = 256
_THUMBNAILS_KEPT = 300


class Collection:
    def __init__(
        self, origin: Origin, locations: Sequence[Location], labels: CollectionLabels
    ) -> None:
        self.origin, self.locations, self.labels = origin, locations, labels
        self.id, self.name = origin.id, origin.name
        self.is_in_place = bool(labels.contents.own_hashes)
        """Whether its photos were found at its path."""
        self.replaces: list[str] = []
        """The ids of the collections that have become part of this one."""
        self.id_of = {
            photo: hashlib.sha256(ascii([item.name, item.content]).encode()).hexdigest()[:16]
            for photo, item in labels.contents.items.items()
        }
        """How a page names a photo. It outlasts renaming the folder, and never means another."""
        self.photo_of = {id_: photo for photo, id_ in self.id_of.items()}
        self.thumbnail = lru_cache(_THUMBNAILS_KEPT)(_thumbnail)
        self.analysis: Analysis | None = None
        self.copies: list[list[Path]] | None = None
        self._analysing = threading.Lock()

    def analysed(self, model: Model, *, find_copies: bool) -> "Analysis | None":
        """The analysis, if it takes no more work."""
        analysis = self.analysis
        if analysis is None or analysis.searcher.index.model is not model:
            return None
        return None if find_copies and self.copies is None else analysis

    def analyse(self, model: Model, *, find_copies: bool = False) -> "Analysis":
        """The slow work: indexing and, for a review, comparing the photos' pixels."""
        if analysis := self.analysed(model, find_copies=find_copies):
            return analysis
        with self._analysing:
            analysis = self.analysed(model, find_copies=False)
            if analysis is None:
                self.analysis = None  # One index at a time in memory.
                analysis = Analysis(Searcher(build_index(model, self.labels.photos)), self.labels)
                self.analysis = analysis
            if find_copies and self.copies is None:
                self.copies = near_duplicates(analysis.searcher.index.photos)
            return analysis


class Analysis:
    """Proposals and suspects, each worked out again only once the labels have changed."""

    def __init__(self, searcher: Searcher, labels: CollectionLabels) -> None:
        self.searcher, self._labels = searcher, labels
        self.embedding = lru_cache(2)(Encoder(searcher.index.model).embedding)
        """Of a photo from outside the collection."""
        self._proposals: tuple[int, dict[Path, Proposal]] | None = None
        self._review: tuple[int, Review] | None = None
        self._batch: list[Path] = []
        self._skipped: set[Path] = set()

    @cached_property
    def labeller(self) -> Labeller:
        return Labeller(self.searcher)

    def proposals(self) -> dict[Path, Proposal]:
        labels, revision = self._labels, self._labels.revision
        if self._proposals is None or self._proposals[0] != revision:
            confirmed, words = labels.confirmed, label_words(labels, self.searcher.index.model)
            proposed = self.labeller.propose(words, confirmed, labels.halves)
            wanted = {p: proposal for p, proposal in proposed.items() if labels.needs_label(p)}
            self._proposals = revision, wanted
        return self._proposals[1]

    def batch(self) -> list[Path]:
        """The most useful photos. They stay on the page until each is confirmed or skipped."""
        proposals = self.proposals()
        if not any(photo in proposals for photo in self._batch):
            if self._skipped.issuperset(proposals):
                self._skipped.clear()
            self._batch = self.labeller.most_useful(proposals, BATCH, self._skipped)
        return self._batch

    def skip(self, photos: Sequence[Path]) -> None:
        self._skipped.update(photos)
        self._batch = [photo for photo in self._batch if photo not in photos]

    def return_to(self, photos: Sequence[Path]) -> None:
        """Show again the photos whose labels were taken back, if the page had moved on."""
        if photos and not set(photos) <= set(self._batch):
            self._batch = list(photos[:BATCH])

    def review(self, copies: list[list[Path]]) -> Review:
        revision = self._labels.revision
        if self._review is None or self._review[0] != revision:
            self._review = revision, review_labels(self.searcher, self._labels.entries(), copies)
        return self._review[1]


def _thumbnail(photo: Path) -> str | None:
    """A data URI, so that the server never serves a file of the collection."""
    try:
        image = load_photo(photo, min_side=_THUMBNAIL_SIDE)
    except PhotoError:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return image_uri(image)
