"""Evaluating a model on its own training photos, from what was measured before it learned them."""

from collections.abc import Set
from dataclasses import replace
from statistics import mean

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.images import content_hash
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, World
from czsl_core.evaluation.folds import make_folds, trial_split
from czsl_core.evaluation.result import Result
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import Metrics, calibration_error
from czsl_core.models.answers import Answer
from czsl_core.models.checkpoint import build_model
from czsl_core.models.model import FROZEN, Model
from czsl_core.models.photo_log import figures_key
from czsl_core.models.record import FilterKind
from czsl_core.models.statistics import PairStatistics
from czsl_core.vocabulary import Vocabulary


def has_answers_for(model: Model, digests: Set[str]) -> bool:
    """Whether these are mostly the model's training photos, and it kept held-out answers."""
    learned = digests & model.photos.trained_on
    return 2 * len(learned) > len(digests) and bool(learned & model.photos.cross_validated)


def stored_result(
    model: Model, dataset: Dataset, split: Split, world: World, filter: FilterKind
) -> Result:
    """The stored answers, judged by the dataset's labels as they are now."""
    stored, own = model.photos.answers[filter], model.method.vocabulary
    answers = [
        replace(stored[content_hash(photo.path)], labels=photo.pairs, path=photo.path)
        for photo in dataset.photos(split)
    ]
    labelled = dataset.vocabulary
    words = Vocabulary.of(own.attributes + labelled.attributes, own.objects + labelled.objects)
    figures = model.photos.figures.get(figures_key(world, filter))
    return Result(
        **vars(figures.metrics if figures else _seen_only(answers)),
        model=model.name,
        pairs=figures.pairs if figures else len(own.seen),
        ece=calibration_error([a.score for a in answers], [a.is_right for a in answers]),
        answers=answers,
        vocabulary=words.with_seen(own.seen),
    )


def stored_zero_shot(model: Model, result: Result, world: World, name: str) -> Result | None:
    """Zero-shot's result from the same measurement as the model's, if that included it."""
    figures = model.photos.figures.get(f"{ZERO_SHOT} {world}")
    if figures is None or result.zero_shot_accuracy is None:
        return None
    answers = [
        replace(a, pair=a.zero_shot or a.pair, zero_shot=None, sure=None) for a in result.answers
    ]
    return replace(result, **vars(figures.metrics), model=name, ece=figures.ece, answers=answers)


def how_it_was_measured(model: Model) -> str:
    said = (
        f"{model.name} was trained on these photos, so each answer is from cross-validation: it "
        "was given before the model had seen that photo."
    )
    if model.record.started_from:
        return f"{said} Answers for photos of {model.record.started_from} are that model's."
    return f"{said} The field's metrics are from a trial that also held out whole pairs."


def repeat_trial(model: Model, dataset: Dataset) -> Evaluator:
    """Training's trial again, for a filter or thresholds that it did not try.

    The classifier is fitted anew without the held-out photos, and gives the whole score, since the
    method's weights may have learned those photos.
    """
    record = model.record
    if record.started_from:
        raise UserError(
            f"{model.name} was given these photos, and was not measured with this filter before "
            "that: evaluate it on other photos."
        )
    seen = model.method.vocabulary.seen
    samples = (replace(s, split="train") for s in dataset.samples if s.pair in seen)
    whole, seed = Dataset(dataset.name, tuple(samples)), record.settings.seed
    trial = trial_split(whole, make_folds(whole, seed), seed)
    record = replace(record, seen_pairs=tuple(sorted(trial.pairs("train"))))
    tried = build_model(model.backbone, record, model.weights, model.method.prompts.saved_text)
    training = Evaluator(
        replace(tried, name=model.name).with_calibration(trust=0.0), trial, "train"
    )
    labels = [photo.pairs for photo in training.samples]
    statistics = PairStatistics.of(training.embeddings[FROZEN], labels)
    return Evaluator(replace(training.model, statistics=statistics), trial, "val")


def _seen_only(answers: list[Answer]) -> Metrics:
    attributes, objects = (
        mean(any(label[at] == answer.pair[at] for label in answer.labels) for answer in answers)
        for at in (0, 1)
    )
    seen = mean(answer.is_right for answer in answers)
    return Metrics(float(seen), None, None, None, float(attributes), float(objects))
