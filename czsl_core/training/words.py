"""Which words a model is trained with."""

import logging
from collections.abc import Set
from dataclasses import replace

from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.dataset import Dataset
from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError
from czsl_core.methods.settings import Settings
from czsl_core.models.protocol import Protocol
from czsl_core.vocabulary import Pair, Vocabulary, parse_groups

log = logging.getLogger(__name__)

MAX_TRAINED_PAIRS = 50_000


def check_pair_limit(pairs: Set[Pair]) -> None:
    if len(pairs) > MAX_TRAINED_PAIRS:
        raise UserError(
            f"{len(pairs):,} pairs with photos is past the limit of {MAX_TRAINED_PAIRS:,}: train "
            "a model for each part of the catalogue."
        )


def in_broad_words(dataset: Dataset) -> Dataset:
    """The dataset with synonyms respelled, and without the labels that the broad words lack."""
    broad, respell = broad_vocabulary(), broad_words().respell
    samples = [
        replace(s, attribute=a, object=o) for s in dataset.samples for a, o in [respell(s.pair)]
    ]
    kept = tuple(sample for sample in samples if sample.pair in broad)
    missing = {s.attribute for s in samples} - set(broad.attributes)
    missing |= {s.object for s in samples} - set(broad.objects)
    if missing:
        left_out = counted(len(samples) - len(kept), "label")
        log.info(
            "Left out %s with words that are not broad ones: %s.",
            left_out,
            some_of(sorted(missing)),
        )
    return replace(dataset, samples=kept, listed_pairs={})


def model_vocabulary(dataset: Dataset, settings: Settings, protocol: Protocol) -> Vocabulary:
    vocabulary = dataset.vocabulary
    if protocol is Protocol.GENERAL:
        vocabulary = broad_vocabulary().with_seen(vocabulary.seen)
    elif protocol is not Protocol.PUBLISHED:
        # A word with no training photo could only learn to lose: leave it to the backbone.
        attributes, objects = (sorted(set(words)) for words in zip(*vocabulary.seen, strict=True))
        vocabulary = Vocabulary.of(attributes, objects, vocabulary.seen).with_groups(dataset.groups)
    given = parse_groups(settings.groups)
    for word, group in given.items():
        if word not in vocabulary.attribute_index and word not in dataset.vocabulary.attributes:
            raise UserError(f"The group '{group}' lists '{word}', which labels no photo.")
    return vocabulary.with_groups(vocabulary.group_of | given)
