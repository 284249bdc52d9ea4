"""few-shot: zero-shot, plus a closed-form classifier of the frozen embedding.

It trains no network, and is hard to beat with a few hundred photos.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.base import Encoding, Method, Unknown, unit
from czsl_core.methods.pair_classifier import PairClassifier, PairRows, solve
from czsl_core.methods.prompts import Kind, Prompts
from czsl_core.methods.prompts.summed import SummedPrompts
from czsl_core.methods.prompts.terms import Table, cosines
from czsl_core.methods.settings import Settings
from czsl_core.methods.statistics import PairStatistics
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary

USUAL_WEIGHTS = {"nearness": 10.0, "words": 4.0, "name": 0.7}
"""These defaults suit SigLIP. A factor for each is then fitted on held-out photos."""


@dataclass(frozen=True)
class ClassifierTable:
    rows: PairRows
    names: Table


class FewShot(Method):
    """All that it learns is in the statistics, which add up. So it can take more photos later."""

    branches = tuple(USUAL_WEIGHTS)
    has_closed_form = True
    statistics: PairStatistics

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.groups = None
        kind = SummedPrompts if settings.words == "summed" else Prompts
        self.prompts = kind(backbone, settings)

    def fit(self, embeddings: Tensor, labels: Sequence[Sequence[Pair]]) -> None:
        self.statistics = PairStatistics.of(embeddings, labels)

    @cached_property
    def classifier(self) -> PairClassifier:
        solution = self.statistics.solution or solve(
            self.statistics, self._names, self._negatives()
        )
        return PairClassifier(self.statistics, solution, self.backbone.device)

    def _names(self, pairs: Sequence[Pair]) -> Tensor:
        return self.backbone.logit_scale * self.prompts.table("pair", pairs)

    def _negatives(self) -> list[Pair]:
        """The negatives for a pair's name: all other pairs or, to save time, a sample."""
        words = self.vocabulary
        if len(words) <= MAX_SAVED_PAIRS:
            return words.pairs(np.arange(len(words)))
        return sorted(words.seen)[:: math.ceil(len(words.seen) / MAX_SAVED_PAIRS)]

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        pooled = unit(features[POOLED])
        return Encoding(dict.fromkeys(self.branches, pooled), pooled)

    def pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> ClassifierTable:
        names = self.prompts.pair_table(vocabulary, ids)
        return ClassifierTable(self.classifier.rows(vocabulary, ids), names)

    def logits(
        self,
        embeddings: Mapping[str, Tensor],
        tables: Mapping[Kind, ClassifierTable],
        unknown: Unknown | None = None,
    ) -> dict[str, Tensor]:
        photos, table = embeddings["name"], tables["pair"]
        zero_shot = self.backbone.logit_scale * cosines(photos, table.names)
        return self._weighted(photos, table.rows, zero_shot)

    def shortlist_scores(self, photos: Tensor, vocabulary: Vocabulary, zero_shot: Tensor) -> Tensor:
        """The classifier needs no text, so it can take part. A name scores its words' mean."""
        rows = self.classifier.rows(vocabulary, np.arange(len(vocabulary)))
        return reduce(Tensor.add, self._weighted(photos, rows, zero_shot / 2).values())

    def _weighted(self, photos: Tensor, rows: PairRows, zero_shot: Tensor) -> dict[str, Tensor]:
        terms = self.classifier.terms(photos, rows, zero_shot)
        return {branch: weight * terms[branch] for branch, weight in USUAL_WEIGHTS.items()}

    def shares(self) -> tuple[dict[str, float], float]:
        return dict.fromkeys(self.branches, 1.0), 0.0
