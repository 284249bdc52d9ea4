"""A model's embeddings of photo files, kept on disk so that a folder is encoded only once."""

import os
from pathlib import Path

import safetensors.torch

from czsl_core.data.images import content_hash
from czsl_core.models.model import TOWER, Embeddings, Model
from czsl_core.runtime import caches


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
        if (entry := caches.get("activations", key)) is None:
            return None
        stored = safetensors.torch.load(entry)
        return {name: stored[name].to(self._backbone.device) for name in self._names}

    def put(self, key: str, embeddings: Embeddings) -> None:
        rows = {name: embeddings[name].to("cpu", copy=True) for name in self._names}
        caches.put("activations", {key: safetensors.torch.save(rows)})
