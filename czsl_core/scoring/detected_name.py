"""The say that a detector has in naming the thing that it found."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from czsl_core.data.broad_words import broad_words
from czsl_core.scoring.candidates import Candidates
from czsl_core.scoring.scorer import Scores
from czsl_core.vocabulary import Vocabulary

# A box alone loses its context: a man with a hot dog is a hot dog, and a small car is a wall. The
# detector is often wrong too, so a model that is surer than this overrules it.
_ODDS = 100
DETECTOR = "detector"


def objects_meant_by(name: str) -> set[str]:
    """The detector finds people well, and tells a man from a woman or a child badly."""
    people = {"person", *broad_words().objects["person"]} - {"crowd"}
    return people if name in people else {name}


def with_detected_name(scores: Scores, candidates: Candidates, name: str) -> Scores:
    words, broad = candidates.grid.vocabulary, candidates.grid.model.broad_vocabulary
    if candidates.vocabulary_name == "model" and not words.same_words(broad):
        return scores  # A model knows its own words better than a detector does.
    term = detected_name_term(words, candidates.ids, name)
    return replace(scores, logits=scores.logits + term, terms=scores.terms | {DETECTOR: term})


def detected_name_term(words: Vocabulary, ids: NDArray[np.int64], name: str) -> NDArray[np.float32]:
    """What the detector's name adds to the logit of each of these pairs.

    A pair that only repeats its object, such as "glass wine glass", gains nothing.
    """
    term = np.zeros((len(words.attributes), len(words.objects)), dtype=np.float32)
    for object_ in objects_meant_by(name) & words.object_index.keys():
        says_more = ~np.isin(words.attributes, object_.split())
        term[says_more, words.object_index[object_]] = math.log(_ODDS)
    return term.flatten()[ids]
