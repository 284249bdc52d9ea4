"""What is chosen on held-out photos once the weights are final."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.predictions import predict_each
from czsl_core.methods.few_shot import FewShot
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol
from czsl_core.models.record import BALANCED, FilterKind, FilterRecord
from czsl_core.scoring.filters import available_filters
from czsl_core.scoring.pair_grid import Ids
from czsl_core.scoring.scorer import Scorer
from czsl_core.training.held_out import affordable_photos, as_in_use, calibrated_as
from czsl_core.training.labels import balance_sources
from czsl_core.training.sureness import fit_fields, fit_max_distances, fit_sure_thresholds

# The temperature and the weights are fitted on this many photos, and no more scores than this.
_PHOTOS, _SCORES = 1_000, 30_000_000
_RIVALS = 64
# A wrong label may be a pair that the model rules out, and must not outweigh the others.
_WRONG_LABELS = 0.03
# In photos' worth of pull: where there are few, the weights keep their usual ratios.
_PULL = 10.0
# With no photo of a new pair to go by, those pairs may take this share of the right answers.
_LOST_TO_NEW_PAIRS = 0.05


def calibrate(model: Model, folds: Sequence[Evaluator]) -> Model:
    """Each step is fitted under the ones before it."""
    if not as_in_use(model, folds):
        return model
    if isinstance(model.method, FewShot):
        model = model.with_calibration(branch_weights=fit_branch_weights(as_in_use(model, folds)))
    # A general model's prior does what these two would, and a catalogue's folds withhold no pair.
    if model.record.protocol is not Protocol.GENERAL and not model.record.is_catalogue:
        weighted = calibrated_as(model, folds)
        model = model.with_calibration(bias=fit_bias(weighted))
        model = model.with_record(filters=choose_filter_thresholds(weighted[0]))
    model = model.with_calibration(temperature=fit_temperature(as_in_use(model, folds)))
    of_trained, of_new = fit_max_distances(as_in_use(model, folds))
    model = model.with_calibration(
        new_pairs=model.record.settings.new_pairs or BALANCED,
        max_distance=of_trained,
        max_new_pair_distance=of_new,
    )
    folds = [affordable_photos(fold) for fold in as_in_use(model, folds)]
    answers = [said for fold in folds for said in predict_each(fold)]
    return model.with_calibration(
        thresholds=fit_sure_thresholds(folds, answers),
        field_thresholds=fit_fields(folds, answers) if model.record.is_catalogue else {},
    )


def choose_filter_thresholds(fold: Evaluator) -> dict[FilterKind, FilterRecord]:
    if fold.shows_new_pair.all() or not fold.shows_new_pair.any():
        return {}
    return {kind: fold.choose_thresholds(kind) for kind in available_filters(fold.model)}


def fit_bias(folds: Sequence[Evaluator]) -> float:
    """The bias under which the first answer is best, on trained and new pairs alike."""
    gaps, gains, is_new = [], [], []
    for fold in folds:
        ids = fold.affordable_world()
        scored = fold.among(ids[fold.grid.is_learned(ids)])
        best = scored.finalists
        seen_right = (best.seen_column[:, None] == scored.labels).any(1)
        unseen_right = (best.unseen_column[:, None] == scored.labels).any(1)
        gaps.append(best.seen_score - best.unseen_score)
        gains.append(unseen_right.astype(float) - seen_right)
        is_new.append(scored.of_new_pair)
    return best_bias(*map(np.concatenate, (gaps, gains, is_new)))


def best_bias(gaps: NDArray, gains: NDArray, is_new: NDArray[np.bool_]) -> float:
    """For each photo: by how much its best seen pair beats its best unseen one, and the right
    answers that are gained (1, 0 or -1) once the bias passes that gap.
    """
    at_stake = np.isfinite(gaps) & (gains != 0)
    weights = (gains * _equal_weights(is_new))[at_stake]
    gaps = gaps[at_stake]
    if not (weights < 0).any():
        return 0.0
    if not (weights > 0).any():
        return min(0.0, float(np.quantile(gaps, _LOST_TO_NEW_PAIRS)))
    # Each photo's step is smoothed, as in a kernel estimate, so that a few cannot decide.
    width = max(0.5 * gaps.std() * len(gaps) ** -0.2, 1e-6)
    biases = np.linspace(np.quantile(gaps, 0.01), np.quantile(gaps, 0.99), 200)
    return float(biases[(expit((biases[:, None] - gaps) / width) @ weights).argmax()])


def fit_temperature(folds: Sequence[Evaluator]) -> float:
    """The temperature under which the held-out labels are likeliest."""
    parts = [(fold, Scorer(fold.grid, ids), _truth(fold, ids)) for fold, ids in _samples(folds)]
    weights = _photo_weights([fold for fold, _, _ in parts])
    start = folds[0].model.record.calibration

    def log_loss(change: float) -> float:
        calibration = replace(start, temperature=start.temperature * float(np.exp(change)))
        losses = []
        for fold, scorer, is_true in parts:
            scorer = scorer.with_calibration(calibration)
            logits = torch.cat([*map(scorer.calibrated, scorer.in_blocks(fold.embeddings))])
            fields = _field_columns(fold, scorer.ids)
            each = [_losses(logits.cpu()[:, own], is_true[:, own]) for own in fields]
            losses.append(torch.stack(each).sum(0))
        return float(torch.cat(losses) @ weights) + change**2

    change = minimize_scalar(log_loss, bounds=(-4, 4), options={"xatol": 0.02}).x
    return start.temperature * float(np.exp(change))


@torch.enable_grad()
def fit_branch_weights(folds: Sequence[Evaluator]) -> dict[str, float]:
    """A factor for each of few-shot's terms, under which the held-out labels are likeliest."""
    samples, parts = _samples(folds), []
    for fold, ids in samples:
        logits = fold.model.method.logits(fold.embeddings, fold.grid.method_tables(ids))
        terms, is_true = torch.stack([*logits.values()], -1).cpu(), _truth(fold, ids)
        # The true pairs, and their strongest rivals: the rest carry no probability to speak of.
        kept = terms.sum(-1).masked_fill(is_true, torch.inf).topk(min(_RIVALS, len(ids))).indices
        is_unseen = torch.from_numpy(~fold.grid.vocabulary.seen_mask[ids])[kept]
        parts.append((terms.take_along_dim(kept[..., None], 1), is_unseen, is_true.gather(1, kept)))
    weights = _photo_weights([fold for fold, _ in samples])

    def log_loss(guess: NDArray) -> tuple[float, NDArray]:
        values = torch.tensor(guess, requires_grad=True)
        factors, bias = values[:-1].exp(), values[-1]
        losses = [_losses(t.double() @ factors + bias * unseen, true) for t, unseen, true in parts]
        loss = (
            torch.cat(losses) @ weights.double()
            + _PULL * values[:-1].var()
            + values[:-1].mean() ** 2
        )
        return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    found = minimize(
        log_loss, np.zeros(len(logits) + 1), jac=True, bounds=[(-8, 8)] * (len(logits) + 1)
    )
    return dict(zip(logits, np.exp(found.x).tolist(), strict=False))


def _samples(folds: Sequence[Evaluator]) -> list[tuple[Evaluator, Ids]]:
    """Some photos of each fold, with the learned pairs that its model chooses among."""
    found = []
    for fold in folds:
        ids = fold.affordable_world()
        if fold.model.record.protocol is Protocol.GENERAL:  # Its prior is over its own words.
            fold = fold.in_own_words()
            ids = np.arange(len(fold.grid.vocabulary))
        elif fold.model.record.filter == "known":
            ids = np.flatnonzero(fold.grid.vocabulary.seen_mask)
        ids = ids[fold.grid.is_learned(ids)]
        count = min(_PHOTOS, _SCORES // len(ids)) // len(folds) + 1
        rows = balance_sources(fold.samples, np.random.default_rng(0))[:count]
        found.append((fold.only(rows.tolist()), ids))
    return found


def _truth(fold: Evaluator, ids: Ids) -> torch.Tensor:
    """A mask (photos, candidates) of the labelled pairs."""
    words = fold.grid.vocabulary
    return torch.from_numpy(np.stack([np.isin(ids, words.ids(p.pairs)) for p in fold.samples]))


def _field_columns(fold: Evaluator, ids: Ids) -> list[torch.Tensor | slice]:
    """The candidates that compete: all of them or, in a catalogue, those of each field."""
    if not fold.model.record.is_catalogue:
        return [slice(None)]
    words = fold.grid.groups
    groups = words.group_indices[words.indices(ids)[0]]
    return [torch.from_numpy(groups == group) for group in np.unique(groups)]


def _losses(logits: torch.Tensor, is_true: torch.Tensor) -> torch.Tensor:
    """A photo with no label among these candidates has the same loss under any logits."""
    right = (logits.softmax(1) * is_true).sum(1)
    return -((1 - _WRONG_LABELS) * right + _WRONG_LABELS / logits.shape[1]).log()


def _photo_weights(folds: Sequence[Evaluator]) -> torch.Tensor:
    is_new = np.concatenate([fold.shows_new_pair for fold in folds])
    return torch.from_numpy(_equal_weights(is_new)).float()


def _equal_weights(is_new: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Weights that average about 1, under which trained and new pairs' photos count equally."""
    counts = np.bincount(is_new, minlength=2)
    return len(is_new) / np.count_nonzero(counts) / counts[is_new.astype(int)]
