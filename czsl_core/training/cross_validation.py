"""Scoring photos that a model did not train on, and what is then recorded of it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from czsl_core.calibration.folds import Folds, with_calibration_of, with_inference_settings
from czsl_core.data.dataset import Dataset
from czsl_core.data.images import content_hash
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.held_out import has_zero_shot_scores, store_fold
from czsl_core.evaluation.scored import pooled_metrics
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.answers import Answer, FirstAnswers, Tally
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol
from czsl_core.models.record import Figures, FilterKind
from czsl_core.prediction import FieldScore
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.tasks import task_of
from czsl_core.training.run import Run
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)

_MAX_SCORED_PHOTOS = 4_000
# Methods that train a network are slower, so they stop after this many folds or scored photos.
_MAX_NETWORK_FOLDS, _MAX_NETWORK_PHOTOS = 3, 400
# In a larger grid, zero-shot runs the text tower for each photo's shortlist.
_PHOTOS_OF_A_LARGE_GRID = 100

Fit = Callable[[Dataset, Run], Model]
"""Trains a model on a dataset's training photos."""


def cross_validate(
    fit: Fit, parts: Iterable[Dataset], run: Run, *, trains_a_network: bool
) -> list[Evaluator]:
    """Each part's validation photos, with a model that is fitted on its training photos."""
    folds, photos_left = [], _MAX_NETWORK_PHOTOS if trains_a_network else _MAX_SCORED_PHOTOS
    for number, part in enumerate(parts, 1):
        fitted = fit(replace(part, samples=tuple(part.split("train"))), run.fold(number))
        folds.append(Evaluator(fitted, _with_few_held_out(part), "val"))
        photos_left -= len(folds[-1].samples)
        if photos_left <= 0 or (trains_a_network and number == _MAX_NETWORK_FOLDS):
            break
    return folds


def _with_few_held_out(fold: Dataset) -> Dataset:
    """Each photo is scored against every pair, so a large catalogue's fold is only sampled."""
    photos = sorted(fold.photos("val"), key=lambda photo: content_hash(photo.path))
    dropped = {photo.path for photo in photos[_MAX_SCORED_PHOTOS:]}
    return replace(fold, samples=tuple(s for s in fold.samples if s.path not in dropped))


def held_out_answers(folds: Folds, filter: FilterKind | None = None) -> list[tuple[str, Answer]]:
    """Each photo's digest with its prediction, as a checkpoint stores them."""
    found = []
    for fold in map(_affordable_photos, folds):
        answers = fold.answers(fold.task.is_trained_beside_zero_shot, filter=filter or "auto")
        for photo, answer in zip(fold.samples, answers, strict=True):
            fields = answer.fields and {name: _rounded(s) for name, s in answer.fields.items()}
            stored = replace(answer, score=round(answer.score, 4), path=None, fields=fields)
            found.append((content_hash(photo.path), stored))
    return sorted(found, key=lambda item: item[0])


def _rounded(said: FieldScore) -> FieldScore:
    return replace(said, score=round(said.score, 4), others=[*map(_rounded, said.others)])


def _affordable_photos(fold: Evaluator) -> Evaluator:
    own = fold.model.method.vocabulary
    if len(own) <= MAX_SAVED_PAIRS or not fold.task.is_trained_beside_zero_shot:
        return fold
    if not PairGrid(fold.model.untrained(), own).embeds_new_words:
        return fold
    rows = np.random.default_rng(0).permutation(len(fold.samples))[:_PHOTOS_OF_A_LARGE_GRID]
    return fold.only(rows.tolist())


def with_figures(model: Model, folds: Folds) -> Model:
    """The model with its held-out predictions, and the standard metrics."""
    if not folds:
        log.warning("No photo could be held out to measure the model: give each pair two or more.")
        return model
    task, judge = task_of(model), model.record.field_judge
    if model.record.protocol is Protocol.CROSS_VALIDATION:
        measured = with_calibration_of(model, folds)
        as_used = with_inference_settings(model, measured)
        photos = replace(
            model.photos,
            **vars(task.sort_answers(held_out_answers(as_used))),
            folds=tuple(store_fold(fold, model.method.vocabulary.seen) for fold in measured),
        )
        if model.record.filter != "known":
            known = task.sort_answers(held_out_answers(as_used, "known"))
            photos = replace(photos, filtered={"known": known})
    else:
        measured = with_calibration_of(model, folds[:1])
        answers = held_out_answers(with_inference_settings(model, measured))
        photos = replace(model.photos, held_out=dict(answers))
    held_out, both = map(judge.with_labelled_pair, (photos.held_out.values(), photos.answers))
    return replace(model, photos=photos).with_record(
        held_out=Tally.of(held_out) if held_out else None,
        first_answers=FirstAnswers.of(both) if both else None,
        fields=judge.tallies([*photos.held_out.values()]),
        validation=_standard_metrics(measured),
    )


def _standard_metrics(folds: Folds) -> dict[str, Figures]:
    first = folds[0]
    is_whole = len(first.affordable_world()) == len(first.grid.vocabulary)
    worlds = first.task.worlds if is_whole else first.task.worlds[:1]
    figures: dict[str, Figures] = {}
    for world in worlds:
        figures[world] = pooled_metrics([fold.run(world) for fold in folds]).figures()
    for world in worlds if has_zero_shot_scores(first) else ():
        zero_shot = [fold.zero_shot().run(world) for fold in folds]
        figures[f"{ZERO_SHOT} {world}"] = pooled_metrics(zero_shot).figures()
    return figures
