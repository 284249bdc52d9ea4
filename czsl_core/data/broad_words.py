"""The built-in vocabulary of everyday attributes and objects, and how they combine."""

import csv
import json
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from czsl_core.runtime.paths import assets_dir
from czsl_core.vocabulary import Pair, Vocabulary


@dataclass(frozen=True)
class BroadWords:
    """The content of assets/vocabularies/broad.json."""

    attributes: dict[str, list[str]]
    """The attributes by group, such as colour or pose."""
    objects: dict[str, list[str]]
    """The objects by kind, such as animal or vehicle."""
    synonyms: dict[str, dict[str, str]]
    """Under "attribute" and "object", the listed word for each other spelling."""
    suits: dict[str, list[str]]
    """What each attribute can describe: objects, or "any KIND". These lists are model-labelled."""

    def respell(self, pair: Pair) -> Pair:
        attribute, object_ = pair
        return (
            self.synonyms["attribute"].get(attribute, attribute),
            self.synonyms["object"].get(object_, object_),
        )


@cache
def broad_words() -> BroadWords:
    return BroadWords(**json.loads((assets_dir() / "vocabularies" / "broad.json").read_bytes()))


@cache
def broad_vocabulary() -> Vocabulary:
    words = broad_words()
    groups = {word: group for group, listed in words.attributes.items() for word in listed}
    objects = sorted(word for listed in words.objects.values() for word in listed)
    return Vocabulary(tuple(sorted(groups)), tuple(objects)).with_groups(groups)


def suited_pairs() -> NDArray[np.bool_]:
    """For each built-in pair, whether the attribute can describe an object of that kind."""
    words = broad_words()
    pairs = (
        (attribute, word)
        for attribute, entries in words.suits.items()
        for entry in entries
        for word in (words.objects[entry[4:]] if entry.startswith("any ") else [entry])
    )
    return broad_vocabulary().with_seen(pairs).seen_mask


def pair_counts() -> NDArray[np.float32]:
    """For each built-in pair, how many photos' captions state it, plus one if it is a seen pair."""
    with (assets_dir() / "vocabularies" / "broad.counts.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    counts = np.zeros(len(broad_vocabulary()), dtype=np.float32)
    ids = broad_vocabulary().ids((row["attribute"], row["object"]) for row in rows)
    counts[ids] = [int(row["photos"]) for row in rows]
    return counts
