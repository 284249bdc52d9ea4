"""`czsl_core.evaluate`, which the command line and the page call too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import SPLITS, Dataset, Split
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.data.splits import hash_photos
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, World, check_request
from czsl_core.evaluation.predictions import answer_each, zero_shot_pairs
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.selection import (
    Selection,
    all_as_test,
    reading_options,
    without_training_photos,
)
from czsl_core.evaluation.stored import (
    has_answers_for,
    how_it_was_measured,
    repeat_trial,
    stored_result,
    stored_zero_shot,
)
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.predictor import Predictor
from czsl_core.scoring.confidence import check_min_score
from czsl_core.scoring.filters import WITHOUT_THRESHOLDS, available_filters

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
        filter, low, high: drop unlikely pairs, as in `Predictor.rank`.
        min_score: the least score of a sure answer, in place of the model's own.
        compare_with: other models, which are scored on the same photos, into `Result.rivals`.
        seed: make a split with this seed, in place of the one that the model saved.
        columns: the table's columns, if they have unusual names.
        skip_bad_photos: go on without the photos that cannot be read.
        confine_to: for uploaded data, the folder that no photo may lie outside.
    """
    if split not in (*SPLITS, "all"):
        raise UserError(f"There is no split '{split}': use {', '.join(SPLITS)} or all.")
    check_request(world, filter, low, high)
    check_min_score(min_score)
    models = [_model(model)]
    models += [_model(rival, beside=models[0]) for rival in compare_with]
    if not isinstance(data, Dataset):
        saved = models[0].photos
        # A model that learned from all its data has no split of its own to make again.
        keep_whole = split == "all" or bool(saved.cross_validated)
        data = load_dataset(
            data,
            columns=reading_options(columns, skip_bad_photos),
            seed=models[0].record.settings.seed if seed is None else seed,
            saved_split=saved.made_split if seed is None and not keep_whole else None,
            confine_to=confine_to,
            keep_whole=keep_whole,
        )
    if models[0].photos.cross_validated and len(data.split("train")) == len(data.samples):
        split = "all"
    scored: Split = "test" if split == "all" else split
    data = all_as_test(data) if split == "all" else data
    chooses_thresholds = filter not in WITHOUT_THRESHOLDS and low is None and high is None
    reads_val = chooses_thresholds and any(filter not in m.record.filters for m in models)
    splits: list[Split] = [scored, "val"] if reads_val else [scored]
    data = require_readable(data, skip_bad=skip_bad_photos, splits=splits)
    digests = set(hash_photos(sample.path for sample in data.split(scored)).values())
    stored = [each for each in models if has_answers_for(each, digests)]
    data = without_training_photos(data, scored, models, stored)

    request = _Request(world, filter, low, high)
    first = Evaluator(models[0], data, scored, with_frozen=True)
    results, notes = list[Result](), list(data.notes)
    for each in models:
        own = request if each is models[0] else request.suited_to(each)
        if own != request:
            notes.append(f"{each.name} has no {filter} filter, and is measured with none.")
        if each in stored and not own.was_tried_by(each):
            evaluator = repeat_trial(each, data)
            result = _measure(evaluator, own)
            notes.append(
                f"{each.name} was trained on these photos, so its classifier was fitted again "
                f"without {len(evaluator.samples):,} of them, and measured on those."
            )
            first = evaluator if each is models[0] else first
        elif each in stored:
            result = stored_result(each, data, scored, world, own.filter)
            notes.append(how_it_was_measured(each))
        elif (
            not each.trained
            and first.model in stored
            and (kept := stored_zero_shot(models[0], results[0], world, each.name))
        ):
            result = kept
        else:
            evaluator = _evaluator(each, first)
            result = _measure(evaluator, own)
            notes += evaluator.cautions()
        results.append(replace(result, min_score=min_score))
    title = f"{data.name}, {split}, {world} world" + f", {filter} filter" * (filter != "none")
    return replace(results[0], title=title, notes=tuple(notes), rivals=tuple(results[1:]))


class _Request(NamedTuple):
    world: World
    filter: FilterKind
    low: float | None = None
    high: float | None = None

    def was_tried_by(self, model: Model) -> bool:
        return self.low is None and self.high is None and self.filter in model.photos.answers

    def suited_to(self, model: Model) -> "_Request":
        lacks = self.filter == "specificity" and self.filter not in available_filters(model)
        return _Request(self.world, "none") if lacks else self


def _model(model: AnyModel, beside: Model | None = None) -> Model:
    if isinstance(model, Predictor):
        return model.model
    return Model.zero_shot(beside.backbone) if beside and model == ZERO_SHOT else load_model(model)


def _evaluator(model: Model, first: Evaluator) -> Evaluator:
    """A model's evaluator on the first one's photos, which zero-shot need not encode again."""
    if model is first.model:
        return first
    if not model.trained and model.backbone is first.model.backbone:
        return first.zero_shot(model.name)
    return replace(first, model=model)


def _measure(evaluator: Evaluator, request: _Request) -> Result:
    """The protocol's figures. The answers are `predict`'s, if the model has the data's words."""
    evaluation = evaluator.run(*request)
    result = evaluation.result()
    if not evaluator.model.trained:
        return result
    if not evaluator.grid.has_new_words:
        return replace(result, answers=answer_each(evaluator, *request[1:]))
    untrained = zero_shot_pairs(evaluator, evaluation.vocabulary.pairs(evaluation.scorer.ids))
    both = zip(result.answers, untrained, strict=True)
    return replace(result, answers=[replace(answer, zero_shot=other) for answer, other in both])
