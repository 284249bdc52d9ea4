"""Where a photo shows evidence for a word: each patch goes through the last blocks on its own.

Gradients are the usual tool, but a ViT parks the whole photo's content in a few background
tokens, and gradients point at those. Scored alone, such a token is one patch among many.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from czsl_core.backbones.base import POOLED
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.methods.prompts import Kind
from czsl_core.models.model import TOWER, Embeddings, Model, collect_embeddings
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.pair_grid import PairGrid, primitive_tables
from czsl_core.vocabulary import Pair, Vocabulary

_MIN_BLOCKS = 2
_BLUR_PATCHES = 0.8
# Earlier blocks spread some of the object to every patch, so this share of them counts as none.
_BACKGROUND_SHARE = 0.25


@torch.no_grad()
def word_evidence(predictor: Predictor, photo: Photo, pair: Pair) -> tuple[NDArray, NDArray]:
    """The maps (rows, columns) of the attribute and of the object, from 0 to 1."""
    model = predictor.model
    patches = _patches_alone(model, photo)
    contrasts = _backbone_contrasts(model, patches, pair)
    if pair in model.method.vocabulary:
        contrasts += _learned_contrasts(predictor, patches, pair)
    attribute, object_ = map(
        _above_background, contrasts.view(2, *model.backbone.grid).cpu().numpy()
    )
    # Both are weighted by the object: a red wall is no evidence for a red sock.
    return _to_peak(attribute * object_), object_ * object_


def _patches_alone(model: Model, photo: Photo) -> Embeddings:
    """Embeddings (P, D), as if each patch, with any class token, were a whole photo."""
    backbone, reads = model.backbone, model.method.reads
    start = min({backbone.depth - _MIN_BLOCKS, *reads} - {POOLED})
    tokens = photo.features(backbone, [start])[start]
    patches = backbone.patches(tokens).transpose(0, 1)
    shared = tokens[:, : backbone.class_tokens].expand(len(patches), -1, -1)
    features = backbone.resume(torch.cat([shared, patches], 1), start, {*reads, POOLED})
    return collect_embeddings(model.method(features), features)


def _backbone_contrasts(model: Model, patches: Embeddings, pair: Pair) -> Tensor:
    """How far each word's own prompt leads the built-in vocabulary's mean, (2, P) in logits."""
    broad = primitive_tables(model.frozen, broad_vocabulary())
    words: dict[Kind, str] = {"attribute": pair[0], "object": pair[1]}
    directions = [model.frozen.prompts.table(k, [(words[k],)])[0] - broad[k].mean(0) for k in words]
    return model.backbone.logit_scale * torch.stack(directions) @ patches[TOWER].T


def _learned_contrasts(predictor: Predictor, patches: Embeddings, pair: Pair) -> Tensor:
    """How far the pair's score falls, on average, with another word in each place, (2, P)."""
    model, own = predictor.model, predictor.model.method.vocabulary
    # A single patch has nothing to focus on.
    calibration, contrasts = replace(model.record.calibration, focus_weight=0.0), []
    # One column and one row of the grid are scored, since all of it can take seconds.
    for attributes, objects in ((own.attributes, pair[1:]), (pair[:1], own.objects)):
        words = Vocabulary(attributes, objects).with_seen(own.seen)
        pairs = EmbeddedPairs(PairGrid(model, words), np.arange(len(words)))
        scores = predictor.task.scorer(pairs, calibration).score(patches).logits
        contrasts.append(scores[:, int(words.ids([pair])[0])] - scores.mean(1))
    return torch.stack(contrasts)


def _above_background(grid: NDArray) -> NDArray:
    smooth = gaussian_filter(grid, _BLUR_PATCHES)
    return _to_peak((smooth - np.quantile(smooth, _BACKGROUND_SHARE)).clip(0))


def _to_peak(grid: NDArray) -> NDArray:
    return grid / max(grid.max(), 1e-12)
