"""Dealing training photos into folds, to measure a model on photos and pairs that it never saw."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from czsl_core.data.dataset import Dataset, Sample
from czsl_core.data.duplicates import hash_photos, photo_groups
from czsl_core.data.sampling import bounded_sample
from czsl_core.vocabulary import Pair

FOLDS = 5


def deal_folds(dataset: Dataset, seed: int, *, withhold_pairs: bool) -> Iterator[Dataset]:
    """The training photos, up to five times, each time with others as the validation split.

    A fold holds out a fifth of the photos, and every photo of a fifth of the pairs. Copies of a
    photo stay together, and every word keeps a training photo. The result does not depend on
    the photos' names or order.
    """
    photos, shuffle = dataset.photos("train"), random.Random(seed)
    withheld: list[set[Pair]] = [set() for _ in range(FOLDS)]
    if withhold_pairs:
        withheld = _deal_pairs({pair for photo in photos for pair in photo.pairs}, shuffle)
    for paths, pairs in zip(_deal_photos(photos, withheld, shuffle), withheld, strict=True):
        held = paths | {photo.path for photo in photos if not pairs.isdisjoint(photo.pairs)}
        yield from _fold(dataset, held)


def deal_combinations(
    dataset: Dataset, seed: int, *, withheld_share: float, max_photos: int
) -> Iterator[Dataset]:
    """A catalogue's folds, in which about `max_photos` of the photos are each held out once.

    A combination is a value of the first field with an object. Some are withheld whole, until they
    make up `withheld_share` of the photos that have one. The others are spread over the folds.
    """
    photos, shuffle = dataset.photos("train"), random.Random(seed)
    copies, group_of = defaultdict(list), _copies(photos)
    for photo in photos:
        copies[group_of[photo.path]].append(photo.path)
    combination_of: dict[str, Pair | None] = {}
    for photo in bounded_sample(photos, max_photos):
        own = (pair for pair in photo.pairs if dataset.groups.get(pair[0]) in dataset.fields[:1])
        combination_of.setdefault(group_of[photo.path], min(own, default=None))
    sizes = Counter(filter(None, combination_of.values()))
    fold_of = _withhold_combinations(sizes, withheld_share, shuffle)
    folds = [set[Path]() for _ in range(FOLDS)]
    keys = shuffle.sample(sorted(combination_of), len(combination_of))
    for key in sorted(
        keys, key=lambda k: (combination_of[k] not in fold_of, combination_of[k] or ())
    ):
        is_withheld = combination_of[key] in fold_of
        fold = folds[fold_of[combination_of[key]]] if is_withheld else min(folds, key=len)
        fold.update(copies[key])
    for held in folds:
        yield from _fold(dataset, held)


def _withhold_combinations(
    sizes: Counter[Pair], share: float, shuffle: random.Random
) -> dict[Pair | None, int]:
    """Each withheld combination's fold. The rarest go first, as real unseen ones are rare too."""
    fold_of: dict[Pair | None, int] = {}
    uses = Counter(word for pair in sizes for word in enumerate(pair))
    uses_left, photos = [uses.copy() for _ in range(FOLDS)], [0] * FOLDS
    for pair in sorted(shuffle.sample(sorted(sizes), len(sizes)), key=sizes.__getitem__):
        able = [at for at in range(FOLDS) if all(uses_left[at][w] > 1 for w in enumerate(pair))]
        if able and sum(photos) + sizes[pair] <= share * sizes.total():
            fold = fold_of[pair] = min(able, key=photos.__getitem__)
            photos[fold] += sizes[pair]
            uses_left[fold].subtract(enumerate(pair))
    return fold_of


def _fold(dataset: Dataset, held: Set[Path]) -> Iterator[Dataset]:
    """The training photos with these as the validation split, if both parts have some."""
    samples = [replace(s, split="val") if s.path in held else s for s in dataset.split("train")]
    if held and any(sample.split == "train" for sample in samples):
        yield replace(dataset, samples=tuple(samples), listed_pairs={})


def _deal_pairs(pairs: Set[Pair], shuffle: random.Random) -> list[set[Pair]]:
    """Each pair goes to the emptiest fold in which both its words stay trained, if any."""
    uses = Counter(word for pair in pairs for word in enumerate(pair))
    folds = [(set[Pair](), uses.copy()) for _ in range(FOLDS)]
    for pair in shuffle.sample(sorted(pairs), len(pairs)):
        able = [fold for fold in folds if all(fold[1][word] > 1 for word in enumerate(pair))]
        if able:
            withheld, uses_left = min(able, key=lambda fold: len(fold[0]))
            withheld.add(pair)
            uses_left.subtract(enumerate(pair))
    return [withheld for withheld, _ in folds]


def _deal_photos(
    photos: Sequence[Sample], withheld: Sequence[Set[Pair]], shuffle: random.Random
) -> list[set[Path]]:
    """Each pair's photos are spread over the folds that train on it, unless it has only one."""
    copies, group_of = defaultdict(list), _copies(photos)
    for photo in photos:
        copies[group_of[photo.path]].append(photo)
    groups_of = defaultdict(list)
    for key in sorted(copies):
        groups_of[min(pair for photo in copies[key] for pair in photo.labels)].append(copies[key])
    folds, turns = [set[Path]() for _ in withheld], cycle(range(len(withheld)))
    for pair, groups in sorted(groups_of.items()):
        for group in shuffle.sample(groups, len(groups)) if len(groups) > 1 else []:
            turn = next(turn for turn in turns if pair not in withheld[turn])
            folds[turn].update(photo.path for photo in group)
    return folds


def _copies(photos: Sequence[Sample]) -> dict[Path, str]:
    """A key that a photo shares with its copies.

    If most pairs' photos mostly look like one picture, they are a fixed camera's, and only files
    with the same bytes are copies.
    """
    paths = [photo.path for photo in photos]
    look_alikes, digests = photo_groups(paths), hash_photos(paths)
    files_of = defaultdict[Pair, dict[str, str]](dict)
    for photo in photos:
        files_of[photo.pair][digests[photo.path]] = look_alikes[photo.path]
    sizes = [Counter(files.values()) for files in files_of.values() if len(files) > 1]
    alike = sum(2 * max(size.values()) > size.total() for size in sizes)
    return digests if 2 * alike > len(sizes) else look_alikes
