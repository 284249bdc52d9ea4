"""Which words a model is trained with."""

import logging
from dataclasses import replace

from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.dataset import Dataset
from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary, clean_words, normalise

log = logging.getLogger(__name__)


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


def model_vocabulary(dataset: Dataset, settings: Settings) -> Vocabulary:
    vocabulary = dataset.vocabulary
    if settings.vocabulary == "broad":
        vocabulary = broad_vocabulary().with_seen(vocabulary.seen)
    elif not settings.as_published:
        # A word with no training photo could only learn to lose: leave it to the backbone.
        attributes, objects = (sorted(set(words)) for words in zip(*vocabulary.seen, strict=True))
        vocabulary = Vocabulary.of(attributes, objects, vocabulary.seen)
    given: dict[str, str] = {}
    for name, _, listed in (group.partition("=") for group in settings.groups):
        for word in clean_words(listed, "attribute"):
            if word not in vocabulary.attribute_index and word not in dataset.vocabulary.attributes:
                raise UserError(f"The group '{name}' lists '{word}', which labels no photo.")
            if given.setdefault(word, normalise(name)) != normalise(name):
                raise UserError(f"'{word}' is in two groups: keep it in one.")
    return vocabulary.with_groups(vocabulary.group_of | given)
