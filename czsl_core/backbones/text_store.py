"""Text embeddings, computed once for each set of weights and then remembered."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.runtime import caches, progress
from czsl_core.runtime.paths import assets_dir

Embeddings = dict[str, NDArray[np.float16]]
"""Keyed by "weights' fingerprint:prompt"."""


def embed_once(
    keys: Sequence[str],
    embed: Callable[[list[int]], Tensor],
    *,
    width: int,
    chunk: int,
    saved_text: Mapping[str, NDArray[np.float16]],
    runtime: str = "",
) -> Tensor:
    """The embedding of each key, (N, D) in float16. `embed` is given the rows not yet known.

    Fresh rows are rounded as stored ones are, so a first run sees what later ones will. A row's
    last bit can depend on the batch that it was first computed in, and so on earlier jobs.
    Each `runtime` has its own entries in the cache, but all read the saved and the shipped rows.
    """
    table, missing = np.empty((len(keys), width), dtype=np.float16), []
    for row, key in enumerate(keys):
        if (known := recall(key, saved_text, runtime)) is None:
            missing.append(row)
        else:
            table[row] = known
    if missing:
        with progress.stage("embedding words", len(missing), "prompt") as advance:
            for start in range(0, len(missing), chunk):
                rows = missing[start : start + chunk]
                table[rows] = embed(rows).cpu().numpy()
                caches.put("text", {runtime + keys[row]: table[row].tobytes() for row in rows})
                advance(len(rows))
    return torch.from_numpy(table)


def recall(
    key: str, saved_text: Mapping[str, NDArray[np.float16]], runtime: str
) -> NDArray[np.float16] | None:
    for source in (saved_text, _shipped()):
        if key in source:
            return source[key]
    stored = caches.get("text", runtime + key)
    return None if stored is None else np.frombuffer(stored, dtype=np.float16)


def pack(embeddings: Embeddings) -> bytes:
    keys = np.frombuffer(json.dumps(list(embeddings)).encode(), dtype=np.uint8)
    return safetensors.numpy.save({"keys": keys, "rows": np.stack(list(embeddings.values()))})


def unpack(content: bytes) -> Embeddings:
    tensors = safetensors.numpy.load(content)
    return dict(zip(json.loads(tensors["keys"].tobytes()), tensors["rows"], strict=True))


def without_shipped(embeddings: Embeddings) -> Embeddings:
    return {key: row for key, row in embeddings.items() if key not in _shipped()}


def shipped_file() -> Path:
    return assets_dir() / "vocabularies" / "broad.safetensors"


@cache
def _shipped() -> Embeddings:
    return unpack(shipped_file().read_bytes()) if shipped_file().exists() else {}
