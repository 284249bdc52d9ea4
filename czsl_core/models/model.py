"""A method with its record: what is evaluated, and what predicts."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import Encoding, Method, unit
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import Record

Embeddings = dict[str, Tensor]
"""Unit embeddings (B, D): one a branch, one at TOWER and, where it is needed, one at FROZEN."""
TOWER, FROZEN = "tower", "frozen"


@dataclass(eq=False)
class Model:
    name: str
    method: Method
    record: Record
    photos: PhotoLog = field(default_factory=PhotoLog)

    @classmethod
    def zero_shot(cls, backbone: Backbone) -> "Model":
        method = ZeroShot.of(backbone)
        record = Record(
            method=ZERO_SHOT,
            backbone=backbone.name,
            backbone_fingerprint=backbone.fingerprint,
            settings=method.settings,
        )
        return cls(ZERO_SHOT, method, record)

    @property
    def backbone(self) -> Backbone:
        return self.method.backbone

    @property
    def trained(self) -> bool:
        return not isinstance(self.method, ZeroShot)

    @cached_property
    def frozen(self) -> ZeroShot:
        """The untrained model, which answers for words that this one never learned."""
        frozen = ZeroShot.of(self.backbone)
        frozen.prompts.saved_text = self.method.prompts.saved_text
        return frozen


def collect_embeddings(encoding: Encoding, features: Features) -> Embeddings:
    frozen = {FROZEN: unit(features[POOLED])} if POOLED in features else {}
    return encoding.branches | {TOWER: encoding.pooled} | frozen
