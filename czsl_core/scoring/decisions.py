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
    checks: Checks
    fields: FieldReading


def decide(candidates: Candidates, scores: Scores, criteria: Criteria) -> Decisions:
    words, ids = candidates.grid.vocabulary, candidates.ids
    probabilities = scores.logits.softmax(1).cpu()
    attribute_of, object_of = map(torch.tensor, words.indices(ids))
    score, best = probabilities.max(1)

    is_seen = torch.tensor(words.seen_mask[ids])[best]
    as_seen, as_unseen, _ = (mask.cpu() for mask in criteria.in_distribution)
    is_in_distribution = (is_seen & as_seen) | (~is_seen & as_unseen)
    if criteria.trusts_new_words:
        has_new_word = torch.tensor(candidates.grid.has_unphotographed_word[ids])[best]
        is_in_distribution = is_in_distribution | has_new_word
    object_score = _sum_by(object_of, probabilities, len(words.objects)).amax(1)
    checks = Checks(
        is_in_distribution,
        criteria.is_in_vocabulary.cpu(),
        *reaches_thresholds(criteria.thresholds, score, is_seen, object_score),
    )

    best_object = object_of[best]
    of_best_object = probabilities * (object_of == best_object[:, None])
    attributes = _sum_by(attribute_of, of_best_object, len(words.attributes))
    fields = criteria.fields.read(best_object, attributes)
    return Decisions(candidates, criteria, scores, probabilities, checks, fields)


def _sum_by(word_of: Tensor, probabilities: Tensor, words: int) -> Tensor:
    """From probabilities (B, N) and each pair's word (N,) to each word's total (B, words)."""
    totals = probabilities.new_zeros(len(probabilities), words)
    return totals.scatter_add(1, word_of.expand_as(probabilities), probabilities)
