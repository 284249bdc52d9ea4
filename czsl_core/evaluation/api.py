"""`czsl_core.evaluate`, which the command line and the page call too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import SPLITS, Dataset, Split
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, World, check_request
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.selection import Selection, all_as_test, without_training_photos
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.scoring.filters import WITHOUT_THRESHOLDS
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair

AnyModel = Predictor | str | Path


def evaluate(
    model: AnyModel,
    data: "Sources | Dataset",
    *,
    split: Selection = "test",
    world: World = "closed",
    filter: FilterKind = "none",
    low: float | None = None,
    high: float | None = None,
    compare_with: Sequence[AnyModel] = (),
    seed: int | None = None,
    columns: Columns | None = None,
    skip_bad_photos: bool = False,
    confine_to: Path | None = None,
) -> Result:
    """Measure a model on labelled photos, leaving out any that it was trained on.

    Args:
        model: a predictor, or anything that `czsl_core.load` takes.
        data: a table, a folder, a zip or a pandas frame, or a list of them.
        split: "train", "val", "test" or "all". Data with no split takes the model's own.
        world: the candidates: the training pairs and this split's, or every pair of the words.
        filter, low, high: drop unlikely pairs, as in `Predictor.rank`.
        compare_with: other models, which are scored on the same photos, into `Result.rivals`.
        seed: make a split with this seed, in place of the one that the model saved.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        confine_to: for uploaded data, the folder that no photo may lie outside.
    """
    if split not in (*SPLITS, "all"):
        raise UserError(f"There is no split '{split}': use {', '.join(SPLITS)} or all.")
    check_request(world, filter, low, high)
    predictors = [_predictor(model)]
    predictors += [_predictor(rival, beside=predictors[0].model) for rival in compare_with]
    models = [predictor.model for predictor in predictors]
    if not isinstance(data, Dataset):
        restores = seed is None and split != "all"
        data = load_dataset(
            data,
            columns=columns,
            seed=models[0].record.settings.seed if seed is None else seed,
            saved_split=models[0].photos.made_split if restores else None,
            confine_to=confine_to,
        )
    scored: Split = "test" if split == "all" else split
    data = all_as_test(data) if split == "all" else data
    chooses_thresholds = filter not in WITHOUT_THRESHOLDS and low is None and high is None
    reads_val = chooses_thresholds and any(filter not in m.record.filters for m in models)
    splits: list[Split] = [scored, "val"] if reads_val else [scored]
    data = require_readable(data, skip_bad=skip_bad_photos, splits=splits)
    data = without_training_photos(data, scored, models)

    first, results, cautions = Evaluator(models[0], data, scored, with_frozen=True), [], []
    for predictor in predictors:
        evaluator = _evaluator(predictor.model, first)
        results.append(_measure(predictor, evaluator, world, filter, low, high))
        cautions += evaluator.cautions()
    title, notes = f"{split}, {world} world", (*data.notes, *cautions)
    return replace(results[0], title=title, notes=notes, rivals=tuple(results[1:]))


def _predictor(model: AnyModel, beside: Model | None = None) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if beside and model == ZERO_SHOT:
        return Predictor(Model.zero_shot(beside.backbone))
    return Predictor(load_model(model))


def _evaluator(model: Model, first: Evaluator) -> Evaluator:
    """A model's evaluator on the first one's photos, which zero-shot need not encode again."""
    if model is first.model:
        return first
    if not model.trained and model.backbone is first.model.backbone:
        return first.zero_shot(model.name)
    return replace(first, model=model)


def _measure(
    predictor: Predictor,
    evaluator: Evaluator,
    world: World,
    filter: FilterKind,
    low: float | None,
    high: float | None,
) -> Result:
    model, evaluation = predictor.model, evaluator.run(world, filter, low, high)
    if not model.trained:
        return evaluation.result()
    best, candidates = None, evaluation.scorer.ids
    if not evaluator.grid.has_new_words:
        options: dict = {"filter": "auto" if filter == "none" else filter, "low": low, "high": high}
        best = list(_predict_each(predictor, evaluator, options))
        own, words = model.method.vocabulary, evaluator.grid.vocabulary
        kept = own.pairs(np.flatnonzero(predictor.kept("model", own, **options)))
        candidates = words.ids(pair for pair in kept if pair in words)
    # Zero-shot chooses among the same pairs, unless embedding them all would take long.
    ids = candidates if 0 < len(candidates) <= MAX_SAVED_PAIRS else evaluator.closed_world()
    zero_shot = evaluator.zero_shot().among(ids).result()
    return replace(evaluation.result(best), zero_shot_accuracy=zero_shot.accuracy)


def _predict_each(
    predictor: Predictor, evaluator: Evaluator, options: dict
) -> Iterator[tuple[Pair, float]]:
    with progress.stage("naming photos", len(evaluator.samples), "photo") as advance:
        for row in range(len(evaluator.samples)):
            photo = {name: values[row : row + 1] for name, values in evaluator.embeddings.items()}
            best = predictor.predict(photo, 1, **options).pairs[0]
            yield (best.attribute, best.object), best.score
            advance(1)
