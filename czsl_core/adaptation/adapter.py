"""Estimating a pair prior from a model's predictions on unlabelled photos."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.adaptation.label_shift import (
    Posteriors,
    log_prior_ratios,
    sharpness_that_keeps_confidence,
)
from czsl_core.adaptation.mean_prediction import lacks_mean_prediction, stored_mean_prediction
from czsl_core.classifier import Classifier
from czsl_core.data.images import PhotoError
from czsl_core.data.wording import as_lines, counted
from czsl_core.errors import UserError
from czsl_core.models.adaptation import Adaptation, PairEstimate
from czsl_core.models.model import TOWER, Embeddings, Model
from czsl_core.models.record import Record
from czsl_core.runtime import progress
from czsl_core.scoring.candidates import Request
from czsl_core.tasks import task_of

log = logging.getLogger(__name__)

_KEPT_PAIRS = 64
"""Only this many of each photo's likeliest candidates are used."""

# The next eight were chosen together, on UT-Zappos's validation split and on models from five
# photos a pair. docs/adapting.md has the equations.
# EM assumes lower odds of an unseen pair than the model was calibrated for, so that it finds one
# whose photos resemble a seen pair's. The penalty, in logits, then takes that advantage back.
_UNSEEN_ODDS_FACTOR, _UNSEEN_PENALTY = 3 / 7, 1.0
_MEAN_PREDICTION_WEIGHT, _PSEUDO_COUNT = 0.75, 0.2
# A model that was trained on few photos consistently mistakes some seen pairs for unseen ones,
# however many photos it is adapted to. So a seen pair's pseudo-count grows with the number of
# unlabelled photos per training photo.
_SEEN_PSEUDO_COUNT = 10.0
# At 50% accuracy, either of these numbers of photos halves the estimate's weight.
_HALF_WEIGHT_PHOTOS, _HALF_WEIGHT_TRAINING_PHOTOS = 200, 70
_MAX_WEIGHT = 0.8

# An unseen pair whose probabilities add up to less than this counts as absent.
_NEGLIGIBLE_PHOTOS, _OFFSET_DECIMALS = 0.01, 3


@dataclass(frozen=True)
class Observation:
    """Everything that adaptation needs to know about some photos."""

    posteriors: Posteriors
    """The predictions for the in-distribution photos, over the ids of the model's pairs."""
    out_of_distribution: int


def check_adaptable(model: Model) -> None:
    calibration = model.record.calibration
    if not model.trained:
        raise UserError("zero-shot is not calibrated, so it cannot adapt: use a trained model.")
    if not model.record.finished:
        raise UserError(f"{model.name} is unfinished: finish its training before adapting it.")
    if calibration.thresholds is None and calibration.temperature == 1:
        raise UserError(
            f"{model.name} is not calibrated, so it cannot adapt: train it again with two or more "
            "photos of each pair."
        )
    if reason := task_of(model).cannot_adapt:
        raise UserError(f"{model.name} cannot adapt: {reason}.")


class Adapter:
    """Adaptation always starts from the model's original prior, and keeps no per-photo state."""

    def __init__(self, model: Model) -> None:
        check_adaptable(model)
        if lacks_mean_prediction(model):
            raise UserError(
                f"{model.name} does not store its mean prediction on its training photos, which "
                "adapting needs: give its training data too, or train it again.",
                hint="Give it to 'czsl adapt' with --training-data.",
            )
        self.model = model.with_record(adaptation=None) if model.record.adaptation else model
        self._classifier = Classifier(self.model)
        candidates = self._classifier.resolver.choose(Request(vocabulary="model"))
        self._words, self._ids = candidates.grid.vocabulary, candidates.ids.astype(np.int32)
        self._scorer = self._classifier.scorer(candidates)

    @torch.no_grad()
    def observe(self, embeddings: Embeddings) -> Observation:
        """Score any number of photos among the model's own candidates."""
        parts = []
        for block in self._scorer.in_blocks(embeddings):
            is_inside = self._classifier.in_distribution(block).as_unseen_pair
            logits = self._scorer.score(block).logits[is_inside]
            best, columns = logits.topk(min(_KEPT_PAIRS, len(self._ids)))
            classes = self._ids[columns.cpu().numpy()]
            parts.append(Posteriors(classes, best.log_softmax(1).cpu().numpy()))
        posteriors = _joined(parts)
        return Observation(posteriors, len(embeddings[TOWER]) - len(posteriors))

    def adapt(self, observations: Iterable[Observation | PhotoError], photos: int = 0) -> Model:
        """`photos` is how many observations there will be, if a progress bar is to show that."""
        observed = _readable(observations, photos)
        posteriors = _joined([each.posteriors for each in observed])
        if not len(posteriors):
            raise UserError(
                f"All the photos are out of distribution for {self.model.name}, so they "
                "say nothing about its pairs: give photos like those that it was trained on."
            )
        offsets = self._offsets(posteriors)
        adaptation = Adaptation(
            len(posteriors),
            sum(each.out_of_distribution for each in observed),
            round(sharpness_that_keeps_confidence(posteriors, offsets), 4),
            self._estimates(posteriors, offsets),
        )
        name = self.model.name.removesuffix(" (adapted)") + " (adapted)"
        return replace(self.model.with_record(adaptation=adaptation), name=name)

    def _offsets(self, posteriors: Posteriors) -> NDArray[np.float64]:
        """What to add to each pair's calibrated logit. It is 0 for an unseen pair with no photo."""
        record, seen, photos = self.model.record, self._words.seen_mask, len(posteriors)
        prior = self._assumed_prior()
        seen_pseudo_count = _SEEN_PSEUDO_COUNT * photos / max(1, record.training_photos)
        log_ratios = log_prior_ratios(posteriors, prior, _PSEUDO_COUNT + seen_pseudo_count * seen)
        # Adding a constant changes no probability. This one lets most of a large grid go unlisted.
        expected = 0.0 if seen.all() else photos * np.median(prior[~seen])
        of_absent_pair = np.log(_PSEUDO_COUNT / (expected + _PSEUDO_COUNT))
        relative = log_ratios - of_absent_pair + _UNSEEN_PENALTY * seen
        offsets = (estimate_weight(photos, record) * relative).round(_OFFSET_DECIMALS)
        evidence = posteriors.totals(posteriors.shifted(offsets), len(offsets))
        return np.where(seen | (evidence >= _NEGLIGIBLE_PHOTOS), offsets, 0)

    def _assumed_prior(self) -> NDArray[np.float64]:
        """The frequency of each pair that the model's probabilities are taken to assume."""
        calibration, seen = self.model.record.calibration, self._words.seen_mask
        if calibration.prior_weight:
            log_prior = self._classifier.task.log_prior(self._scorer.pairs.grid)
            if log_prior is not None:
                return (calibration.prior_weight * log_prior).softmax(0).cpu().double().numpy()
        of_seen, of_unseen = 1 - calibration.new_pairs, _UNSEEN_ODDS_FACTOR * calibration.new_pairs
        each = np.where(seen, of_seen / seen.sum(), of_unseen / max(1, (~seen).sum()))
        even = each / (of_seen + of_unseen)
        if not self.model.record.mean_prediction:
            return even
        return even + _MEAN_PREDICTION_WEIGHT * (stored_mean_prediction(self.model) - even)

    def _estimates(self, posteriors: Posteriors, offsets: NDArray) -> tuple[PairEstimate, ...]:
        counts = np.bincount(posteriors.best_classes(offsets), minlength=len(offsets))
        ids = np.flatnonzero((offsets != 0) | (counts > 0))
        ids = ids[np.argsort(-counts[ids], kind="stable")]
        columns = counts[ids].tolist(), offsets[ids].tolist()
        return tuple(map(PairEstimate, self._words.pairs(ids), *columns))


def estimate_weight(photos: int, record: Record) -> float:
    """The estimate's weight.

    Few unlabelled photos, few training photos and a low held-out accuracy each bring it towards 0.
    """
    tally = record.first_answers.overall if record.first_answers else record.held_out
    right, wrong = (tally.right, tally.photos - tally.right) if tally else (0, 0)
    odds_of_error = (wrong + 1) / (right + 1)
    noise = _HALF_WEIGHT_PHOTOS / photos
    noise += _HALF_WEIGHT_TRAINING_PHOTOS / max(1, record.training_photos)
    return _MAX_WEIGHT / (1 + odds_of_error * noise)


def _readable(observations: Iterable[Observation | PhotoError], total: int) -> list[Observation]:
    observed, faults = [], []
    with progress.stage("reading photos", total, "photo") as advance:
        for each in observations:
            if isinstance(each, PhotoError):
                faults.append(str(each))
            else:
                observed.append(each)
            advance(1)
    if not observed:
        reasons = as_lines(faults) if faults else " give some."
        raise UserError(f"There is no photo that can be read:{reasons}")
    if faults:
        skipped = counted(len(faults), "photo")
        log.warning("Skipping %s that cannot be read:%s", skipped, as_lines(faults))
    return observed


def _joined(parts: list[Posteriors]) -> Posteriors:
    return Posteriors(
        np.concatenate([part.classes for part in parts]),
        np.concatenate([part.log_probabilities for part in parts]),
    )
