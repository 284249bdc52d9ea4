"""An object's best attribute in each group, as in "dog: black, wet, running"."""

import math
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_core.prediction import FieldScore, GroupScore
from czsl_core.vocabulary import UNGROUPED, Vocabulary, plain_word

_LEAST_SHARE = 0.1
"""Of the object's probability, so that a dog is given no material, however clearly one leads."""
_LEAST_SCORE = 0.5
"""Of the group's probability."""
# For each broad group, the least score at which 85% were right on validation photos, so that 80%
# should be on others. No score was enough for a condition: a clean bolt was rusty at 99%.
_LEAST_BROAD_SCORES = {"freshness": 0.6, "pose": 0.7, "preparation": 0.8, "condition": math.inf}


class FieldReading(NamedTuple):
    """One photo's, with a value (F,) for each field."""

    words: Tensor
    """The position of the best among the field's `values`."""
    scores: Tensor
    is_believed: Tensor
    shares: Tensor
    """Of the object's probability, over all the groups."""


class Fields:
    """Each group of attributes is a field, and so are the objects if they came from a column."""

    def __init__(
        self,
        words: Vocabulary,
        fitted: Mapping[str, float] | None = None,
        object_field: str = "",
        *,
        is_broad: bool,
    ) -> None:
        """`fitted` has the least scores from held-out photos. A catalogue's field needs one."""
        self.words, self.object_field, self.are_fitted = words, object_field, bool(fitted)
        self.groups = sorted(set(words.groups or [UNGROUPED]))
        self.names = [*self.groups, object_field] if object_field else self.groups
        least = _LEAST_BROAD_SCORES if is_broad else fitted or {}
        unfitted = math.inf if object_field and fitted is not None else _LEAST_SCORE
        self._least_scores = torch.tensor([least.get(name, unfitted) for name in self.names])
        members = words.group_indices == np.arange(len(self.groups))[:, None]  # (G, A)
        # A group applies to an object whose training labels name it, if there was a choice in it.
        seen = words.seen_mask.reshape(len(words.attributes), -1)
        applies = np.stack([seen[own].any(0) & (own.sum() > 1) for own in members], 1)  # (O, G)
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

    def read(self, grid: Tensor) -> FieldReading:
        """From one photo's probabilities (A, O), for the object of its best pair."""
        object_ = grid.amax(0).argmax(0, keepdim=True)
        own = grid.index_select(1, object_)[:, 0]
        in_groups = own * self._members / own.sum()
        shares, best = in_groups.max(1)
        words = self._positions.gather(1, best[:, None])[:, 0]
        scores = shares / in_groups.sum(1).clamp_min(torch.finfo(grid.dtype).tiny)
        applies = self._labelled.index_select(0, object_)[0]
        if not self.are_fitted:
            applies = applies | (shares >= _LEAST_SHARE)
        if self.object_field:
            words, scores = torch.cat([words, object_]), torch.cat([scores, own.sum()[None]])
            applies = torch.cat([applies, applies.new_ones(1)])
        scores = scores.clamp_max(1)
        return FieldReading(words, scores, applies & (scores >= self._least_scores), shares)

    def answers(self, reading: FieldReading, *, is_familiar: bool) -> dict[str, FieldScore]:
        """None is sure for a photo that is unlike the training photos."""
        if not self.words.groups:
            return {}
        rows = zip(self.names, *(values.tolist() for values in reading[:3]), strict=True)
        return {
            name: FieldScore(self.values[name][word], score, is_believed and is_familiar)
            for name, word, score, is_believed in rows
            if score > 0
        }

    def description(self, reading: FieldReading) -> list[GroupScore]:
        """The attributes that are believed, the likeliest first.

        Without fitted thresholds, nothing is said if even that one is in doubt.
        """
        order = reading.shares.argsort(descending=True, stable=True).tolist()
        words, scores, is_believed = (values.tolist() for values in reading[:3])
        if not (self.are_fitted or is_believed[order[0]]):
            return []
        return [
            GroupScore(self.groups[at], self._attributes[at][words[at]], scores[at])
            for at in order
            if is_believed[at] and scores[at] > 0
        ]
