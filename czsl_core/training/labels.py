"""What the labels of the training photos say is true, and what they leave unknown."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.data.dataset import Dataset, Sample
from czsl_core.methods.base import Targets, Unknown
from czsl_core.methods.prompts import Kind, Words
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Pair, Vocabulary

_MIN_PHOTOS_PER_PAIR = 5


class Labels:
    """A step trains a photo towards one of its pairs, against the classes known to be false.

    With one pair per photo and no groups, every other class is a negative, as in the papers.
    """

    def __init__(
        self, vocabulary: Vocabulary, photos: Sequence[Sample], *, spare_unused_words: bool
    ) -> None:
        self.vocabulary, self.photos = vocabulary, photos
        pairs = sorted(vocabulary.seen)
        self.items: dict[Kind, Sequence[Words]] = {
            "pair": pairs,
            "attribute": [(word,) for word in vocabulary.attributes],
            "object": [(word,) for word in vocabulary.objects],
        }
        self._row = {pair: row for row, pair in enumerate(pairs)}
        self._attribute, self._object = vocabulary.indices(vocabulary.ids(pairs))
        self._group = vocabulary.group_indices[self._attribute]
        # A word with no training photo could only learn to lose.
        self._unused = [spare_unused_words & ~used for used in vocabulary.words_in_seen_pairs]
        self.leave_unknowns = bool(
            vocabulary.groups
            or any(photo.other_labels for photo in photos)
            or any(unused.any() for unused in self._unused)
        )

    def targets(self, pairs: Sequence[Pair], device: torch.device) -> Targets:
        rows = np.array([self._row[pair] for pair in pairs])
        found: dict[Kind, NDArray] = {
            "pair": rows,
            "attribute": self._attribute[rows],
            "object": self._object[rows],
        }
        return {kind: torch.from_numpy(values).to(device) for kind, values in found.items()}

    def unknown(self, photos: Sequence[int], targets: Targets) -> Unknown:
        """For these photos, the rows of each table that must not compete with the target."""
        masks = zip(*(self._not_false(self.photos[photo].pairs) for photo in photos), strict=True)
        return {
            kind: torch.from_numpy(np.stack(mask))
            .to(targets[kind].device)
            .scatter(1, targets[kind][:, None], False)
            for kind, mask in zip(self.items, masks, strict=True)
        }

    def _not_false(self, stated: Sequence[Pair]) -> tuple[NDArray, NDArray, NDArray]:
        rows = [self._row[pair] for pair in stated]
        # Any pair of a stated object may hold, unless that object has a label in the same group.
        pairs = np.isin(self._object, self._object[rows])
        for row in rows:
            pairs &= (self._object != self._object[row]) | (self._group != self._group[row])
        attributes, objects = (unused.copy() for unused in self._unused)
        pairs[rows] = attributes[self._attribute[rows]] = objects[self._object[rows]] = True
        return pairs, attributes, objects

    def draw(self, random: np.random.Generator) -> list[Pair]:
        """One of each photo's pairs, to be its target for an epoch."""
        picks = random.integers([len(photo.pairs) for photo in self.photos])
        return [photo.pairs[pick] for photo, pick in zip(self.photos, picks, strict=True)]


def with_shown_photos(dataset: Dataset, settings: Settings) -> Dataset:
    """The dataset with about `max_photos` of its training photos.

    Each attribute keeps its share, since attributes that look alike are told apart largely by how
    common they are. Within an attribute the pairs take turns, so that it is learned on all of its
    objects. The choice does not follow the seed, so runs share their cached photos.
    """
    photos = dataset.photos("train")
    if not 0 < settings.max_photos < len(photos):
        return dataset
    turns, by_attribute = Counter[Pair](), defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(photos)):
        photo = photos[index]
        turns[photo.pair] += 1
        by_attribute[photo.attribute].append((turns[photo.pair], photo))
    shown: set[Path] = set()
    for queue in by_attribute.values():
        queue.sort(key=itemgetter(0))
        quota = round(settings.max_photos * len(queue) / len(photos))
        shown.update(photo.path for _, photo in queue[:quota])
        shown.update(photo.path for turn, photo in queue if turn <= _MIN_PHOTOS_PER_PAIR)
    kept = (s for s in dataset.samples if s.split != "train" or s.path in shown)
    return replace(dataset, samples=tuple(kept))
