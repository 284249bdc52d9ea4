"""Making, completing, recording and restoring a compositional split."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import cycle
from pathlib import Path

from czsl_core.data.dataset import SPLITS, Dataset, Sample, Split
from czsl_core.data.duplicates import hash_files, hash_photos, photo_groups
from czsl_core.data.listing import Entry, Listing, count_photos
from czsl_core.data.wording import counted
from czsl_core.vocabulary import Pair

# Both shares are for each split that is made, so val and test together take twice as much.
UNSEEN_PAIR_SHARE = 0.125
SEEN_PHOTO_SHARE = 0.15
# So many files of a pair that all look the same are a fixed camera's photos, and not copies.
_MANY_COPIES = 5

Photos = Mapping[str, Set[Pair]]
"""The pairs that each distinct photo is labelled with, by the photo's key."""


def record_split(dataset: Dataset) -> dict[str, Split]:
    """Each photo's split by its content hash: what a run saves, to pass back as `saved_split`."""
    hashes = hash_photos(sample.path for sample in dataset.samples)
    # A photo that a given split lists twice is recorded under the first that saw it.
    return {
        hashes[sample.path]: split
        for split in reversed(SPLITS)
        for sample in dataset.split(split)
        if sample.path in hashes
    }


def complete_split(
    name: str, listing: Listing, seed: int, saved: Mapping[str, Split] | None, *, alone: bool = True
) -> Dataset:
    """Keep the splits that were given, make those that training needs, and say what was done.

    Unless the listing is `alone`, `saved` also has the photos of other sources.
    """
    given = [entry.placed(entry.split) for entry in listing.entries if entry.split]
    given_splits = {sample.split for sample in given}
    if len(given) == len(listing.entries) and (
        "val" in given_splits or "train" not in given_splits
    ):
        return Dataset(name, tuple(given), listing.listed_pairs, notes=listing.notes)

    test = [sample for sample in given if sample.split == "test"]
    pool = [entry for entry in listing.entries if entry.split != "test"]
    hashes = hash_photos(entry.path for entry in pool)
    if saved and any(digest in saved for digest in hashes.values()):
        own = saved if alone else {key: saved[key] for key in hashes.values() if key in saved}
        samples, note = _restore(pool, hashes, own)
    else:
        targets: tuple[Split, ...] = ("val",) if given else ("test", "val")
        samples = _divide(pool, _keys(pool), targets, seed, keep_seen={s.pair for s in test})
        note = _describe(samples, seed, carved=bool(given))
        if saved:
            note = f"None of these photos is in the model's saved split. {note}"
    listed = dict(listing.listed_pairs)
    if "train" in listed:
        listed["train"] -= _unseen_pairs(samples)
    return Dataset(name, (*samples, *test), listed, True, (*listing.notes, note))


def assign_splits(
    photos: Photos, targets: Sequence[Split], seed: int, keep_seen: Set[Pair] = frozenset()
) -> dict[str, Split]:
    """Hold out whole pairs, and some photos of the other pairs, for each of `targets`.

    Every word keeps a training photo, and no unseen pair is in two splits. The result does not
    depend on the order of `photos`.
    """
    rng = random.Random(seed)
    groups = list(_linked_groups(photos))
    rng.shuffle(groups)
    pair_count = sum(len(pairs) for pairs, _ in groups)
    pairs_to_hold = max(1, round(UNSEEN_PAIR_SHARE * len(targets) * pair_count))
    word_uses = _word_uses(pair for pairs, _ in groups for pair in pairs)
    unseen_turn, seen_turn = cycle(targets), cycle(targets)
    assigned: dict[str, Split] = {}
    for pairs, keys in groups:
        taken = _word_uses(pairs)
        if (
            pairs_to_hold > 0
            and all(word_uses[word] > uses for word, uses in taken.items())
            and pairs.isdisjoint(keep_seen)
            and len(keys) <= len(photos) / 2
        ):
            word_uses.subtract(taken)
            pairs_to_hold -= len(pairs)
            assigned |= dict.fromkeys(keys, next(unseen_turn))
        else:
            rng.shuffle(keys)
            assigned |= dict.fromkeys(keys, "train")
            spare = _spare_photos(keys, photos, SEEN_PHOTO_SHARE * len(targets))
            assigned |= {key: next(seen_turn) for key in spare}
    return assigned


def _word_uses(pairs: Iterable[Pair]) -> Counter[tuple[int, str]]:
    """Counted by position, because "orange" can be an attribute and an object."""
    return Counter(word for pair in pairs for word in enumerate(pair))


def _linked_groups(photos: Photos) -> Iterator[tuple[set[Pair], list[str]]]:
    """Pairs that share a photo, with all their photos. They can only be held out together."""
    keys_of: dict[Pair, list[str]] = defaultdict(list)
    for key, labels in photos.items():
        for pair in labels:
            keys_of[pair].append(key)
    for first in sorted(keys_of):
        pairs, keys, waiting = set[Pair](), set[str](), [first]
        while waiting:
            for key in keys_of.pop(waiting.pop(), ()):
                if key not in keys:
                    keys.add(key)
                    waiting += photos[key] - pairs
                    pairs |= photos[key]
        if keys:
            yield pairs, sorted(keys)


def _spare_photos(keys: Sequence[str], photos: Photos, share: float) -> list[str]:
    """About `share` of the photos, leaving each pair at least one."""
    left = Counter(pair for key in keys for pair in photos[key])
    spare: list[str] = []
    for key in keys:
        if len(spare) < round(share * len(keys)) and all(left[pair] > 1 for pair in photos[key]):
            left.subtract(photos[key])
            spare.append(key)
    return spare


def _keys(pool: Sequence[Entry]) -> dict[Path, str]:
    """A key for each photo. Near-duplicates and crops share one, and so stay in one split."""
    hashes = hash_files(entry.path for entry in pool)
    groups = photo_groups(hashes)
    files_of: dict[Pair, set[Path]] = defaultdict(set)
    for entry in pool:
        if entry.path in groups:
            files_of[entry.pair].add(entry.path)
    whole_pairs = set()
    for files in files_of.values():
        keys = {groups[file] for file in files}
        if len(keys) == 1 and len({hashes[file] for file in files}) >= _MANY_COPIES:
            whole_pairs |= keys
    return {path: hashes[path] if key in whole_pairs else key for path, key in groups.items()}


def _divide(
    pool: Sequence[Entry],
    keys: Mapping[Path, str],
    targets: Sequence[Split],
    seed: int,
    keep_seen: Set[Pair],
) -> list[Sample]:
    photos: dict[str, set[Pair]] = defaultdict(set)
    for entry in pool:
        if entry.path in keys:
            photos[keys[entry.path]].add(entry.pair)
    assigned = assign_splits(photos, targets, seed, keep_seen)
    # A missing file must not be what keeps a word in training. It follows its pair, to be named.
    home = {pair: split for key, split in assigned.items() for pair in photos[key]}
    home |= {p: "train" for key, split in assigned.items() if split == "train" for p in photos[key]}
    return [
        entry.placed(
            assigned[keys[entry.path]] if entry.path in keys else home.get(entry.pair, "train")
        )
        for entry in pool
    ]


def _restore(
    pool: Sequence[Entry], hashes: Mapping[Path, str], saved: Mapping[str, Split]
) -> tuple[list[Sample], str]:
    """New photos are left out, so they can neither leak a pair nor move a figure."""
    samples = []
    for entry in pool:
        if entry.path not in hashes:  # Kept, so that the check of the photos names it.
            samples.append(entry.placed(entry.split or "test"))
        elif split := saved.get(hashes[entry.path]):
            # Where the data names its own test photos, a saved split adds none to them.
            samples.append(entry.placed(entry.split if entry.split and split == "test" else split))
    note = "Using the split saved with the model."
    if new := count_photos(pool) - count_photos(samples):
        note += f" Left out {counted(new, 'photo')} that it does not list."
    made = {key for key, split in saved.items() if split != "test" or pool[0].split is None}
    if gone := len(made - set(hashes.values())):
        note += f" It has {counted(gone, 'photo')} that this dataset no longer includes."
    return samples, note


def _unseen_pairs(samples: Sequence[Sample]) -> set[Pair]:
    return {s.pair for s in samples} - {s.pair for s in samples if s.split == "train"}


def _describe(samples: Sequence[Sample], seed: int, *, carved: bool) -> str:
    unseen = counted(len(_unseen_pairs(samples)), "whole pair")
    if carved:
        moved = counted(count_photos(s for s in samples if s.split == "val"), "training photo")
        return (
            f"No val split was given, so one was made from {moved} (seed {seed}, {unseen} held "
            "out)."
        )
    return f"No split was given, so one was made (seed {seed}, {unseen} held out)."
