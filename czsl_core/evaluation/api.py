"""`czsl_core.evaluate`, which the command line and the page call too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from czsl_core.data.dataset import SPLITS, Dataset
from czsl_core.data.loading import Columns, Sources, reading_options
from czsl_core.errors import UserError
from czsl_core.evaluation.comparison import Comparison, compare
from czsl_core.evaluation.evaluator import check_world
from czsl_core.evaluation.measurement import measure_each
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.selection import Selection, choose_photos, split_as_for
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import World
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.predictor import Predictor
from czsl_core.scoring.candidates import FilterChoice
from czsl_core.scoring.confidence import check_min_score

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
    adapt: bool = False,
    seed: int | None = None,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    confine_to: Path | None = None,
) -> Result:
    """Measure a model on labelled photos, leaving out any that it was trained on.

    A model that learned from all of this data is measured by its cross-validation.

    Args:
        model: a predictor, or anything that `czsl_core.load` takes.
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        split: "train", "val", "test" or "all". Data with no split takes the model's own.
        world: the candidates: the seen pairs and this split's, or every pair of the vocabulary.
        filter, low, high: drop unlikely pairs, as in `predict`. With "auto", top-1 accuracy
            has the model's own filter, and the standard metrics have none.
        min_score: the threshold of a confident prediction, in place of the model's own.
        compare_with: other models, which are scored on the same photos, into `Result.rivals`
            and `Result.comparisons`.
        adapt: first adapt the model to the scored photos without their labels, which is
            transductive. The model as it was is then the first of `Result.rivals`, and the last
            scores each half of the photos after adapting to the other half.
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
    results = measure_each(models, photos, world, choice, adapt=adapt)
    results = [replace(each, min_score=min_score) for each in results]
    result, *rivals = results
    others, halves = models[1:], []
    if adapt:
        *rivals, result = results[:-1]
        others, halves = models, results[-1:]
    comparisons = tuple(
        _compare(result, rival, photos.learned_by_one(models[0], other))
        for rival, other in zip(rivals, others, strict=True)
    )
    title = f"{data.name}, {photos.selection}, {world} world"
    if filter not in ("auto", "none"):
        title += f", {filter} filter"
    rivals += halves
    notes = sum((each.notes for each in (result, *rivals)), photos.dataset.notes)
    return replace(result, title=title, notes=notes, rivals=tuple(rivals), comparisons=comparisons)


def _compare(result: Result, rival: Result, learned_only_by: tuple[int, int]) -> Comparison:
    """A photo that cross-validation predicted twice counts in two separate comparisons.

    Its two predictions are not independent, so one interval over both would be too narrow.
    """
    names, judge = (result.model, rival.model), result.judge
    found = compare(names, result.answers, rival.answers, judge, learned_only_by)
    # A model that was trained on other photos has just one prediction for each.
    own, theirs = (each.withheld or each.answers for each in (result, rival))
    is_shared = not {each.path for each in own}.isdisjoint(each.path for each in theirs)
    if not (is_shared and (result.withheld or rival.withheld)):
        return found
    return replace(found, withheld=compare(names, own, theirs, judge, learned_only_by))


def _model(model: AnyModel, beside: Model | None = None) -> Model:
    if isinstance(model, Predictor):
        return model.model
    if beside and model == ZERO_SHOT:
        return Model.zero_shot(beside.backbone)
    return load_model(model, fast=None if beside is None else beside.backbone.runtime is not None)
