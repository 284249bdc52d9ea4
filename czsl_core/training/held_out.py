"""Scoring photos that a model did not train on, and what is then recorded of it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from czsl_core.data.dataset import Dataset
from czsl_core.data.images import content_hash
from czsl_core.evaluation.evaluator import Evaluator, World
from czsl_core.evaluation.predictions import answer_each
from czsl_core.evaluation.scored import pooled_metrics
from czsl_core.evaluation.stored import store_fold
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.settings import Settings
from czsl_core.models.answers import Answer, FirstAnswers, Tally
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol, required_protocol
from czsl_core.models.record import Figures
from czsl_core.training.fitting import fit, untrained_model
from czsl_core.training.folds import FOLDS, deal_folds
from czsl_core.training.run import Run
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)

_SCORED_PHOTOS = 4_000
# A network trains again for each fold, so it stops sooner: at so many folds, or scored photos.
_CLOSED_FORM_LIMITS, _NETWORK_LIMITS = (FOLDS, _SCORED_PHOTOS), (3, 400)
# A validation split with fewer new pairs cannot say alone how far to favour them.
_CLOSED_FORM_NEW_PAIRS, _NETWORK_NEW_PAIRS = 5, 1
_PHOTOS_FOR_FIELDS = 300
# In a larger grid, a photo's answers may each take a shortlist through the text tower.
_PHOTOS_OF_A_LARGE_GRID = 100


def hold_out(model: Model, dataset: Dataset, run: Run, settings: Settings) -> list[Evaluator]:
    """Each fold's photos, with a model that never saw them. A validation split is the first."""
    is_cheap = model.method.has_closed_form
    folds = [Evaluator(model, dataset, "val", with_frozen=True)] if dataset.split("val") else []
    if required_protocol(settings) or (folds and _is_enough(folds[0])):
        return folds
    most_folds, photos_left = _CLOSED_FORM_LIMITS if is_cheap else _NETWORK_LIMITS
    # A photo has a pair for each field, so a fold that withheld pairs would lose most photos.
    parts = deal_folds(dataset, settings.seed, withhold_pairs=not model.record.is_catalogue)
    for number, part in enumerate(parts, 1):
        training = replace(part, samples=tuple(part.split("train")))
        blank = untrained_model(
            training, model.method.vocabulary, settings, model.record.protocol, model.backbone
        )
        fitted = fit(blank, training, run.fold(number)).with_record(filter=model.record.filter)
        folds.append(Evaluator(fitted, _with_few_held_out(part), "val", with_frozen=True))
        photos_left -= len(folds[-1].samples)
        if number == most_folds or photos_left <= 0:
            break
    return folds


def _is_enough(validation: Evaluator) -> bool:
    """Whether a validation split can calibrate the model alone."""
    model, dataset = validation.model, validation.dataset
    if model.record.is_catalogue:
        return len(validation.samples) >= _PHOTOS_FOR_FIELDS
    least = _CLOSED_FORM_NEW_PAIRS if model.method.has_closed_form else _NETWORK_NEW_PAIRS
    return len(dataset.pairs("val") - dataset.pairs("train")) >= least or not names_new_pairs(model)


def _with_few_held_out(fold: Dataset) -> Dataset:
    """Each photo is scored against every pair, so a large catalogue's fold is only sampled."""
    photos = sorted(fold.photos("val"), key=lambda photo: content_hash(photo.path))
    dropped = {photo.path for photo in photos[_SCORED_PHOTOS:]}
    return replace(fold, samples=tuple(s for s in fold.samples if s.path not in dropped))


def names_new_pairs(model: Model) -> bool:
    words = model.method.vocabulary
    return model.record.filter != "known" and len(words.seen) < len(words)


def calibrated_as(model: Model, folds: Sequence[Evaluator]) -> list[Evaluator]:
    """The folds under the model's calibration, apart from what each took from its own photos."""
    found = []
    for fold in folds:
        own = fold.model.record.calibration
        calibration = replace(
            model.record.calibration,
            rival_allowances=own.rival_allowances,
            familiar_margin=own.familiar_margin,
        )
        found.append(fold.with_model(fold.model.with_record(calibration=calibration)))
    return found


def as_in_use(model: Model, folds: Sequence[Evaluator]) -> list[Evaluator]:
    """The same, without the withheld pairs if the model will never be asked for a new one."""
    found = []
    for fold in calibrated_as(model, folds):
        if fold.model.method is not model.method and not names_new_pairs(model):
            trained = np.flatnonzero(~fold.shows_new_pair).tolist()
            fold = fold.with_model(fold.model.with_record(filter="known")).only(trained)
        if fold.samples:
            found.append(fold)
    return found


def affordable_photos(fold: Evaluator) -> Evaluator:
    """The fold, or a sample of it where `predict` or zero-shot would need the text tower."""
    is_small = len(fold.grid.vocabulary) <= MAX_SAVED_PAIRS
    if is_small or fold.model.record.protocol is Protocol.GENERAL:
        return fold
    rows = np.random.default_rng(0).permutation(len(fold.samples))[:_PHOTOS_OF_A_LARGE_GRID]
    return fold.only(rows.tolist())


def held_out_answers(folds: Sequence[Evaluator]) -> list[tuple[str, Answer]]:
    """Each photo's digest with `predict`'s answer, as a checkpoint keeps them."""
    found = []
    for fold in map(affordable_photos, folds):
        for photo, answer in zip(fold.samples, answer_each(fold), strict=True):
            fields = answer.fields and {
                name: replace(said, score=round(said.score, 4))
                for name, said in answer.fields.items()
            }
            stored = replace(answer, score=round(answer.score, 4), path=None, fields=fields)
            found.append((content_hash(photo.path), stored))
    return sorted(found, key=lambda item: item[0])


def with_figures(model: Model, folds: Sequence[Evaluator]) -> Model:
    """The model with its held-out answers, and the field's metrics."""
    if not folds:
        log.warning("No photo could be held out to measure the model: give each pair two or more.")
        return model
    is_cross_validated = model.record.protocol is Protocol.CROSS_VALIDATION
    measured = calibrated_as(model, folds if is_cross_validated else folds[:1])
    answers = held_out_answers(as_in_use(model, measured))
    photos = replace(model.photos, held_out=dict(answers))
    if is_cross_validated:
        photos = replace(
            photos,
            held_out={digest: answer for digest, answer in answers if not answer.of_new_pair},
            withheld={digest: answer for digest, answer in answers if answer.of_new_pair},
            folds=tuple(store_fold(fold, model.method.vocabulary.seen) for fold in measured),
        )
    return replace(model, photos=photos).with_record(
        held_out=Tally.of([*photos.held_out.values()]) if photos.held_out else None,
        first_answers=FirstAnswers.of(photos.answers) if photos.answers else None,
        fields=model.record.field_judge.tallies([*photos.held_out.values()]),
        validation=_swept_figures(measured),
    )


def _swept_figures(folds: Sequence[Evaluator]) -> dict[str, Figures]:
    first = folds[0]
    worlds: tuple[World, ...] = ("closed",)
    is_whole = len(first.affordable_world()) == len(first.grid.vocabulary)
    if is_whole and first.model.record.protocol is not Protocol.GENERAL:
        worlds = ("closed", "open")
    figures: dict[str, Figures] = {}
    for world in worlds:
        figures[world] = pooled_metrics([fold.run(world) for fold in folds]).figures()
    for world in worlds if len(first.grid.vocabulary) <= MAX_SAVED_PAIRS else ():
        zero_shot = [fold.zero_shot().run(world) for fold in folds]
        figures[f"{ZERO_SHOT} {world}"] = pooled_metrics(zero_shot).figures()
    return figures
