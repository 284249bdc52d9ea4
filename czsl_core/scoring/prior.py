"""How plausible each pair is, before any photo is seen."""

from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.backbones.base import Backbone
from czsl_core.data.broad_words import broad_vocabulary, broad_words, pair_counts, suited_pairs
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.models.model import ATTRIBUTE_PRIOR, OBJECT_PRIOR, Model
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.vocabulary import Vocabulary

# What an object's neighbours, and the attributes that suit its kind, weigh against its own counts.
_NEIGHBOURS, _SUITED = 0.3, 0.3
# An object with this much counted weight relies on its counts half as much as one with very many.
_HALF_COUNTED = 10.0
# An attribute that does not suit the object keeps this share of its counts, and this floor.
_UNSUITED, _FLOOR = 0.05, 5e-5
_COLOUR_FLOOR = 0.03
_SHARPNESS = 40.0
_OBJECT_POWER, _MIN_OBJECT_COUNT, _CLOTHING_SHARE = 1 / 3, 5, 0.02
# A colour or a condition said of a person would be a judgement of their hair or body.
_NEVER = -60.0
# Training labels state these poses so often that they would hide a bus's or a dog's colour. The
# penalty, in logits, spares people, who are never given a colour.
_USUAL_POSES, _USUAL_POSE_PENALTY = ("standing", "sitting", "parked"), 1.5
# "Sliced pizza" says more than "red pizza", even when the pizza is red.
_FOOD_KINDS, _FOOD_COLOUR_PENALTY = ("dish", "ingredient"), 3.0


def pair_prior(grid: PairGrid) -> Tensor:
    """The log-prior of each of the grid's pairs."""
    model, words, broad = grid.model, grid.vocabulary, grid.model.broad_vocabulary
    prior = log_prior(model, words)
    if words.objects[: len(broad.objects)] == broad.objects:
        # Objects that were added to a model of the built-in vocabulary come last, and have no
        # prior.
        added = len(words.objects) - len(broad.objects)
        prior = prior + pad(_tables(model)[OBJECT_PRIOR], (0, added)).to(prior)
    return prior.flatten()


def general_prior(backbone: Backbone) -> dict[str, Tensor]:
    """The tensors that a new general model stores, so that it outlives the shipped lists."""
    broad, words = broad_vocabulary(), broad_words()
    is_usual = np.isin(broad.attributes, _USUAL_POSES)[:, None]
    is_usual = is_usual & ~np.isin(broad.objects, words.objects["person"])
    is_food = np.isin(broad.objects, [word for kind in _FOOD_KINDS for word in words.objects[kind]])
    is_colour = np.isin(broad.attributes, words.attributes["colour"])[:, None]
    is_food_colour = is_colour & is_food & ~suited_pairs().reshape(is_usual.shape)
    penalties = _USUAL_POSE_PENALTY * is_usual + _FOOD_COLOUR_PENALTY * is_food_colour
    table = _broad_log_prior(backbone).cpu() - torch.from_numpy(penalties).float()
    return {ATTRIBUTE_PRIOR: table.log_softmax(0), OBJECT_PRIOR: _object_log_prior()}


def _tables(model: Model) -> dict[str, Tensor]:
    if ATTRIBUTE_PRIOR in model.weights:
        return model.weights
    return {ATTRIBUTE_PRIOR: _broad_log_prior(model.backbone), OBJECT_PRIOR: _object_log_prior()}


@lru_cache(maxsize=4)
def log_prior(model: Model, vocabulary: Vocabulary) -> Tensor:
    """log p(attribute | object), (A, O).

    A word outside the built-in vocabulary takes the values of the nearest built-in word.
    """
    broad, frozen = model.broad_vocabulary, model.frozen
    table = _tables(model)[ATTRIBUTE_PRIOR].to(model.backbone.device, torch.float32)
    if vocabulary.same_words(broad):
        return table

    def mixtures(kind: str, words: tuple[str, ...], index: dict[str, int]) -> Tensor:
        given, listed = (frozen.prompts.table(kind, [(w,) for w in ws]) for ws in (words, index))  # type: ignore[arg-type]
        weights = (_SHARPNESS * given @ listed.T).softmax(1)
        for row, word in enumerate(words):
            if word in index:
                weights[row] = torch.arange(len(index)) == index[word]
        return weights

    rows = mixtures("attribute", vocabulary.attributes, broad.attribute_index)
    columns = mixtures("object", vocabulary.objects, broad.object_index)
    return (rows @ table.exp() @ columns.T).log()


@cache
def _object_log_prior() -> Tensor:
    """A slight preference (O,) for the built-in objects that people name often: bus over tram."""
    counts = torch.from_numpy(pair_counts()).view(-1, len(broad_vocabulary().objects)).sum(0)
    # Captions often name what a person wears, though the person is the photo's subject.
    worn = broad_words().objects["clothing"]
    counts[[broad_vocabulary().object_index[word] for word in worn]] *= _CLOTHING_SHARE
    prior = _OBJECT_POWER * (counts + _MIN_OBJECT_COUNT).log()
    hair = broad_words().objects["hair"]
    prior[[broad_vocabulary().object_index[word] for word in hair]] = _NEVER
    return prior


@lru_cache(maxsize=4)
def _broad_log_prior(backbone: Backbone) -> Tensor:
    broad, words = broad_vocabulary(), broad_words()
    shape = len(broad.attributes), len(broad.objects)
    suited = torch.from_numpy(suited_pairs()).view(shape)
    # The square root keeps "white plate" from swamping all else that a plate can be.
    counts = torch.from_numpy(pair_counts()).view(shape).sqrt() * torch.where(suited, 1, _UNSUITED)
    totals = counts.sum(0)
    own, reliance = counts / totals.clamp_min(1e-9), totals / (totals + _HALF_COUNTED)

    objects = ZeroShot.of(backbone).prompts.table("object", [(w,) for w in broad.objects]).cpu()
    closeness = (_SHARPNESS * objects @ objects.T).fill_diagonal_(-torch.inf) + reliance.log()
    neighbours = own @ closeness.softmax(1).T * torch.where(suited, 1, _UNSUITED)
    mixed = reliance * own + _NEIGHBOURS * neighbours + _SUITED * suited / suited.sum(0) + _FLOOR
    # Anything can be painted or dyed, and a colour is plain to see, so no colour costs much.
    is_colour = torch.tensor([word in words.attributes["colour"] for word in broad.attributes])
    mixed[is_colour] = mixed[is_colour].clamp_min(_COLOUR_FLOOR)
    people = torch.tensor([word in words.objects["person"] for word in broad.objects])
    personal = people & (~suited | is_colour[:, None])
    return (mixed / mixed.sum(0)).log().masked_fill(personal, _NEVER).to(backbone.device)
