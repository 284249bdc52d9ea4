"""The say that a detector has in naming the thing that it found."""

import math

import numpy as np
from numpy.typing import NDArray

from czsl_core.data.broad_words import broad_words
from czsl_core.vocabulary import Vocabulary

# A box alone loses its context: a man with a hot dog is a hot dog, and a small car is a wall. The
# detector is often wrong too, so a model that is surer than this overrules it.
_ODDS = 100


def objects_meant_by(name: str) -> set[str]:
    """The detector finds people well, and tells a man from a woman or a child badly."""
    people = {"person", *broad_words().objects["person"]} - {"crowd"}
    return people if name in people else {name}


def detected_name_term(words: Vocabulary, ids: NDArray[np.int64], name: str) -> NDArray[np.float32]:
    """What the detector's name adds to the logit of each of these pairs."""
    is_meant = np.isin(words.objects, list(objects_meant_by(name)))
    return np.where(is_meant[words.indices(ids)[1]], np.float32(math.log(_ODDS)), np.float32(0))
