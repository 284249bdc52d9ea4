"""An object's best attribute in each group, as in "dog: black, wet, running"."""

import numpy as np
from numpy.typing import NDArray

from czsl_core.prediction import GroupScore
from czsl_core.vocabulary import UNGROUPED, Vocabulary

# A group is named if it holds this share of the object's probability, so that a dog is given no
# material, and if its best attribute is at least this likely within it.
_LEAST_GROUP_SHARE, _LEAST_SCORE = 0.08, 0.5
_LEAST_LOG_PRIOR = -4.5
"""Beside that of the object's most plausible attribute."""


def describe(
    words: Vocabulary,
    probabilities: NDArray,
    attribute_branch: NDArray | None = None,
    log_prior: NDArray | None = None,
) -> list[GroupScore]:
    """From the probabilities (A,) of one object's pairs, with the likeliest group first.

    A model with an attribute branch has learned which groups a label would name, so that
    branch's probabilities (A,) have half the say in which groups apply. With the
    object's `log_prior` (A,), an implausible attribute is named only if it is the best of all.
    """
    shares = probabilities / probabilities.sum()
    totals = group_shares = np.bincount(words.group_indices, shares)
    if attribute_branch is not None:
        group_shares = (totals + np.bincount(words.group_indices, attribute_branch)) / 2
    description = []
    for group in np.argsort(-group_shares, kind="stable"):
        if group_shares[group] < _LEAST_GROUP_SHARE:
            break
        best = np.where(words.group_indices == group, shares, 0).argmax()
        is_odd = log_prior is not None and log_prior[best] - log_prior.max() < _LEAST_LOG_PRIOR
        if is_odd and best != shares.argmax():
            continue
        if (score := min(1.0, float(shares[best] / max(totals[group], 1e-300)))) >= _LEAST_SCORE:
            name = words.groups[best] if words.groups else UNGROUPED
            description.append(GroupScore(name, words.attributes[best], score))
    return description
