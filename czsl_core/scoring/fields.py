"""An object's best attribute in each group, as in "dog: black, wet, running"."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_core.prediction import FieldScore, GroupScore
from czsl_core.vocabulary import UNGROUPED, Vocabulary, plain_word

_MIN_SHARE = 0.1
"""The minimum share of the object's probability.

It keeps a dog from being given a material, however clearly one material leads.
"""
_DEFAULT_THRESHOLD = 0.5
"""The minimum share of the group's probability."""
_TYPED_THRESHOLD = 0.9
"""Zero-shot is overconfident among values that a user typed."""
# For each built-in group, the score from which 85% were right on validation photos, so that 80%
# should be on others. No score was enough for a condition: a clean bolt was rusty at 99%.
_BROAD_THRESHOLDS = {"freshness": 0.6, "pose": 0.7, "preparation": 0.8, "condition": math.inf}
# Where cells hold several values, they share the field's probability. On held-out photos, a second
# value with this share was right more often than not.
_MIN_OTHER_SCORE = 0.3


class FieldReading(NamedTuple):
    """Each tensor but the last has the shape (photos, fields)."""

    words: Tensor
    """The position of the best value among the field's `values`."""
    scores: Tensor
    is_confident: Tensor
    shares: Tensor
    """The value's share of the object's probability, over all the groups."""
    attribute_scores: Tensor
    """(photos, attributes) each one's probability within its group."""


class FieldReader:
    """Each group of attributes is a field, and so are the objects if they came from a column."""

    def __init__(
        self,
        words: Vocabulary,
        *,
        is_broad: bool = False,
        object_field: str = "",
        thresholds: Mapping[str, float] | None = None,
        other_value_thresholds: Mapping[str, float] | None = None,
        are_typed: bool = False,
    ) -> None:
        """If `thresholds` were fitted on held-out photos, a field with none is never confident.

        The fields in `other_value_thresholds` may have several values. Fields that `are_typed` by
        the user are taken to suit every object.
        """
        self.words, self.object_field, self.are_fitted = words, object_field, bool(thresholds)
        self._other_thresholds, self._always_apply = other_value_thresholds or {}, are_typed
        self.groups = sorted(set(words.groups or [UNGROUPED]))
        self.names = [*self.groups, object_field] if object_field else self.groups
        known = _BROAD_THRESHOLDS if is_broad else thresholds or {}
        unfitted = _TYPED_THRESHOLD if are_typed else _DEFAULT_THRESHOLD
        default = unfitted if thresholds is None else math.inf
        self._thresholds = torch.tensor([known.get(name, default) for name in self.names])
        members = words.group_indices == np.arange(len(self.groups))[:, None]  # (G, A)
        # A group applies to an object whose training labels name it, if there was a choice in it.
        seen = words.seen_mask.reshape(len(words.attributes), -1)
        named = seen | (self.are_fitted & ~seen.any(0))  # Nothing is known of such an object.
        applies = np.stack([named[own].any(0) & (own.sum() > 1) for own in members], 1)  # (O, G)
        self._members = torch.from_numpy(members)
        self._positions = (self._members.cumsum(1) - 1).clamp_min(0)
        self._attributes = [[*compress(words.attributes, own)] for own in members]
        self.values = {
            group: [plain_word(attribute, group) for attribute in own]
            for group, own in zip(self.groups, self._attributes, strict=True)
        }
        """Each field's words, as its column holds them."""
        if object_field:
            self.values[object_field] = list(words.objects)
        self._labelled = torch.from_numpy(applies & bool(words.groups and not is_broad))

    def with_min_score(self, min_score: float | None) -> "FieldReader":
        """A reader that has this one threshold in place of its own, if one is given."""
        if min_score is None:
            return self
        other = copy(self)
        other._thresholds = torch.full_like(self._thresholds, min_score)
        other._other_thresholds = dict.fromkeys(self._other_thresholds, min_score)
        other._always_apply = self._always_apply or self.are_fitted
        return other

    def read(self, objects: Tensor, probabilities: Tensor) -> FieldReading:
        """From each photo's object (B,), and the probabilities (B, A) of that object's pairs."""
        total = probabilities.sum(1, keepdim=True)
        in_groups = (probabilities / total)[:, None] * self._members  # (B, G, A)
        shares, best = in_groups.max(2)
        words = self._positions.T.gather(0, best)
        totals = in_groups.sum(2).clamp_min(torch.finfo(shares.dtype).tiny)
        scores, attribute_scores = shares / totals, (in_groups / totals[..., None]).sum(1)
        applies = self._labelled.index_select(0, objects)
        if self._always_apply:
            applies = torch.ones_like(applies)
        elif not self.are_fitted:
            applies = applies | (shares >= _MIN_SHARE)
        if self.object_field:
            words, scores = torch.cat([words, objects[:, None]], 1), torch.cat([scores, total], 1)
            applies = torch.cat([applies, applies.new_ones(len(applies), 1)], 1)
        scores = scores.clamp_max(1)
        is_confident = applies & (scores >= self._thresholds)
        return FieldReading(words, scores, is_confident, shares, attribute_scores)

    def answers(
        self, reading: FieldReading, row: int, *, is_recognised: bool
    ) -> dict[str, FieldScore]:
        """One photo's fields. None is confident if the photo is out of distribution."""
        if not self.words.groups:
            return {}
        fields = zip(self.names, *(values[row].tolist() for values in reading[:3]), strict=True)
        best = {
            name: FieldScore(self.values[name][word], score, is_confident and is_recognised)
            for name, word, score, is_confident in fields
            if score > 0
        }
        scores = reading.attribute_scores[row]
        return {name: self._with_others(name, said, scores) for name, said in best.items()}

    def _with_others(self, name: str, best: FieldScore, attribute_scores: Tensor) -> FieldScore:
        if (threshold := self._other_thresholds.get(name)) is None:
            return best
        scores = attribute_scores[self._members[self.groups.index(name)]].tolist()
        others = [
            FieldScore(value, score, best.sure and score >= threshold)
            for score, value in sorted(zip(scores, self.values[name], strict=True), reverse=True)
            if score >= _MIN_OTHER_SCORE and value != best.value
        ]
        return replace(best, others=others)

    def description(self, reading: FieldReading, row: int) -> list[GroupScore]:
        """One photo's confident attributes, the likeliest first.

        Without fitted thresholds, the list is empty if even the top-1 pair's attribute is not
        confident.
        """
        order = reading.shares[row].argsort(descending=True, stable=True).tolist()
        words, scores, is_confident = (values[row].tolist() for values in reading[:3])
        if not (self.are_fitted or is_confident[order[0]]):
            return []
        return [
            GroupScore(self.groups[at], self._attributes[at][words[at]], scores[at])
            for at in order
            if is_confident[at] and scores[at] > 0
        ]
