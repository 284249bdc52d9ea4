"""Fitting one model to a dataset's training photos: in closed form, or by epochs of steps."""

import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from czsl_core.backbones.activations import View
from czsl_core.backbones.base import Backbone
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.data.sampling import bounded_sample
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, cached_activations, embed_photos
from czsl_core.methods import method_class
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.settings import Settings
from czsl_core.methods.statistics import PairStatistics
from czsl_core.metrics import Metrics, NanScoresError
from czsl_core.models.checkpoint import build_model, read_tensors, save_checkpoint
from czsl_core.models.history import EpochResult
from czsl_core.models.model import TOWER, Model
from czsl_core.models.protocol import Protocol
from czsl_core.models.record import Calibration, Record, read_record
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import pick_dtype
from czsl_core.tasks import task_of
from czsl_core.tasks.base import Task
from czsl_core.training.loop import Loop, diverged
from czsl_core.training.run import Run
from czsl_core.training.validation import epoch_worlds, measure, selection_score
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary, parse_groups

log = logging.getLogger(__name__)

# The defaults until held-out photos give better values: the temperature that suits summed
# probabilities, and a margin that leaves room for near-synonyms among the built-in objects.
_PROBABILITY_TEMPERATURE, _MIN_OBJECT_MARGIN = 0.1, -4.0
# More photos would add little to a pair's mean embedding.
_MAX_PHOTOS_PER_MEAN = 20


def model_vocabulary(task: Task, dataset: Dataset, settings: Settings) -> Vocabulary:
    """The task's vocabulary, with any groups that the settings give."""
    vocabulary, given = task.vocabulary(dataset, settings), parse_groups(settings.groups)
    for word, group in given.items():
        if word not in vocabulary.attribute_index and word not in dataset.vocabulary.attributes:
            raise UserError(f"The group '{group}' lists '{word}', which labels no photo.")
    return vocabulary.with_groups(vocabulary.group_of | given)


def untrained_model(
    task: Task,
    dataset: Dataset,
    words: Vocabulary,
    settings: Settings,
    protocol: Protocol,
    backbone: Backbone,
) -> Model:
    words = words.with_seen(dataset.pairs("train"))
    torch.manual_seed(settings.seed)
    method = method_class(settings.method)(backbone, words, settings).to(backbone.device)
    record = Record(
        task=task.name,
        method=settings.method,
        backbone=backbone.name,
        backbone_fingerprint=backbone.fingerprint,
        settings=replace(settings, backbone=backbone.name),
        protocol=protocol,
        attributes=words.attributes,
        objects=words.objects,
        seen_pairs=tuple(sorted(words.seen)),
        groups=words.group_of,
        dataset=dataset.name,
        training_photos=len(dataset.photos("train")),
        epoch=settings.epochs,
        calibration=Calibration(
            temperature=_PROBABILITY_TEMPERATURE if method.fuses_probabilities else 1.0,
            min_object_margin=_MIN_OBJECT_MARGIN,
        ),
    )
    return Model(settings.method, method, task.initial_record(record, dataset))


def fit(untrained: Model, dataset: Dataset, run: Run) -> Model:
    """The model as a checkpoint would hold it, with all that it takes from the training photos."""
    photos, model = dataset.photos("train"), untrained
    if model.method.has_closed_form:
        embeddings = _solve(model, photos)
    else:
        # A network's loss is over pairs, so it cannot use a label with an unknown word.
        photos = [photo for photo in photos if photo.pairs]
        model, photos = _run_epochs(model, dataset, photos, run), _a_few_of_each_pair(photos)
        activations = cached_activations(model, photos, "training photos")
        embeddings = embed_photos(model, activations)[TOWER]
    labels = [photo.pairs for photo in photos]
    statistics = _statistics(model, embeddings, labels)
    weights = model.weights or model.method.weights()
    model = build_model(model.backbone, model.record, weights, {}, statistics)
    return replace(task_of(model).after_fit(model, embeddings), photos=untrained.photos)


def _solve(model: Model, photos: Sequence[Sample]) -> torch.Tensor:
    """Fit a closed form, and return the photos' frozen unit embeddings (N, D)."""
    method = model.method
    if method.token_photos:
        sample = bounded_sample(photos, method.token_photos)
        tokens = cached_activations(model, sample, "training photos")
        batches = tokens.chunks([View(index) for index in range(len(sample))])
        method.fit_tokens(partial(tokens.batches, batches), [photo.labels for photo in sample])
    pooled = cached_activations(model, photos, "training photos", only_frozen=True)
    embeddings = embed_photos(model.untrained(), pooled)[TOWER]
    method.fit(embeddings, [photo.labels for photo in photos])
    return embeddings


def _statistics(
    model: Model, embeddings: torch.Tensor, labels: Sequence[Sequence[Pair]]
) -> PairStatistics | None:
    """Enough to detect out-of-distribution photos, to add a pair, and for few-shot to answer."""
    if isinstance(model.method, FewShot):
        return model.method.statistics
    min_photos = task_of(model).min_photos_per_mean(model.record.settings)
    return PairStatistics.of(embeddings, labels).commonest(MAX_SAVED_PAIRS, min_photos)


def _a_few_of_each_pair(photos: Sequence[Sample]) -> list[Sample]:
    taken, chosen = Counter[Pair](), []
    for photo in random.Random(0).sample(photos, len(photos)):
        if any(taken[pair] < _MAX_PHOTOS_PER_MEAN for pair in photo.pairs):
            taken.update(photo.pairs)
            chosen.append(photo)
    return chosen


def _run_epochs(model: Model, dataset: Dataset, photos: Sequence[Sample], run: Run) -> Model:
    """Train, or go on training. Each kept epoch is saved, and the last of them is returned."""
    method, settings = model.method, model.method.settings
    is_main = processes.state().is_main_process
    dtype = pick_dtype(settings.precision, model.backbone.device)
    loop = Loop(method, photos, dtype)
    done = loop.load_state(run.state_file)
    history, draft = run.history()[:done], run.draft_folder
    run.private.mkdir(parents=True, exist_ok=True)
    loop.fill_cache()
    steps = loop.steps_per_epoch
    taken = done * steps + loop.steps_into_epoch
    with progress.stage(run.name, settings.epochs * steps, "step", taken) as advance:
        for epoch in range(done, settings.epochs):
            started, loss = time.monotonic(), loop.run_epoch(epoch, advance, run.state_file)
            with loop.optimization.averaged():
                metrics = _validate(model, dataset, epoch)
                score = selection_score(metrics) if metrics else None
                earlier = (
                    history[method.warm_up_epochs :] if task_of(model).keeps_best_epoch else []
                )
                kept = _is_best(score, earlier)
                if kept and is_main:
                    figures = {world: m.figures() for world, m in metrics.items()}
                    record = replace(
                        model.record, epoch=epoch + 1, validation=figures, finished=False
                    )
                    save_checkpoint(draft, record, method.weights(), {}, model.photos)
                    run.note_backbone(settings.backbone, draft)
            closed, open_ = (metrics[w].auc if w in metrics else None for w in ("closed", "open"))
            seconds = time.monotonic() - started
            history.append(EpochResult(epoch + 1, loss, closed, open_, score, kept, seconds))
            if is_main:
                run.save_history(history)
                loop.save_state(run.state_file, epoch + 1)
            if is_main and not run.is_a_fold:
                log.info("%s", _describe(history[-1], settings.epochs))
    processes.state().wait_for_everyone()
    saved = read_record(draft)
    record = replace(model.record, epoch=saved.epoch)
    return build_model(model.backbone, record, *read_tensors(draft, saved))


def _is_best(score: float | None, earlier: Sequence[EpochResult]) -> bool:
    return score is None or all(score >= (epoch.validation_score or 0) for epoch in earlier)


def _validate(model: Model, dataset: Dataset, epoch: int) -> dict[str, Metrics]:
    if not dataset.split("val"):
        return {}
    # The frozen embedding is cached now, so that zero-shot's figures cost no second pass.
    evaluator = Evaluator(model, dataset, "val", with_frozen=model.method.settings.cache)
    try:
        return measure(evaluator, epoch_worlds(model))
    except NanScoresError as error:  # The epoch's last step can overflow with no loss to show it.
        raise diverged(epoch) from error


def _describe(result: EpochResult, epochs: int) -> str:
    said = f"Epoch {result.epoch}/{epochs}: loss {result.loss:.3f}"
    for world, auc in (("closed", result.closed_auc), ("open", result.open_auc)):
        if auc is not None:
            said += f", {world} AUC {100 * auc:.1f}"
    return f"{said} (kept)" if result.kept else said
