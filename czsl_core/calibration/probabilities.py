"""Fitting the bias, the temperature and few-shot's weights, which shape the probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy  # Its submodules load on first use, which spares a prediction their import.
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from czsl_core.calibration.folds import Folds, with_calibration_of, with_inference_settings
from czsl_core.data.balance import balance_sources
from czsl_core.data.dataset import Sample
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.field_labels import field_labels
from czsl_core.models.model import Model
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.vocabulary import Vocabulary

# The temperature and the weights are fitted on this many photos, and no more scores than this.
_PHOTOS, _SCORES = 1_000, 30_000_000
_NEGATIVES = 64
# A wrong label may be a pair that the model rules out, and must not outweigh the others.
_WRONG_LABELS = 0.03
# The regularisation strength, as a number of photos. With few photos, the weights stay near their
# default ratios.
_REGULARISATION = 10.0
# With no held-out photo of an unseen pair, the bias may turn this share of the correct predictions
# into unseen pairs.
_LOST_TO_UNSEEN_PAIRS = 0.05


def fit_bias(model: Model, folds: Folds) -> Model:
    """The bias under which top-1 accuracy is best, on seen and unseen pairs alike."""
    gaps, gains, is_unseen = [], [], []
    for fold in with_calibration_of(model, folds):
        ids = fold.affordable_world()
        scored = fold.among(ids[fold.grid.is_learned(ids)])
        best = scored.finalists
        seen_right = (best.seen_column[:, None] == scored.labels).any(1)
        unseen_right = (best.unseen_column[:, None] == scored.labels).any(1)
        gaps.append(best.seen_score - best.unseen_score)
        gains.append(unseen_right.astype(float) - seen_right)
        is_unseen.append(scored.of_new_pair)
    return model.with_calibration(bias=best_bias(*map(np.concatenate, (gaps, gains, is_unseen))))


def best_bias(gaps: NDArray, gains: NDArray, is_unseen: NDArray[np.bool_]) -> float:
    """For each photo, the gap by which its best seen pair beats its best unseen one, and the change
    in correct predictions (1, 0 or -1) once the bias exceeds that gap.
    """
    at_stake = np.isfinite(gaps) & (gains != 0)
    weights = (gains * _equal_weights(is_unseen))[at_stake]
    gaps = gaps[at_stake]
    if not (weights < 0).any():
        return 0.0
    if not (weights > 0).any():
        return min(0.0, float(np.quantile(gaps, _LOST_TO_UNSEEN_PAIRS)))
    # Each photo's step is smoothed, as in a kernel estimate, so that a few cannot decide.
    width = max(0.5 * gaps.std() * len(gaps) ** -0.2, 1e-6)
    biases = np.linspace(np.quantile(gaps, 0.01), np.quantile(gaps, 0.99), 200)
    return float(biases[(scipy.special.expit((biases[:, None] - gaps) / width) @ weights).argmax()])


def fit_temperature(model: Model, folds: Folds) -> Model:
    """The temperature under which the held-out labels are likeliest."""
    folds, candidates = _sampled(with_inference_settings(model, folds))
    truths = [
        _truth(f.samples, f.grid.vocabulary, ids) for f, ids in zip(folds, candidates, strict=True)
    ]
    weights = _photo_weights(folds)

    def log_loss(logits: Sequence[torch.Tensor]) -> float:
        return float(torch.cat([*map(_losses, logits, truths)]) @ weights)

    return _best_temperature(model, folds, candidates, log_loss)


def fit_field_temperature(model: Model, folds: Folds) -> Model:
    """The temperature under which each field's held-out labels are likeliest within that field."""
    folds, candidates = _sampled(with_inference_settings(model, folds))
    parts = []
    for fold, ids in zip(folds, candidates, strict=True):
        words = fold.grid.groups
        parts.append((words, ids, field_labels(words, [photo.labels for photo in fold.samples])))

    def log_loss(logits: Sequence[torch.Tensor]) -> float:
        loss = 0.0
        for own, (words, ids, fields) in zip(logits, parts, strict=True):
            grid = own.new_zeros(len(own), len(words))
            grid[:, ids] = own.softmax(1)
            grid = grid.view(len(own), len(words.attributes), -1)
            totals = {"attribute": grid.sum(2), "object": grid.sum(1)}
            for field in fields:
                shares = normalize(totals[field.role][:, field.words], p=1, eps=1e-30)
                smoothed = (1 - _WRONG_LABELS) * shares + _WRONG_LABELS / len(field.words)
                loss -= float((field.targets * smoothed.log()).sum())
        return loss

    return _best_temperature(model, folds, candidates, log_loss)


def _best_temperature(
    model: Model,
    folds: Folds,
    candidates: Sequence[NDArray[np.int64]],
    log_loss: Callable[[Sequence[torch.Tensor]], float],
) -> Model:
    """`log_loss` takes each fold's logits (photos, candidates)."""
    start = model.record.calibration
    pairs = [EmbeddedPairs(fold.grid, ids) for fold, ids in zip(folds, candidates, strict=True)]

    def penalised_loss(change: float) -> float:
        calibration = replace(start, temperature=start.temperature * float(np.exp(change)))
        logits = []
        for fold, own in zip(folds, pairs, strict=True):
            scorer = fold.task.scorer(own, calibration)
            blocks = scorer.in_blocks(fold.embeddings)
            logits.append(torch.cat([scorer.score(block).logits for block in blocks]).cpu())
        return log_loss(logits) + change**2

    change = scipy.optimize.minimize_scalar(
        penalised_loss, bounds=(-4, 4), options={"xatol": 0.02}
    ).x
    return model.with_calibration(temperature=start.temperature * float(np.exp(change)))


@torch.enable_grad()
def fit_branch_weights(model: Model, folds: Folds) -> Model:
    """A factor for each of few-shot's branches, under which the held-out labels are likeliest."""
    if not isinstance(model.method, FewShot):
        return model
    folds, candidates = _sampled(with_inference_settings(model, folds))
    names, parts = model.method.branches, []
    for fold, ids in zip(folds, candidates, strict=True):
        scorer = fold.task.standard_scorer(EmbeddedPairs(fold.grid, ids))
        scores, words = scorer.score(fold.embeddings, explain=True), fold.grid.vocabulary
        terms = torch.stack([scores.terms[name] for name in names], -1).cpu()
        is_true = _truth(fold.samples, words, ids)
        # The true pairs, and the hardest negatives: the rest carry no probability to speak of.
        kept = terms.sum(-1).masked_fill(is_true, torch.inf).topk(min(_NEGATIVES, len(ids))).indices
        is_unseen = torch.from_numpy(~words.seen_mask[ids])[kept]
        parts.append((terms.take_along_dim(kept[..., None], 1), is_unseen, is_true.gather(1, kept)))
    weights = _photo_weights(folds)

    def log_loss(guess: NDArray) -> tuple[float, NDArray]:
        values = torch.tensor(guess, requires_grad=True)
        factors, bias = values[:-1].exp(), values[-1]
        losses = [_losses(t.double() @ factors + bias * unseen, true) for t, unseen, true in parts]
        loss = (
            torch.cat(losses) @ weights.double()
            + _REGULARISATION * values[:-1].var()
            + values[:-1].mean() ** 2
        )
        return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    count = len(names) + 1
    found = scipy.optimize.minimize(log_loss, np.zeros(count), jac=True, bounds=[(-8, 8)] * count)
    factors = dict(zip(names, np.exp(found.x).tolist(), strict=False))
    return model.with_calibration(branch_weights=factors)


def _sampled(folds: Folds) -> tuple[Folds, list[NDArray[np.int64]]]:
    """Some photos of each fold, and the learned pairs that its model chooses among."""
    sampled, candidates = [], []
    for fold in folds:
        ids = fold.affordable_world()
        if fold.model.record.filter == "known":
            ids = np.flatnonzero(fold.grid.vocabulary.seen_mask)
        ids = ids[fold.grid.is_learned(ids)]
        count = min(_PHOTOS, _SCORES // len(ids)) // len(folds) + 1
        rows = balance_sources(fold.samples, np.random.default_rng(0))[:count]
        sampled.append(fold.only(rows.tolist()))
        candidates.append(ids)
    return sampled, candidates


def _truth(photos: Sequence[Sample], words: Vocabulary, ids: NDArray[np.int64]) -> torch.Tensor:
    """A mask (photos, candidates) of the labelled pairs."""
    return torch.from_numpy(np.stack([np.isin(ids, words.ids(photo.pairs)) for photo in photos]))


def _losses(logits: torch.Tensor, is_true: torch.Tensor) -> torch.Tensor:
    """A photo with no label among these candidates has the same loss under any logits."""
    right = (logits.softmax(1) * is_true).sum(1)
    return -((1 - _WRONG_LABELS) * right + _WRONG_LABELS / logits.shape[1]).log()


def _photo_weights(folds: Folds) -> torch.Tensor:
    is_unseen = np.concatenate([fold.shows_unseen_pair for fold in folds])
    return torch.from_numpy(_equal_weights(is_unseen)).float()


def _equal_weights(is_unseen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Weights that average about 1, under which seen and unseen pairs' photos count equally."""
    counts = np.bincount(is_unseen, minlength=2)
    return len(is_unseen) / np.count_nonzero(counts) / counts[is_unseen.astype(int)]
