"""`czsl_core.evaluate`, which the command line and the page call too."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Literal

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import SPLITS, Dataset, Split
from czsl_core.data.images import content_hash
from czsl_core.data.loading import Columns, Sources
from czsl_core.data.splits import hash_photos
from czsl_core.errors import UserError
from czsl_core.evaluation.comparison import compare
from czsl_core.evaluation.evaluator import Evaluator, World, check_world
from czsl_core.evaluation.predictions import answer_each, can_ask_predict
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.scored import answers_calibration_error
from czsl_core.evaluation.selection import (
    Selection,
    all_as_test,
    reading_options,
    split_as_for,
    split_to_score,
    without_training_photos,
)
from czsl_core.evaluation.stored import (
    has_answers_for,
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
    split = split_to_score(models[0], data, split)
    data = data.spelled_as(models[0].record.groups)
    scored: Split = "test" if split == "all" else split
    data = all_as_test(data) if split == "all" else data
    chooses_thresholds = filter not in ("auto", "none", "known") and not choice.has_thresholds
    reads_val = chooses_thresholds and any(filter not in m.record.filters for m in models)
    splits: list[Split] = [scored, "val"] if reads_val else [scored]
    data = require_readable(data, skip_bad=skip_bad_photos, splits=splits)
    digests = set(hash_photos(sample.path for sample in data.split(scored)).values())
    is_compared = sum(each.trained for each in models) > 1
    stored = [each for each in models if has_answers_for(each, digests, is_compared=is_compared)]
    data = without_training_photos(data, scored, models, stored)

    first = Evaluator(models[0], data, scored, with_frozen=True)
    results, notes = list[Result](), list(data.notes)
    for each in models:
        own = choice
        if results and filter == "specificity" and filter not in available_filters(each):
            own = FilterChoice("none")
            notes.append(f"{each.name} has no {filter} filter, and is measured with none.")
        if each in stored:
            result = _with_stored_answers(replace(first, model=each), world, own)
            notes.append(how_it_was_measured(each))
        elif results and not each.trained and each.backbone is first.model.backbone:
            result = _zero_shot_beside(results[0], first, each.name, world, own, stored)
        else:
            evaluator = replace(first, model=each) if results else first
            result = _measure(evaluator, world, own)
            notes += evaluator.cautions()
        fields = _judge(each, data).tallies(result.answers)
        results.append(replace(result, min_score=min_score, fields=fields))
    left_out = digests - set(hash_photos(sample.path for sample in first.samples).values())
    comparisons = tuple(
        compare(
            (models[0].name, rival.name),
            results[0].answers,
            result.answers,
            _judge(models[0], data),
            _learned_by_one(left_out, models[0], rival),
        )
        for rival, result in zip(models[1:], results[1:], strict=True)
    )
    title = f"{data.name}, {split}, {world} world"
    if filter not in ("auto", "none"):
        title += f", {filter} filter"
    rivals = tuple(results[1:])
    return replace(
        results[0], title=title, notes=tuple(notes), rivals=rivals, comparisons=comparisons
    )


def _judge(model: Model, data: Dataset) -> FieldJudge:
    """A word that the model never had is in the field that the data gives it."""
    return FieldJudge({**data.groups} | model.record.groups, model.record.object_field)


def _learned_by_one(digests: Set[str], model: Model, rival: Model) -> tuple[int, int]:
    own, theirs = model.photos.trained_on, rival.photos.trained_on
    return len(digests & own - theirs), len(digests & theirs - own)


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
