"""A list of candidate pairs with their text embeddings, computed once for all photos."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.runtime.indexing import Selection, selection
from czsl_core.scoring.pair_grid import Ids, PairGrid
from czsl_core.scoring.terms import ZeroShotLogits


class EmbeddedPairs:
    """The method scores the pairs `learned_ids`, whose words are all the model's own."""

    def __init__(self, grid: PairGrid, ids: Ids) -> None:
        self.grid, self.ids, self.model = grid, ids, grid.model
        is_learned = grid.is_learned(ids)
        self.are_all_learned = bool(is_learned.all())
        self.learned_columns = self._select(np.flatnonzero(is_learned))
        self.learned_ids = ids[is_learned]
        self._wanted: Selection = slice(None)
        if grid.trained_words is not None and is_learned.any():
            # Untrained words are weighed against all the learned pairs, whichever are candidates.
            self.learned_ids = np.flatnonzero(grid.is_learned(np.arange(len(grid.vocabulary))))
            self._wanted = self._select(self.learned_ids.searchsorted(ids[is_learned]))
        attributes, objects = grid.vocabulary.indices(self.learned_ids)
        self.word_rows = {
            "attribute": self.tensor(grid.attribute_rows[attributes]),
            "object": self.tensor(grid.object_rows[objects]),
        }
        """For each learned pair, the position of its word among the grid's learned words."""
        self.own_rows = {kind: self.tensor(rows) for kind, rows in grid.own_rows.items()}
        self.tables = grid.method_tables(self.learned_ids) if is_learned.any() else None
        self.zero_shot = ZeroShotLogits(grid, ids)
        self.learned_zero_shot = ZeroShotLogits(grid, self.learned_ids)

    def as_candidates(self, learned: Tensor, others: float = 0.0) -> Tensor:
        """From values (B, learned pairs) to values (B, candidates)."""
        if self.are_all_learned:
            return learned[:, self._wanted]
        values = learned.new_full((len(learned), len(self.ids)), others)
        values[:, self.learned_columns] = learned[:, self._wanted]
        return values

    def tensor(self, values: NDArray) -> Tensor:
        return torch.tensor(values, device=self.model.backbone.device)

    def _select(self, positions: Ids) -> Selection:
        return selection(positions, self.model.backbone.device)
