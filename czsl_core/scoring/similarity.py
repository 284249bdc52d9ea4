"""Feasibility from similarity to the seen pairs, after CompCos (Mancini and others, 2021)."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def similarity_feasibility(attributes: Floats, objects: Floats, seen: NDArray[np.bool_]) -> Floats:
    """(A, O) from unit word embeddings (A, D) and (O, D), and the seen pairs (A, O).

    The mean of two numbers: the object's highest similarity to the other objects seen with the
    attribute, and the same the other way round. Where one has nothing to compare with, the other
    stands alone; where both have nothing, the result is NaN.
    """
    by_object, by_attribute = (
        _nearest_partner(objects, seen),
        _nearest_partner(attributes, seen.T).T,
    )
    return (np.fmin(by_object, by_attribute) + np.fmax(by_object, by_attribute)) / 2


def _nearest_partner(words: Floats, seen: NDArray[np.bool_]) -> Floats:
    """For each row of `seen` and each word, the highest similarity to another word in that row."""
    similarity = words @ words.T
    np.fill_diagonal(similarity, np.nan)
    return np.stack([np.fmax.reduce(similarity[row], axis=0, initial=np.nan) for row in seen])
