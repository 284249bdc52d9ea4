"""What a model keeps of its training photos: each pair's mean embedding, and their spread.

These add up, so photos can be added to a model without the ones that it was trained on.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import safetensors.torch
import torch
from torch import Tensor

from czsl_core.vocabulary import Pair

_MAX_DIRECTIONS, _ROWS_AT_ONCE = 128, 4_096
# Few photos say little about a covariance, so this many times its mean variance is added to it.
_SHRINKAGE = 3.0
_SOLUTION = "solution."

Solution = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class PairStatistics:
    pairs: tuple[Pair, ...]
    counts: Tensor
    """(P,) photos of each pair."""
    means: Tensor
    """(P, D) of unit embeddings."""
    directions: Tensor
    """(R, D) the main ways in which photos differ from their pair's mean, scaled by how much."""
    scatter: Tensor
    """The sum of the squared differences, in all directions."""
    solution: Solution = field(default_factory=dict)
    """What few-shot solved from exactly these, kept so that a large model loads quickly."""

    @classmethod
    def of(cls, embeddings: Tensor, labels: Sequence[Sequence[Pair]]) -> "PairStatistics":
        """Compute the statistics from unit embeddings (N, D) and each photo's labels.

        Only labels with both an attribute and an object count.
        """
        stated = ((row, pair) for row, own in enumerate(labels) for pair in own if all(pair))
        photos, pairs = zip(*stated, strict=True)
        rows = embeddings.cpu()[list(photos)]
        return _pool(pairs, torch.ones(len(rows)), rows, rows[:0], torch.zeros(()))

    def __add__(self, other: "PairStatistics") -> "PairStatistics":
        return _pool(
            self.pairs + other.pairs,
            torch.cat([self.counts, other.counts]),
            torch.cat([self.means, other.means]),
            torch.cat([self.directions, other.directions]),
            self.scatter + other.scatter,
        )

    def commonest(self, limit: int, min_photos: int) -> "PairStatistics | None":
        """The statistics of the pairs with the most photos, or None if no pair has enough."""
        order = self.counts.argsort(descending=True, stable=True)[:limit]
        rows = order[self.counts[order] >= min_photos].sort().values
        pairs = tuple(self.pairs[row] for row in rows.tolist())
        kept = PairStatistics(
            pairs, self.counts[rows], self.means[rows], self.directions, self.scatter
        )
        return kept if pairs else None

    def whiten(self, embeddings: Tensor) -> Tensor:
        """Play down the directions in which photos of one pair differ: lighting, angle, clutter."""
        axes, damping = (tensor.to(embeddings.device) for tensor in self._whitening)
        return embeddings - (embeddings @ axes.T * damping) @ axes

    def distances(self, embeddings: Tensor) -> Tensor:
        """Squared Mahalanobis distances (B, P), allowing for the error of a mean of few photos."""
        photos = self.whiten(embeddings)
        means, mean_squares = (tensor.to(embeddings.device) for tensor in self.whitened_means)
        squares = photos.square().sum(1, True) - 2 * photos @ means.T + mean_squares
        return squares / (1 + 1 / self.counts.to(embeddings.device))

    @cached_property
    def _whitening(self) -> tuple[Tensor, Tensor]:
        variances = self.directions.square().sum(1)
        floor = _SHRINKAGE * self.scatter / self.means.shape[1]
        return self.directions / variances.sqrt()[:, None], 1 - (floor / (floor + variances)).sqrt()

    @cached_property
    def whitened_means(self) -> tuple[Tensor, Tensor]:
        """The whitened means, with their squared lengths."""
        means = self.whiten(self.means)
        return means, means.square().sum(1)

    def to_bytes(self) -> bytes:
        names = torch.frombuffer(bytearray(json.dumps(self.pairs).encode()), dtype=torch.uint8)
        halves = {"means": self.means.half(), "directions": self.directions.half().contiguous()}
        solution = {_SOLUTION + name: t.contiguous().clone() for name, t in self.solution.items()}
        return safetensors.torch.save(
            {"pairs": names, "counts": self.counts, "scatter": self.scatter, **halves, **solution}
        )

    @classmethod
    def from_bytes(cls, content: bytes, width: int) -> "PairStatistics":
        """Raises ValueError unless they are whole, and of embeddings of this width."""
        tensors = safetensors.torch.load(content)
        pairs = tuple((a, o) for a, o in json.loads(tensors.pop("pairs").numpy().tobytes()))
        solved = [name for name in tensors if name.startswith(_SOLUTION)]
        solution = {name.removeprefix(_SOLUTION): tensors.pop(name) for name in solved}
        found = cls(pairs, **{name: t.float() for name, t in tensors.items()}, solution=solution)
        shapes = found.counts.shape, found.means.shape, found.directions.shape[1:]
        if not pairs or shapes != ((len(pairs),), (len(pairs), width), (width,)):
            raise ValueError("the statistics do not fit the model")
        return found


def _pool(
    pairs: Sequence[Pair], counts: Tensor, means: Tensor, directions: Tensor, scatter: Tensor
) -> PairStatistics:
    """Join groups of photos, of which several may show one pair."""
    row_of = {pair: row for row, pair in enumerate(sorted(set(pairs)))}
    rows = torch.tensor([row_of[pair] for pair in pairs])
    totals = torch.zeros(len(row_of)).index_add(0, rows, counts)
    shares = torch.sparse_coo_tensor(
        torch.stack([rows, torch.arange(len(rows))]), counts / totals[rows], check_invariants=True
    )
    pooled = shares @ means
    spread = directions
    for part in torch.arange(len(rows)).split(_ROWS_AT_ONCE):
        differences = counts[part, None].sqrt() * (means[part] - pooled[rows[part]])
        spread, scatter = torch.cat([spread, differences]), scatter + differences.square().sum()
        if len(spread) > spread.shape[1]:  # As many rows as columns have the same covariance.
            spread = torch.linalg.qr(spread, mode="r").R
    _, sizes, axes = torch.linalg.svd(spread, full_matrices=False)
    # With every direction, the embeddings of a few photos could be worked out again.
    rank = min(_MAX_DIRECTIONS, (int(totals.sum()) - len(totals)) // 2, int((sizes > 1e-3).sum()))
    directions = (sizes[:, None] * axes)[:rank]
    return PairStatistics(tuple(row_of), totals, pooled, directions, scatter)
