"""The terms of a catalogue's score. Each leaves the probabilities within other fields unchanged."""

import numpy as np
import torch
from torch import Tensor

from czsl_core.methods.field_labels import FieldLabels, field_labels
from czsl_core.models.model import Embeddings, Model
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.terms import ABSENT, ADDED_PHOTOS, BALANCE

HEADLINE = "headline"

# The other fields' pairs keep a millionth of the probability, which float32 still resolves.
_OTHER_FIELDS_TRAIL = 14.0
# These were chosen by adding nine values of a clothing catalogue, each from ten photos.
_SHRINKAGE, _ZERO_SHOT_WEIGHT = 3.0, 2.0


class Headline:
    """Gives one field's pairs nearly all the probability, so that the best pair is among them."""

    name = HEADLINE

    def __init__(self, pairs: EmbeddedPairs, field: str) -> None:
        words, group_of = pairs.grid.vocabulary, pairs.model.record.groups
        groups = np.array([group_of.get(word, "") for word in words.attributes])
        groups = groups[words.indices(pairs.learned_ids)[0]]
        names, positions = np.unique(groups, return_inverse=True)
        self.group = pairs.tensor(positions)
        self.members = pairs.tensor(positions == np.arange(len(names))[:, None])  # (G, N)
        self.offsets = -_OTHER_FIELDS_TRAIL * pairs.tensor(names != field)

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        totals = [logits.masked_fill(~own, ABSENT).logsumexp(1) for own in self.members]
        return logits + (self.offsets - torch.stack(totals, 1)).index_select(1, self.group)


class UnseenCombinations:
    """Raises each value of the headline field by the chance that it is unseen for the object.

    Training treats the object as evidence for the value, so a sweater is hardly ever called green
    if no training sweater was. The offset is the same for every object, so the objects are not
    reordered.
    """

    name = BALANCE

    def __init__(self, pairs: EmbeddedPairs, field: str, offset: float) -> None:
        record, words = pairs.model.record, pairs.grid.vocabulary
        # Photos that were added later must not move the fields that they added nothing to.
        trained = words.with_seen(set(record.seen_pairs) - set(record.added_combinations))
        is_unseen = ~trained.seen_mask.reshape(len(words.attributes), -1)
        is_unseen &= np.array([record.groups.get(w) == field for w in words.attributes])[:, None]
        attributes, objects = words.indices(pairs.learned_ids)
        added = (record.added_values or {}).get(record.object_field, ())
        self.has_added_object = pairs.tensor(np.isin(words.objects, added)[objects])
        self.attribute, self.object = pairs.tensor(attributes), pairs.tensor(objects)
        self.offsets = offset * pairs.tensor(is_unseen.T)  # (O, A)

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        probabilities = logits.masked_fill(self.has_added_object, ABSENT).softmax(1)
        of_objects = _totals(probabilities, self.object, len(self.offsets))
        return logits + (of_objects @ self.offsets).index_select(1, self.attribute)


class AddedValues:
    """Gives the values that were added to one field their share of that field's probability.

    The shares come from a linear discriminant, which needs only the model's statistics. The
    earlier values keep their ratios, and each word of the other half of a pair keeps its total.
    """

    name = ADDED_PHOTOS

    def __init__(self, pairs: EmbeddedPairs, field: str) -> None:
        model, words = pairs.model, pairs.grid.vocabulary
        record, device = model.record, model.backbone.device
        values, weight, bias = _discriminant(model, field)
        self.weight, self.bias = weight.to(device), bias.to(device)
        self.embedding = record.statistics_embedding
        added = (record.added_values or {})[field]
        self.is_added_value = pairs.tensor(np.isin(values, added))
        own, partner = words.indices(pairs.learned_ids)
        names, self.partners = words.attributes, len(words.objects)
        if field == record.object_field:
            own, partner, names, self.partners = partner, own, words.objects, len(words.attributes)
        position = {value: at for at, value in enumerate(values)}
        positions = np.array([position.get(name, -1) for name in names])[own]
        self.value, self.partner = pairs.tensor(positions.clip(0)), pairs.tensor(partner)
        self.is_added = pairs.tensor(np.isin(names, added)[own])
        self.is_earlier = pairs.tensor(positions >= 0) & ~self.is_added

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        shares = (embeddings[self.embedding] @ self.weight.T + self.bias).log_softmax(1)  # (B, V)
        left = shares.masked_fill(self.is_added_value, ABSENT).logsumexp(1, keepdim=True)
        earlier = logits.masked_fill(~self.is_earlier, ABSENT)
        totals = _totals(earlier.softmax(1), self.partner, self.partners)
        totals = totals.clamp_min(1e-30).log() + earlier.logsumexp(1, keepdim=True)
        added = totals.index_select(1, self.partner) + shares.index_select(1, self.value)
        return torch.where(self.is_added, added, logits + left * self.is_earlier)


def _totals(probabilities: Tensor, word_of: Tensor, words: int) -> Tensor:
    """From probabilities (B, N) and each pair's word (N,) to each word's total (B, words)."""
    totals = probabilities.new_zeros(len(probabilities), words)
    return totals.scatter_add(1, word_of.expand_as(probabilities), probabilities)


def _discriminant(model: Model, field: str) -> tuple[list[str], Tensor, Tensor]:
    """The field's values, and the weight (V, D) and the bias (V,) of their logits."""
    statistics, words = model.statistics, model.method.vocabulary
    assert statistics is not None
    names = [*sorted(set(words.groups)), model.record.object_field]
    fields = field_labels(words, [[pair] for pair in statistics.pairs])
    labels: FieldLabels = fields[names.index(field)]
    every = words.objects if labels.role == "object" else words.attributes
    values = [every[at] for at in labels.words.tolist()]

    photos = labels.stated * statistics.counts[:, None]  # (pairs, V)
    counts = photos.sum(0)
    means = photos.T @ statistics.means / counts.clamp_min(1)[:, None]
    between = photos.sum(1, keepdim=True).sqrt() * (statistics.means - labels.targets @ means)
    # The spread within pairs counts a photo once for each of its labels, in every field.
    within = statistics.directions.T @ statistics.directions / statistics.counts.sum()
    covariance = within + between.T @ between / counts.sum().clamp_min(1)
    ridge = _SHRINKAGE * covariance.diagonal().mean().clamp_min(1e-6)
    weight = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)), means.T).T
    bias = torch.where(counts > 0, counts.log() - (weight * means).sum(1) / 2, ABSENT)

    table = model.frozen.prompts.table(labels.role, [(value,) for value in values]).cpu()
    zero_shot = _ZERO_SHOT_WEIGHT * model.backbone.logit_scale * table
    centre = counts @ means / counts.sum().clamp_min(1)
    return values, weight + zero_shot, bias - zero_shot @ centre
