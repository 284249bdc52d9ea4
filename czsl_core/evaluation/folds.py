"""Dividing photos that came with no split, to measure a model before it learns from them all."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.duplicates import photo_groups
from czsl_core.models.model import Embeddings
from czsl_core.vocabulary import Pair

FOLDS = 5
_WITHHELD_PAIR_SHARE = 0.15


def make_folds(dataset: Dataset, seed: int) -> list[set[Path]]:
    """The training photos in up to five parts, with each pair's photos spread over them.

    Copies of a photo stay together. A pair's only photo is in no part, since without it there is
    nothing to measure. The result does not depend on the photos' names or order.
    """
    photos = dataset.photos("train")
    group_of = photo_groups([photo.path for photo in photos])
    members = defaultdict(list)
    for photo in photos:
        members[group_of[photo.path]].append(photo)
    groups_of = defaultdict(list)
    for key in sorted(members):
        groups_of[min(pair for photo in members[key] for pair in photo.pairs)].append(key)
    shuffle, dealt = random.Random(seed), list[str]()
    for _, keys in sorted(groups_of.items()):
        dealt += shuffle.sample(keys, len(keys)) if len(keys) > 1 else []
    folds = [{p.path for key in dealt[at::FOLDS] for p in members[key]} for at in range(FOLDS)]
    return [fold for fold in folds if fold]


def hold_out(dataset: Dataset, photos: Set[Path], pairs: Set[Pair] = frozenset()) -> Dataset:
    """The dataset with these photos, and every photo of these pairs, as its validation split."""
    held = photos | {sample.path for sample in dataset.samples if sample.pair in pairs}
    samples = (replace(s, split="val") if s.path in held else s for s in dataset.samples)
    return replace(dataset, samples=tuple(samples), listed_pairs={})


def rows_of(dataset: Dataset, split: Split, embeddings: Embeddings) -> Embeddings:
    """One split's part of the embeddings of all the dataset's photos."""
    splits = {sample.path: sample.split for sample in dataset.samples}.values()
    rows = [row for row, own in enumerate(splits) if own == split]
    return {name: values[rows] for name, values in embeddings.items()}


def trial_split(dataset: Dataset, folds: Sequence[Set[Path]], seed: int) -> Dataset:
    """The first fold and a few whole pairs held out, as the field's metrics need."""
    left, withheld = set(dataset.pairs("train")), set[Pair]()
    shuffle, count = random.Random(seed), max(1, round(_WITHHELD_PAIR_SHARE * len(left)))
    while len(withheld) < count and len(left) > 2 and (spare := recombining_pairs(left)):
        withheld.add(pair := shuffle.choice(spare))
        left.remove(pair)
    return hold_out(dataset, folds[0] if folds else set(), withheld)


def recombining_pairs(pairs: Set[Pair]) -> list[Pair]:
    """The pairs whose attribute and object are each in another pair too."""
    attributes, objects = (Counter(words) for words in zip(*pairs, strict=True))
    return sorted(pair for pair in pairs if attributes[pair[0]] > 1 and objects[pair[1]] > 1)
