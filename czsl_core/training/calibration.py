"""What is chosen on held-out photos once the weights are final."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.predictions import predict_each
from czsl_core.methods.few_shot import FewShot
from czsl_core.models.field_figures import by_field
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol
from czsl_core.models.record import BALANCED, FilterKind, FilterRecord, SureThresholds
from czsl_core.prediction import Prediction
from czsl_core.scoring.confidence import has_several_right_answers
from czsl_core.scoring.filters import available_filters
from czsl_core.scoring.pair_grid import Ids
from czsl_core.scoring.scorer import Scorer
from czsl_core.training.held_out import affordable_photos, as_in_use, calibrated_as
from czsl_core.training.labels import balance_sources

# The temperature and the weights are fitted on this many photos, and no more scores than this.
_PHOTOS, _SCORES = 1_000, 30_000_000
_RIVALS = 64
# A wrong label may be a pair that the model rules out, and must not outweigh the others.
_WRONG_LABELS = 0.03
# In photos' worth of pull: where there are few, the weights keep their usual ratios.
_PULL = 10.0
# With no photo of a new pair to go by, those pairs may take this share of the right answers.
_LOST_TO_NEW_PAIRS = 0.05
# The share of held-out photos that are called unlike the training photos. A model of the broad
# vocabulary answers for much that it had no photo of, so it refuses only the strangest.
_TOO_FAR, _TOO_FAR_FOR_BROAD_WORDS = 0.06, 0.01
# An answer is doubted when its chance is below this share of the model's accuracy, but for that
# reason no more than _MOST_DOUBTED of the answers are.
_USUAL_CHANCE, _MOST_DOUBTED = 2 / 3, 0.2
_SURE_ACCURACY, _THRESHOLD_STEP = 0.7, 0.025
_FILLED_ACCURACY, _NEVER = 0.9, 2.0


def calibrate(model: Model, folds: Sequence[Evaluator]) -> Model:
    """Each step is fitted under the ones before it."""
    if not as_in_use(model, folds):
        return model
    if isinstance(model.method, FewShot):
        model = model.with_calibration(branch_weights=fit_branch_weights(as_in_use(model, folds)))
    # A general model's prior does what these two would, and a catalogue's folds withhold no pair.
    if model.record.protocol is not Protocol.GENERAL and not model.record.object_field:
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
        field_thresholds=fit_fields(folds, answers) if model.record.object_field else {},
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


def fit_max_distances(folds: Sequence[Evaluator]) -> tuple[float | None, float | None]:
    """How far from the nearest trained pair a photo of such a pair may lie, and of a new one."""
    if any(fold.model.statistics is None for fold in folds):
        return None, None
    distances = np.concatenate([f.model.distance(f.embeddings).cpu().numpy() for f in folds])
    is_new = np.concatenate([fold.shows_new_pair for fold in folds])

    def limit(own: NDArray, share: float = _TOO_FAR) -> float:
        # These positions leave that share of later photos outside, however few they come from.
        return float(np.quantile(own, 1 - share, method="weibull"))

    if folds[0].model.record.protocol is Protocol.GENERAL:
        return limit(distances, _TOO_FAR_FOR_BROAD_WORDS), None
    if is_new.all() or not is_new.any():
        return limit(distances), None
    return limit(distances[~is_new]), limit(distances[is_new])


def fit_sure_thresholds(
    folds: Sequence[Evaluator], answers: Sequence[Prediction]
) -> SureThresholds:
    """The scores below which an answer is not sure."""
    labels = [photo.pairs for fold in folds for photo in fold.samples]
    if has_several_right_answers(folds[0].model.method.vocabulary):
        objects = [said.objects[0] for said in answers]
        right = [
            any(best.name == o for _, o in own) for best, own in zip(objects, labels, strict=True)
        ]
        return SureThresholds(
            object=_usual_threshold(np.array([best.score for best in objects]), np.array(right))
        )
    pairs = [said.pairs[0] for said in answers]
    right = [(p.attribute, p.object) in own for p, own in zip(pairs, labels, strict=True)]
    return pair_thresholds(
        np.array([pair.score for pair in pairs]),
        np.array(right),
        names_seen_pair=np.array([pair.seen for pair in pairs]),
        shows_new_pair=np.concatenate([fold.shows_new_pair for fold in folds]),
    )


def fit_fields(folds: Sequence[Evaluator], answers: Sequence[Prediction]) -> dict[str, float]:
    """For each field, the score from which it is filled."""
    judge, photos = folds[0].model.record.field_judge, (p for fold in folds for p in fold.samples)
    judged = (judge.judge(p.pairs, said.fields) for p, said in zip(photos, answers, strict=True))
    return {
        name: fill_threshold(
            np.array([each.said.score for each in own]), np.array([each.is_right for each in own])
        )
        for name, own in by_field(judged).items()
    }


def fill_threshold(scores: NDArray, right: NDArray) -> float:
    """The lowest score above which the answers beat `_FILLED_ACCURACY`, with 95% confidence.

    It is at least that accuracy, since an average that rests on easy photos fails on harder ones.
    """
    order = np.argsort(-scores, kind="stable")
    scores, filled = scores[order], np.arange(1, len(scores) + 1)
    error = 1.645 * np.sqrt(filled * _FILLED_ACCURACY * (1 - _FILLED_ACCURACY))
    is_enough = right[order].cumsum() >= _FILLED_ACCURACY * filled + error
    is_enough &= np.diff(scores, append=-1) < 0  # Equal scores are filled together.
    return max(float(scores[is_enough][-1]), _FILLED_ACCURACY) if is_enough.any() else _NEVER


def pair_thresholds(
    scores: NDArray, right: NDArray, *, names_seen_pair: NDArray, shows_new_pair: NDArray
) -> SureThresholds:
    """Those that leave the most answers sure, while the sure ones hold on both kinds of photo.

    A wrong answer for a new pair is often a trained one with a high score, so the two kinds of
    answer each have a threshold.
    """
    usual = _usual_threshold(scores, right)
    if not shows_new_pair.any():
        return SureThresholds(usual)
    options, steps = [(0, 1.0, 1.0)], np.arange(usual, 1, _THRESHOLD_STEP).round(3).tolist()
    for seen, unseen in product([*steps, 1.0], repeat=2):
        sure = scores >= np.where(names_seen_pair, seen, unseen)
        kinds = sure & shows_new_pair, sure & ~shows_new_pair
        if all(right[kind].sum() >= _SURE_ACCURACY * kind.sum() for kind in kinds):
            options.append((int(sure.sum()), seen, unseen))
    _, seen, unseen = max(options, key=itemgetter(0))
    return SureThresholds(seen, new_pair=unseen)


def _usual_threshold(scores: NDArray, right: NDArray) -> float:
    least = min(_USUAL_CHANCE * np.mean(right), np.quantile(scores, _MOST_DOUBTED))
    return math.floor(1_000 * least) / 1_000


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
    if not fold.model.record.object_field:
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
