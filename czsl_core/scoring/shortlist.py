"""Choosing which pairs of a long list of new words are worth running the text tower for."""

from dataclasses import replace

import numpy as np
import torch

from czsl_core.models.model import FROZEN, Embeddings
from czsl_core.older_formats.blends import blend_shortlist_scores
from czsl_core.scoring.candidates import Candidates

SHORTLIST = 24
MAX_EXHAUSTIVE_PAIRS = 256
_OBJECTS_WITH_FIELDS = 2


def needs_shortlist(candidates: Candidates) -> bool:
    """Whether a shortlist is needed. The pairs of the model's own vocabulary are all scored."""
    grid = candidates.grid
    is_large = len(grid.vocabulary) > MAX_EXHAUSTIVE_PAIRS
    return (
        is_large and grid.embeds_new_words and not grid.vocabulary.seen_mask[candidates.ids].all()
    )


def shortlist(candidates: Candidates, photo: Embeddings, prior: torch.Tensor | None) -> Candidates:
    """The pairs whose attribute and object, each on its own, are most similar to one photo.

    A typed pair that was added to the model is always listed, since its name may mean nothing.
    """
    grid, model = candidates.grid, candidates.grid.model
    attribute, object_ = (
        model.backbone.logit_scale * photo[FROZEN] @ table.T
        for table in grid.frozen_word_tables.values()
    )
    scores = (attribute[:, :, None] + object_[:, None, :]).flatten(1)
    scores = model.method.shortlist_scores(photo[FROZEN], grid.vocabulary, scores)
    scores = blend_shortlist_scores(scores, grid, photo)
    if prior is not None:
        scores = scores + prior
    if candidates.asks_for_fields:
        return _every_value(candidates, scores[0].cpu())
    best = scores[0].cpu()[candidates.ids].topk(min(SHORTLIST, len(candidates.ids))).indices
    added = model.record.added_pairs if candidates.vocabulary_name == "typed" else ()
    added_ids = grid.vocabulary.ids(each.pair for each in added if each.pair in grid.vocabulary)
    return replace(candidates, ids=np.union1d(candidates.ids[best.numpy()], added_ids))


def _every_value(candidates: Candidates, scores: torch.Tensor) -> Candidates:
    """All the pairs of the likeliest objects, so that no value of any field is left out."""
    words = candidates.grid.vocabulary
    scores = scores.masked_fill(torch.from_numpy(~candidates.kept), -torch.inf)
    of_objects = scores.view(len(words.attributes), -1).amax(0)
    best = of_objects.topk(min(_OBJECTS_WITH_FIELDS, len(of_objects))).indices.numpy()
    return replace(candidates, ids=candidates.ids[np.isin(words.indices(candidates.ids)[1], best)])
