"""A method with its record: what is evaluated, and what predicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import Encoding, Method, unit
from czsl_core.methods.statistics import PairStatistics
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import Calibration, Record
from czsl_core.vocabulary import Vocabulary

Embeddings = dict[str, Tensor]
"""Unit embeddings (B, D): one a branch, one at TOWER and, where it is needed, one at FROZEN."""
TOWER, FROZEN = "tower", "frozen"
ZERO_SHOT_PRIOR_WEIGHT = 1.5
"""The prior's weight beside zero-shot's logits, chosen on validation photos."""
# Chosen on validation. A higher weight suits a small object that the user names, and a lower one
# suits the photo's subject.
_FOCUS_WEIGHT = 0.6
_PHOTOS_FOCUSED_AT_ONCE = 16
ATTRIBUTE_PRIOR, OBJECT_PRIOR = "prior.attributes", "prior.objects"
"""Among a general model's weights: log p(attribute | object), (A, O), and log p(object), (O,)."""


@dataclass(eq=False)
class Model:
    name: str
    method: Method
    record: Record
    photos: PhotoLog = field(default_factory=PhotoLog)
    statistics: PairStatistics | None = None
    weights: dict[str, Tensor] = field(default_factory=dict, repr=False)
    """The tensors as a checkpoint holds them, before any LoRA was merged."""
    backbone_source: str | None = field(default=None, repr=False)
    """What a checkpoint's backbone was loaded from. Unlike its name, this may be a local path."""

    @classmethod
    def zero_shot(cls, backbone: Backbone) -> "Model":
        method = ZeroShot.of(backbone)
        record = Record(
            task="general",
            method=ZERO_SHOT,
            backbone=backbone.name,
            backbone_fingerprint=backbone.fingerprint,
            settings=method.settings,
            calibration=Calibration(prior_weight=ZERO_SHOT_PRIOR_WEIGHT),
        )
        return cls(ZERO_SHOT, method, record)

    @property
    def backbone(self) -> Backbone:
        return self.method.backbone

    @property
    def trained(self) -> bool:
        return not isinstance(self.method, ZeroShot)

    @property
    def has_focus(self) -> bool:
        """Whether its score has the object-focused term."""
        return self.backbone.can_focus and self.record.calibration.focus_weight > 0

    @property
    def reads(self) -> set[int]:
        """The frozen outputs that the method and the score need."""
        return {*self.method.reads, *([self.backbone.depth] if self.has_focus else [])}

    @cached_property
    def broad_vocabulary(self) -> Vocabulary:
        """The built-in vocabulary, or the one of the stored prior. Added words come after it."""
        if ATTRIBUTE_PRIOR not in self.weights:
            return broad_vocabulary()
        own, (rows, columns) = self.method.vocabulary, self.weights[ATTRIBUTE_PRIOR].shape
        return Vocabulary(own.attributes[:rows], own.objects[:columns]).with_groups(own.group_of)

    def distance(self, embeddings: Embeddings) -> Tensor:
        """How far (B,) each photo lies from the nearest pair that the model has photos of."""
        assert self.statistics is not None
        return self.statistics.distances(embeddings[self.record.statistics_embedding]).amin(1)

    def with_record(self, **changes: Any) -> "Model":
        return replace(self, record=replace(self.record, **changes))

    def with_calibration(self, **changes: Any) -> "Model":
        return self.with_record(calibration=replace(self.record.calibration, **changes))

    def with_focus(self) -> "Model":
        return self.with_calibration(focus_weight=_FOCUS_WEIGHT * self.backbone.can_focus)

    def untrained(self, name: str = ZERO_SHOT) -> "Model":
        """Zero-shot on the same backbone, with the text that this checkpoint brought."""
        return replace(Model.zero_shot(self.backbone), name=name, method=self.frozen)

    @cached_property
    def frozen(self) -> ZeroShot:
        """The untrained model, which scores the words that this one was never trained on."""
        frozen = ZeroShot.of(self.backbone)
        frozen.prompts.saved_text = self.method.prompts.saved_text
        return frozen


class WithPatches(dict[str, Tensor]):
    """Embeddings whose photos' patch tokens can be read too. Those are too large to hold."""

    def __init__(
        self, embeddings: Embeddings, read_tokens: Callable[[Sequence[int], int], Tensor]
    ) -> None:
        """`read_tokens` gives the tokens (B, T, W) of some rows after a number of blocks."""
        super().__init__(embeddings)
        self.read_tokens = read_tokens

    def focused(self, backbone: Backbone, directions: Tensor) -> Tensor:
        """Unit embeddings (B, K, D) of each photo's K objects, given by their text (B, K, D)."""
        parts, every = [], range(len(directions))
        for start in every[::_PHOTOS_FOCUSED_AT_ONCE]:
            rows = slice(start, start + _PHOTOS_FOCUSED_AT_ONCE)
            tokens = self.read_tokens(every[rows], backbone.depth)
            parts.append(backbone.focus(tokens, directions[rows])[0])
        return unit(torch.cat(parts))


def collect_embeddings(encoding: Encoding, features: Features) -> WithPatches:
    frozen = {FROZEN: unit(features[POOLED])} if POOLED in features else {}
    embeddings = encoding.branches | {TOWER: encoding.pooled} | frozen
    return WithPatches(embeddings, lambda rows, depth: features[depth][list(rows)])


def select_photos(embeddings: Embeddings, rows: slice | list[int]) -> Embeddings:
    """The embeddings of some photos of a batch. If that is all of them, it is the same object."""
    every = range(len(embeddings[TOWER]))
    chosen = every[rows] if isinstance(rows, slice) else rows
    if len(chosen) == len(every) and list(chosen) == list(every):
        return embeddings
    selected = {name: values[rows] for name, values in embeddings.items()}
    if not isinstance(embeddings, WithPatches):
        return selected
    read = embeddings.read_tokens
    return WithPatches(selected, lambda own, depth: read([chosen[row] for row in own], depth))
