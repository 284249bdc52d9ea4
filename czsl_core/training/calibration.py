"""What is fitted on validation once the weights are final."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp

from czsl_core.backbones import text_store
from czsl_core.evaluation.evaluator import Evaluation, Evaluator
from czsl_core.methods.prompts import Kind, Words
from czsl_core.models.model import TOWER, Model
from czsl_core.models.record import Figures, Record
from czsl_core.scoring.familiarity import Familiarity
from czsl_core.scoring.filters import available_filters, make_filter
from czsl_core.scoring.pair_grid import Ids
from czsl_core.training.broad_calibration import fit_broad_temperature
from czsl_core.training.validation import epoch_worlds, measure, selection_score
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)

_TRUST_STEPS = (1.0, 0.75, 0.5, 0.25, 0.0)
_RIVALS = 64
_MIN_FAMILIAR_PHOTOS = 50


def calibrate(evaluator: Evaluator) -> Record:
    """A copy of the model's record with its validation figures, filters and calibration."""
    record = evaluator.model.record
    zero_shot: dict[str, Figures] = {}
    if not record.settings.as_published:
        trust, zero_shot = _blend_with_zero_shot(evaluator)
        evaluator = evaluator.with_calibration(trust=trust)
    if record.settings.vocabulary == "broad":
        # The prior does softly what a filter does, and `auto` has no other words to turn to.
        figures = {"closed": evaluator.run("closed").metrics.figures()} | zero_shot
        return replace(record, validation=figures, calibration=fit_broad_temperature(evaluator))
    model, pool = evaluator.model, _open_world_pool(evaluator)
    wide = evaluator.among(pool)
    figures = {"closed": evaluator.run("closed").metrics.figures()}
    if len(pool) == len(evaluator.grid.vocabulary):
        figures["open"] = wide.metrics.figures()
    record = replace(model.record, validation=figures | zero_shot)

    if wide.metrics.auc is not None:
        filters = {kind: wide.choose_thresholds(kind) for kind in available_filters(model)}
        best = max(filters, key=lambda kind: (filters[kind].chosen.auc, -filters[kind].chosen.kept))
        record, chosen = replace(record, filters=filters, filter=best), filters[best].chosen
        kept = make_filter(best, model, wide.vocabulary).keep(chosen.low, chosen.high)
        pool = pool[kept[pool]]
    del wide

    temperature, bias = fit_probabilities(evaluator.among(pool[evaluator.grid.is_learned(pool)]))
    leads, margin = fit_familiarity(model, evaluator.embeddings[TOWER])
    calibration = replace(
        record.calibration,
        temperature=temperature,
        bias=bias,
        allowed_leads=leads,
        familiar_margin=margin,
    )
    return replace(record, calibration=calibration)


def fit_familiarity(model: Model, tower: torch.Tensor) -> tuple[dict[str, float], float]:
    """What `auto` needs in order to keep the model's own words for photos like these."""
    leads, margin = Familiarity(model).fit(tower)
    # The lowest of a few photos says little about the next one, so leave it room.
    return leads, margin - 2 * (len(tower) < _MIN_FAMILIAR_PHOTOS)


def _blend_with_zero_shot(evaluator: Evaluator) -> tuple[float, dict[str, Figures]]:
    """The largest share that leaves the model no worse than zero-shot, and zero-shot's figures."""
    worlds = epoch_worlds(evaluator.model.method.settings, evaluator.grid.vocabulary)
    zero_shot = measure(evaluator.with_calibration(trust=0.0), worlds)
    to_beat = selection_score(zero_shot)
    for trust in _TRUST_STEPS:
        reached = selection_score(measure(evaluator.with_calibration(trust=trust), worlds))
        if reached >= to_beat:
            break
    if trust < 1:
        log.warning(
            "Training did not help: on validation the model is below zero-shot (%.1f), so it gets "
            "only %.0f%% of each score, and zero-shot the rest. More photos a pair may help.",
            100 * to_beat, 100 * trust,
        )  # fmt: skip
    elif reached == to_beat:
        log.warning("Training did not help: on validation zero-shot does just as well.")
    return trust, {f"zero-shot {world}": metrics.figures() for world, metrics in zero_shot.items()}


def _open_world_pool(evaluator: Evaluator) -> Ids:
    """Every pair or, where embedding them all would keep a CPU for hours, a seeded sample."""
    everything, closed = np.arange(len(evaluator.grid.vocabulary)), evaluator.closed_world()
    others = np.setdiff1d(everything, closed)
    if len(others) <= MAX_SAVED_PAIRS or evaluator.model.backbone.device.type == "cuda":
        return everything
    return np.union1d(
        closed, np.random.default_rng(0).choice(others, MAX_SAVED_PAIRS, replace=False)
    )


def fit_probabilities(evaluation: Evaluation) -> tuple[float, float]:
    """The temperature and the unseen bias under which the true pairs are likeliest."""
    scores, unseen, truth = [], [], []
    is_unseen, start = torch.from_numpy(~evaluation.seen), 0
    for block in map(torch.from_numpy, evaluation.blocks()):
        stated = torch.from_numpy(evaluation.labels[start : start + len(block)])
        stated = stated.view(len(block), -1)
        start += len(block)
        # Of a photo's stated pairs, the one that scores best stands for them all.
        padded = torch.nn.functional.pad(block, (0, 1), value=-torch.inf)
        stated = stated.clamp(max=evaluation.candidate_count)
        labels = stated.gather(1, padded.gather(1, stated).argmax(1, keepdim=True))
        present = labels[:, 0] < evaluation.candidate_count
        block, labels = block[present], labels[present]
        truth.append(block.gather(1, labels))
        # The true pair, then its strongest rivals: the rest carry no probability to speak of.
        rivals = block.scatter(1, labels, -torch.inf).topk(min(_RIVALS, block.shape[1] - 1))
        scores.append(torch.cat([truth[-1], rivals.values], 1))
        unseen.append(is_unseen[torch.cat([labels, rivals.indices], 1)])
    score, lifted = torch.cat(scores).double().numpy(), torch.cat(unseen).numpy()

    def log_loss(guess: np.ndarray) -> float:
        log_temperature, bias = guess
        logits = score / np.exp(log_temperature) + bias * lifted
        # One photo's worth of pull towards no change keeps a tiny, perfect split from overfitting.
        prior = log_temperature**2 + bias**2 / 2
        return (float((logsumexp(logits, axis=1) - logits[:, 0]).sum()) + prior) / max(
            len(score), 1
        )

    log_temperature, bias = minimize(log_loss, np.zeros(2), bounds=[(-6, 6), (-20, 20)]).x
    return float(np.exp(log_temperature)), float(bias * np.exp(log_temperature))


def text_to_save(model: Model) -> text_store.Embeddings:
    """The embeddings that an answer in the model's own words needs, so that it never waits."""
    own = model.method.vocabulary
    known = sorted(own.seen) if model.record.filter == "known" else []
    items: dict[Kind, Sequence[Words]] = {
        "attribute": [(word,) for word in own.attributes],
        "object": [(word,) for word in own.objects],
        "pair": own.pairs(np.arange(len(own))) if len(own) <= MAX_SAVED_PAIRS else known,
    }
    frozen_kinds: list[Kind] = ["attribute", "object"]
    if model.record.calibration.trust < 1:
        frozen_kinds.append("pair")
    text: text_store.Embeddings = {}
    for method, kinds in ((model.method, model.method.kinds), (model.frozen, frozen_kinds)):
        for kind in kinds:
            text |= method.prompts.stored(kind, items[kind])
    return text
