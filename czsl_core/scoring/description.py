"""An object's best attribute in each group, as in "dog: black, wet, running"."""

import math

import numpy as np
from numpy.typing import NDArray

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.prediction import GroupScore
from czsl_core.vocabulary import UNGROUPED, Vocabulary

_LEAST_SHARE = 0.1
"""Of the object's probability, so that a dog is given no material, however clearly one leads."""
_LEAST_SCORE = 0.5
"""Of the group's probability."""
# For each broad group, the least score at which 85% were right on validation photos, so that 80%
# should be on others. No score was enough for a condition: a clean bolt was rusty at 99%.
_LEAST_BROAD_SCORES = {"freshness": 0.6, "pose": 0.7, "preparation": 0.8, "condition": math.inf}


def describe(words: Vocabulary, probabilities: NDArray, object_: str) -> list[GroupScore]:
    """The attributes that the model believes, from the probabilities (A,) of an object's pairs.

    The best attribute comes first. If even that is in doubt, nothing is said.
    """
    shares = probabilities / probabilities.sum()
    totals = np.bincount(words.group_indices, shares)
    groups = words.groups or (UNGROUPED,) * len(shares)
    is_broad = groups == broad_vocabulary().groups
    least_scores = _LEAST_BROAD_SCORES if is_broad else {}
    always_apply = set() if is_broad else _labelled_groups(words, object_)
    description: dict[str, GroupScore] = {}
    for at in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]:
        group, score = groups[at], min(1.0, float(shares[at] / totals[words.group_indices[at]]))
        applies = shares[at] >= _LEAST_SHARE or group in always_apply
        if applies and score >= least_scores.get(group, _LEAST_SCORE):
            description.setdefault(group, GroupScore(group, words.attributes[at], score))
        elif not description:
            break
    return list(description.values())


def _labelled_groups(words: Vocabulary, object_: str) -> set[str]:
    """The groups that the object's training labels name, and in which there is a choice."""
    group_of = words.group_of
    named = {group_of[a] for a, o in words.seen if o == object_ and a in group_of}
    return {group for group in named if words.groups.count(group) > 1}
