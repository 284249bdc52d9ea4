"""The temperature of a model of the broad vocabulary, fitted with the prior in place."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.record import Calibration
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.training.labels import balance_sources

_PHOTOS = 300
# A wrong label may be a pair that the prior rules out, and must not outweigh the others.
_LARGEST_LOSS = 15.0


def fit_broad_temperature(evaluator: Evaluator) -> Calibration:
    """The calibration under which the stated pairs are likeliest, among all the broad ones."""
    model, words = evaluator.model, evaluator.model.method.vocabulary
    rows = balance_sources(evaluator.samples, np.random.default_rng(0))[:_PHOTOS]
    embeddings = {name: values[rows] for name, values in evaluator.embeddings.items()}
    stated = [words.ids(evaluator.samples[row].pairs) for row in rows]

    def calibration(log_temperature: float) -> Calibration:
        return replace(model.record.calibration, temperature=float(np.exp(log_temperature)))

    def log_loss(log_temperature: float) -> float:
        record = replace(model.record, calibration=calibration(log_temperature))
        scorer = Scorer(PairGrid(replace(model, record=record), words), np.arange(len(words)))
        blocks = scorer.blocks(embeddings, calibrated=True)
        photos = (row for block in blocks for row in block.log_softmax(1))
        losses = [-float(p[ids].logsumexp(0)) for p, ids in zip(photos, stated, strict=True)]
        return float(np.minimum(losses, _LARGEST_LOSS).mean())

    return calibration(minimize_scalar(log_loss, bounds=(-3, 2), options={"xatol": 0.1}).x)
