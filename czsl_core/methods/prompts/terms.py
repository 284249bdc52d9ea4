"""Pair embeddings composed from one term a word, so that any pair is scored with no text tower.

A pair's embedding is close to its attribute's term plus its object's term. A low-rank product
adds what the two words mean only together.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.backbones.base import Backbone
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.runtime.indexing import Selection
from czsl_core.runtime.paths import assets_dir
from czsl_core.vocabulary import Vocabulary

RANK = 96
_ROWS_AT_ONCE = 1_024
# With fewer pairs than this, embedding them is quicker than scoring the whole grid.
_FEW_PAIRS_PER_PHOTO = 64
_STEPS, _RATE, _DECAY = 600, 0.02, 0.1


@dataclass(frozen=True)
class WordTerms:
    attributes: Tensor  # (A, D)
    objects: Tensor  # (O, D)
    attribute_factors: Tensor  # (A, R)
    object_factors: Tensor  # (O, R)
    mixing: Tensor  # (R, D)

    @classmethod
    def zeros(cls, vocabulary: Vocabulary, width: int) -> "WordTerms":
        rows, columns = len(vocabulary.attributes), len(vocabulary.objects)
        shapes = (rows, width), (columns, width), (rows, RANK), (columns, RANK), (RANK, width)
        return cls(*map(torch.zeros, shapes))

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def shifted(self, attributes: Tensor, objects: Tensor) -> "WordTerms":
        """The terms with learned offsets (A, D) and (O, D) added."""
        return replace(
            self, attributes=self.attributes + attributes, objects=self.objects + objects
        )

    def embed(self, attributes: Tensor, objects: Tensor) -> Tensor:
        """The embeddings (N, D), not yet of unit length, of the pairs with these word indices."""
        product = self.attribute_factors[attributes] * self.object_factors[objects]
        return self.attributes[attributes] + self.objects[objects] + product @ self.mixing

    def cosines(self, photos: Tensor) -> Tensor:
        """Unit embeddings (B, D) against every pair, (B, A * O), with no pair's embedding made."""
        sums = (photos @ self.attributes.T)[:, :, None] + (photos @ self.objects.T)[:, None]
        weighted = (photos @ self.mixing.T)[:, None] * self.attribute_factors
        return ((sums + weighted @ self.object_factors.T) / self.lengths).flatten(1)

    @cached_property
    def lengths(self) -> Tensor:
        """The length (A, O) of every pair's embedding, from |a + o + p|^2 multiplied out."""
        a, o, u, v, mixing = self.tensors().values()
        squares = a.square().sum(1)[:, None] + o.square().sum(1) + 2 * a @ o.T
        squares += 2 * (u * (a @ mixing.T)) @ v.T + 2 * u @ (v * (o @ mixing.T)).T
        gram = mixing @ mixing.T
        squares += torch.stack([((row * v) @ gram * (row * v)).sum(1) for row in u])
        return squares.sqrt()


@dataclass(frozen=True)
class ComposedTable:
    """Stands for the table (N, D) of the pairs `ids`, which could take hundreds of megabytes."""

    terms: WordTerms
    ids: Selection


Table = Tensor | ComposedTable


def cosines(photos: Tensor, table: Table) -> Tensor:
    """Unit embeddings (B, D) against each row of a table, (B, N)."""
    if isinstance(table, ComposedTable):
        if isinstance(table.ids, Tensor) and len(table.ids) < _FEW_PAIRS_PER_PHOTO * len(photos):
            return photos @ rows_of(table, torch.arange(len(table.ids), device=photos.device)).T
        return table.terms.cosines(photos)[:, table.ids]
    if table.dtype != torch.half:
        return photos @ table.T
    # Filled in place: a list of small results would pin each float32 copy's memory between them.
    result = photos.new_empty(len(photos), len(table))
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        result[:, rows] = photos @ table[rows].float().T
    return result


def rows_of(table: Table, rows: Tensor) -> Tensor:
    """The unit embeddings (..., D) of some rows (...) of a table."""
    if not isinstance(table, ComposedTable):
        return table[rows].float()
    lengths, count = table.terms.lengths.flatten(), len(table.terms.objects)
    ids = torch.arange(len(lengths), device=rows.device)[table.ids][rows]
    return table.terms.embed(ids // count, ids % count) / lengths[ids][..., None]


def sample_pairs(
    vocabulary: Vocabulary, partners: int, among: NDArray[np.bool_] | None = None
) -> NDArray[np.int64]:
    """The ids of so many random pairs of each word, from all the pairs or from a mask of them."""
    allowed = np.ones(len(vocabulary), dtype=bool) if among is None else among
    draws = np.random.default_rng(0).random(len(vocabulary)) + ~allowed
    draws = draws.reshape(len(vocabulary.attributes), -1)
    rank = np.minimum(draws.argsort(0).argsort(0), draws.argsort(1).argsort(1))
    return np.flatnonzero(allowed & (rank.ravel() < partners))


@torch.enable_grad()
def fit_terms(vocabulary: Vocabulary, ids: NDArray[np.int64], truth: Tensor) -> WordTerms:
    """Least squares on the true embeddings (N, D) of the pairs `ids`."""
    rows, columns = (torch.from_numpy(each).to(truth.device) for each in vocabulary.indices(ids))
    random = torch.Generator().manual_seed(0)
    tensors = []
    for name, zeros in WordTerms.zeros(vocabulary, truth.shape[1]).tensors().items():
        noise = 0.1 * torch.randn(zeros.shape, generator=random)
        tensors.append((noise if name.endswith("factors") else zeros).to(truth.device))
    terms = WordTerms(*(tensor.requires_grad_() for tensor in tensors))
    optimizer = torch.optim.Adam(tensors)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=_STEPS)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        error = (terms.embed(rows, columns) - truth).square().sum()
        # A little decay keeps the product from memorising a sample of the pairs.
        (error + _DECAY * sum(tensor.square().sum() for tensor in tensors[2:])).backward()
        optimizer.step()
        schedule.step()
    return WordTerms(*(tensor.detach() for tensor in tensors))


def shipped_terms_file(backbone: Backbone) -> Path:
    return assets_dir() / "vocabularies" / f"broad.terms-{backbone.fingerprint}.safetensors"


def shipped_terms(backbone: Backbone, vocabulary: Vocabulary) -> WordTerms | None:
    """The terms that come with the package, if they are for this backbone and these words."""
    return _read_terms(backbone) if vocabulary.same_words(broad_vocabulary()) else None


@cache
def _read_terms(backbone: Backbone) -> WordTerms | None:
    if not (path := shipped_terms_file(backbone)).exists():
        return None
    stored = safetensors.torch.load_file(path)
    return WordTerms(**{name: t.to(backbone.device).float() for name, t in stored.items()})
