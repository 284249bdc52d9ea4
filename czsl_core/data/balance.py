"""Giving each of a dataset's sources the same weight."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from czsl_core.data.dataset import Sample


def balance_sources(photos: Sequence[Sample], random: np.random.Generator) -> NDArray[np.int64]:
    """An epoch's photos: every one, with the smaller sources repeated to the largest's size."""
    by_source = defaultdict(list)
    for index, photo in enumerate(photos):
        by_source[photo.source].append(index)
    size = max(map(len, by_source.values()))
    parts = [np.resize(random.permutation(indices), size) for indices in by_source.values()]
    return parts[0] if len(parts) == 1 else random.permutation(np.concatenate(parts))
