"""Choosing on validation how much a model of the broad vocabulary listens to the prior."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.record import Calibration
from czsl_core.scoring.scorer import PairGrid, Scorer
from czsl_core.training.labels import balance_sources

_PHOTOS = 300


def fit_prior_weight(evaluator: Evaluator) -> Calibration:
    """The temperature and the prior's weight under which the stated pairs are likeliest."""
    model, words = evaluator.model, evaluator.model.method.vocabulary
    rows = balance_sources(evaluator.samples, np.random.default_rng(0))[:_PHOTOS]
    embeddings = {name: values[rows] for name, values in evaluator.embeddings.items()}
    stated = [words.ids(evaluator.samples[row].pairs) for row in rows]

    def calibration(guess: np.ndarray) -> Calibration:
        temperature, prior_weight = np.exp(guess).tolist()
        return replace(model.record.calibration, temperature=temperature, prior_weight=prior_weight)

    def log_loss(guess: np.ndarray) -> float:
        trial = replace(model, record=replace(model.record, calibration=calibration(guess)))
        scorer = Scorer(PairGrid(trial, words), np.arange(len(words)))
        photos = (
            row for b in scorer.blocks(embeddings, calibrated=True) for row in b.log_softmax(1)
        )
        # A wrong label may be a pair that the prior rules out, and must not outweigh the rest.
        losses = [
            min(15.0, -float(p[ids].logsumexp(0))) for p, ids in zip(photos, stated, strict=True)
        ]
        return float(np.mean(losses))

    start = [[0, 0], [0.5, 0], [0, -0.5]]
    options = {"initial_simplex": start, "xatol": 0.08, "fatol": 0.01, "maxfev": 25}
    return calibration(minimize(log_loss, start[0], method="Nelder-Mead", options=options).x)
