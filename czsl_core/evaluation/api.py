"""`czsl_core.evaluate`, which the command line and the page call too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from czsl_core.data.dataset import SPLITS, Dataset
from czsl_core.data.images import content_hash
from czsl_core.data.loading import Columns, Sources, reading_options
from czsl_core.errors import UserError
from czsl_core.evaluation.comparison import compare
from czsl_core.evaluation.evaluator import Evaluator, World, check_world
from czsl_core.evaluation.predictions import answer_each, can_ask_predict
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.scored import answers_calibration_error
from czsl_core.evaluation.selection import (
    ChosenPhotos,
    Selection,
    choose_photos,
    split_as_for,
)
from czsl_core.evaluation.stored import (
    how_it_was_measured,
    stored_result,
    stored_zero_shot,
)
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.field_figures import FieldJudge
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.predictor import Predictor
from czsl_core.scoring.candidates import FilterChoice
from czsl_core.scoring.confidence import check_min_score
from czsl_core.scoring.filters import available_filters

AnyModel = Predictor | str | Path


def evaluate(
    model: AnyModel,
    data: "Sources | Dataset",
    *,
    split: Selection = "test",
    world: World = "closed",
    filter: FilterKind | Literal["auto"] = "auto",
    low: float | None = None,
    high: float | None = None,
    min_score: float | None = None,
    compare_with: Sequence[AnyModel] = (),
    seed: int | None = None,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    confine_to: Path | None = None,
) -> Result:
    """Measure a model on labelled photos, leaving out any that it was trained on.

    A model that learned from all of this data gives the answers from its cross-validation.

    Args:
        model: a predictor, or anything that `czsl_core.load` takes.
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        split: "train", "val", "test" or "all". Data with no split takes the model's own.
        world: the candidates: the training pairs and this split's, or every pair of the words.
        filter, low, high: drop unlikely pairs, as in `predict`. With "auto", the first answers
            have the model's own filter, and the field's metrics have none.
        min_score: the least score of a sure answer, in place of the model's own.
        compare_with: other models, which are scored on the same photos, into `Result.rivals`
            and `Result.comparisons`.
        seed: make a split with this seed, in place of the one that the model saved.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        confine_to: for uploaded data, the folder that no photo may lie outside.
    """
    if split not in (*SPLITS, "all"):
        raise UserError(f"There is no split '{split}': use {', '.join(SPLITS)} or all.")
    choice = FilterChoice(filter, low, high)
    check_world(world, choice)
    check_min_score(min_score)
    models = [_model(model)]
    models += [_model(rival, beside=models[0]) for rival in compare_with]
    if not isinstance(data, Dataset):
        columns = reading_options(columns, skip_bad_photos)
        data = split_as_for(models[0], data, split, seed, columns, confine_to)
    photos = choose_photos(models, data, split, choice, skip_bad_photos=skip_bad_photos)
    result, *rivals = _measure_each(models, photos, world, choice, min_score)
    judge = _judge(models[0], photos.dataset)
    comparisons = tuple(
        compare(
            (result.model, rival.model),
            result.answers,
            rival.answers,
            judge,
            photos.learned_by_one(models[0], other),
        )
        for rival, other in zip(rivals, models[1:], strict=True)
    )
    title = f"{data.name}, {photos.selection}, {world} world"
    if filter not in ("auto", "none"):
        title += f", {filter} filter"
    notes = sum((each.notes for each in (result, *rivals)), photos.dataset.notes)
    return replace(result, title=title, notes=notes, rivals=tuple(rivals), comparisons=comparisons)


def _measure_each(
    models: Sequence[Model],
    photos: ChosenPhotos,
    world: World,
    choice: FilterChoice,
    min_score: float | None,
) -> list[Result]:
    first = Evaluator(models[0], photos.dataset, photos.split, with_frozen=True)
    results: list[Result] = []
    for model in models:
        own, notes = choice, []
        if results and choice.kind == "specificity" and choice.kind not in available_filters(model):
            own = FilterChoice("none")
            notes.append(f"{model.name} has no {choice.kind} filter, and is measured with none.")
        if model in photos.stored:
            result = _with_stored_answers(replace(first, model=model), world, own)
            notes.append(how_it_was_measured(model))
        elif results and not model.trained and model.backbone is first.model.backbone:
            result = _zero_shot_beside(results[0], first, model.name, world, own, photos.stored)
        else:
            evaluator = replace(first, model=model) if results else first
            result = _measure(evaluator, world, own)
            notes += evaluator.cautions()
        fields = _judge(model, photos.dataset).tallies(result.answers)
        results.append(replace(result, min_score=min_score, fields=fields, notes=tuple(notes)))
    return results


def _judge(model: Model, data: Dataset) -> FieldJudge:
    """A word that the model never had is in the field that the data gives it."""
    return FieldJudge({**data.groups} | model.record.groups, model.record.object_field)


def _with_stored_answers(evaluator: Evaluator, world: World, choice: FilterChoice) -> Result:
    """Each photo that the model learned has its held-out answer, and the others are scored now."""
    model, data = evaluator.model, evaluator.dataset
    covered = model.photos.cross_validated
    learned = [photo for photo in evaluator.samples if content_hash(photo.path) in covered]
    parts = [stored_result(model, learned, world, choice)] if learned else []
    if len(learned) < len(evaluator.samples):
        paths = {photo.path for photo in learned}
        others = [s for s in data.samples if s.split != evaluator.split or s.path not in paths]
        fresh = replace(evaluator, dataset=replace(data, samples=tuple(others)))
        parts.append(_measure(fresh, world, choice))
    answers = [answer for part in parts for answer in part.answers]
    return replace(max(parts, key=lambda part: part.images), answers=answers, embeddings={})


def _model(model: AnyModel, beside: Model | None = None) -> Model:
    if isinstance(model, Predictor):
        return model.model
    if beside and model == ZERO_SHOT:
        return Model.zero_shot(beside.backbone)
    return load_model(model, fast=bool(beside and beside.backbone.runtime))


def _measure(evaluator: Evaluator, world: World, choice: FilterChoice) -> Result:
    """The field's metrics, with `predict`'s answers if the model has the data's words."""
    model, is_default = evaluator.model, choice == FilterChoice()
    swept = FilterChoice("none") if is_default else evaluator.resolve(choice)
    scored = evaluator.run(world, swept.kind, swept.low, swept.high)
    answers = scored.answers
    result = Result(
        **vars(scored.metrics),
        model=model.name,
        pairs=scored.candidate_count,
        ece=answers_calibration_error(answers),
        answers=answers,
        vocabulary=scored.vocabulary,
        embeddings={b: evaluator.embeddings[b].cpu().numpy() for b in model.method.branches},
    )
    if can_ask_predict(evaluator):
        del scored  # Its table of pairs may be large, and the predictor makes its own.
        asked = choice if is_default else swept
        answers = answer_each(evaluator, filter=asked.kind, low=asked.low, high=asked.high)
    elif model.trained:
        both = zip(answers, evaluator.zero_shot().among(scored.candidates).answers, strict=True)
        answers = [replace(own, zero_shot=other.pair) for own, other in both]
    return replace(result, answers=answers)


def _zero_shot_beside(
    result: Result,
    evaluator: Evaluator,
    name: str,
    world: World,
    choice: FilterChoice,
    stored: Sequence[Model],
) -> Result:
    """Zero-shot on a model's photos. Its first answers are among that model's candidates."""
    model = evaluator.model
    if model in stored and (metrics := stored_zero_shot(model, evaluator.samples, world)):
        rival = replace(result, **vars(metrics), model=name, ece=None)
    else:
        rival = _measure(evaluator.zero_shot(name), world, choice)
    if result.zero_shot_accuracy is None:
        return rival
    answers, withheld = (
        [
            replace(a, pair=a.zero_shot or a.pair, zero_shot=None, sure=None, fields=None)
            for a in each
        ]
        for each in (result.answers, result.withheld)
    )
    return replace(rival, answers=answers, withheld=withheld)
