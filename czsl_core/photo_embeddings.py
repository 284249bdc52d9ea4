"""A model's embeddings of one photo, kept on disk so that a folder is encoded only once."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import Tensor

from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.data.boxes import Box
from czsl_core.data.images import content_hash
from czsl_core.methods.base import unit
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model, WithPatches, collect_embeddings
from czsl_core.photo import Photo
from czsl_core.runtime import caches

_FOCUSED = "focused"


class PhotoEmbeddings(WithPatches):
    """One photo's embeddings. The photo is opened only if the score needs more than they hold."""

    box: Box | None = None
    detected_as: str | None = None

    def __init__(
        self,
        embeddings: Embeddings,
        model: Model,
        photo: Callable[[], Photo],
        name: str | None,
        key: str | None,
    ) -> None:
        """`key` is the photo's in the `EmbeddingCache`, if it has one."""
        backbone = model.backbone
        super().__init__(embeddings, lambda _, depth: photo().features(backbone, [depth])[depth])
        self.model, self.photo, self.name, self._key = model, photo, name, key
        self._focused: dict[str, Tensor] = {}

    @classmethod
    def of(cls, photo: Photo, model: Model, key: str | None = None) -> "PhotoEmbeddings":
        own = collect_embeddings(photo.encoding(model.method), {})
        embeddings = cls(own, model, lambda: photo, photo.name, key)
        embeddings.box, embeddings.detected_as = photo.box, photo.detected_as
        return embeddings

    def __missing__(self, name: str) -> Tensor:
        """FROZEN is computed only if it is read, since with LoRA it costs more blocks."""
        if name != FROZEN:
            raise KeyError(name)
        if POOLED in self.model.method.reads:  # The method leaves the tower as it is.
            return self[TOWER]
        self[FROZEN] = unit(self.photo().features(self.model.backbone, [POOLED])[POOLED])
        return self[FROZEN]

    def focused(self, backbone: Backbone, directions: Tensor) -> Tensor:
        """The result is cached, since it is a fiftieth of the size of the patch tokens."""
        digest = hashlib.sha256(directions.cpu().numpy().tobytes()).hexdigest()
        if digest not in self._focused:
            key = self._key and f"{self._key}:{digest}"
            if not (stored := key and _read(key, backbone)):
                stored = {_FOCUSED: super().focused(backbone, directions)}
                if key:
                    _write(key, stored)
            self._focused[digest] = stored[_FOCUSED]
        return self._focused[digest]


class EmbeddingCache:
    """Entries are float32, so a prediction is the same whether or not its photo was cached."""

    def __init__(self, model: Model) -> None:
        self._names, self._backbone = (*model.method.branches, TOWER), model.backbone
        weights = model.record.files.get("weights")
        # Weights that were never saved have no digest to be named by.
        self._is_named = weights is not None or not model.trained
        digest = weights.sha256 if weights else ""
        self._model = f"branches:{model.backbone.cache_key}:{model.record.method}:{digest}"

    def key(self, source: object) -> str | None:
        """None for a photo that is not a readable file, which is never cached."""
        if not (self._is_named and isinstance(source, str | Path) and os.path.isfile(source)):  # noqa: PTH113
            return None
        try:
            return f"{self._model}:{content_hash(source)}"
        except OSError:
            return None

    def get(self, key: str) -> Embeddings | None:
        return _read(key, self._backbone)

    def put(self, key: str, embeddings: Embeddings) -> None:
        _write(key, {name: embeddings[name] for name in self._names})


def _read(key: str, backbone: Backbone) -> Embeddings | None:
    if (entry := caches.get("activations", key)) is None:
        return None
    return {name: each.to(backbone.device) for name, each in safetensors.torch.load(entry).items()}


def _write(key: str, embeddings: Embeddings) -> None:
    copies = {name: each.to("cpu", copy=True).contiguous() for name, each in embeddings.items()}
    caches.put("activations", {key: safetensors.torch.save(copies)})
