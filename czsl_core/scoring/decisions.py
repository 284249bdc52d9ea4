"""From a batch's logits to its probabilities, confidence and fields, all as tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from czsl_core.models.record import ConfidenceThresholds
from czsl_core.scoring.candidates import Candidates
from czsl_core.scoring.confidence import Checks, reaches_thresholds
from czsl_core.scoring.fields import FieldReader, FieldReading
from czsl_core.scoring.out_of_distribution import InDistribution
from czsl_core.scoring.scorer import Scores


@dataclass(frozen=True)
class Criteria:
    """What the predictions for a batch of photos must meet to be confident."""

    thresholds: ConfidenceThresholds
    fields: FieldReader
    in_distribution: InDistribution
    is_in_vocabulary: Tensor
    trusts_new_words: bool
    """Whether a word with no training photo may be confident on an out-of-distribution photo."""


@dataclass(frozen=True)
class Decisions:
    """A prediction is one row of these, and an export's outputs are these tensors."""

    candidates: Candidates
    criteria: Criteria
    scores: Scores
    probabilities: Tensor
    """(photos, candidates)"""
    attributes: Tensor
    """(photos, attributes): the sum of the probabilities of each word's pairs."""
    objects: Tensor
    checks: Checks
    fields: FieldReading


def decide(candidates: Candidates, scores: Scores, criteria: Criteria) -> Decisions:
    probabilities, grid = scores.logits.softmax(1).cpu(), candidates.grid
    on_grid = candidates.on_grid(probabilities)  # (B, A, O)
    # Two steps, since finding the position of a maximum is many times slower than its value.
    score, best_object = on_grid.amax(1).max(1)
    of_best_object = on_grid.take_along_dim(best_object[:, None, None], 2)[..., 0]  # (B, A)
    best = of_best_object.argmax(1) * on_grid.shape[2] + best_object
    attributes, objects = on_grid.sum(2), on_grid.sum(1)

    is_seen = torch.tensor(grid.vocabulary.seen_mask)[best]
    as_seen, as_unseen, _ = (mask.cpu() for mask in criteria.in_distribution)
    is_in_distribution = (is_seen & as_seen) | (~is_seen & as_unseen)
    if criteria.trusts_new_words:
        is_in_distribution = is_in_distribution | torch.tensor(grid.has_unphotographed_word)[best]
    checks = Checks(
        is_in_distribution,
        criteria.is_in_vocabulary.cpu(),
        *reaches_thresholds(criteria.thresholds, score, is_seen, objects.amax(1)),
    )
    fields = criteria.fields.read(best_object, of_best_object)
    return Decisions(
        candidates, criteria, scores, probabilities, attributes, objects, checks, fields
    )
