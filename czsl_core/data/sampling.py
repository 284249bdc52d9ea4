"""A sample of bounded size, for work whose memory must not grow with the dataset."""

from collections import Counter
from collections.abc import Sequence

from czsl_core.data.dataset import Sample
from czsl_core.data.images import content_hash

_PHOTOS_PER_WORD = 10


def bounded_sample(photos: Sequence[Sample], size: int) -> list[Sample]:
    """At most `size` of the photos, with a few of every word and the rest at random.

    The order follows the photos' content, so the folds of a dataset choose nearly the same ones,
    and find them in the cache.
    """
    taken, of_rare_words, others = Counter[tuple[int, str]](), [], []
    for photo in sorted(photos, key=lambda photo: content_hash(photo.path)):
        words = {word for label in photo.labels for word in enumerate(label) if word[1]}
        if any(taken[word] < _PHOTOS_PER_WORD for word in words):
            of_rare_words.append((min(taken[word] for word in words), photo))
            taken.update(words)
        else:
            others.append(photo)
    # Every word's first photo comes before any word's second.
    of_rare_words.sort(key=lambda item: item[0])
    return [*(photo for _, photo in of_rare_words), *others][:size]
