"""From a dataset and settings to a checkpoint."""

import json
import logging
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from czsl_core.backbones import load_backbone, local_source
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, embed_photos
from czsl_core.evaluation.folds import make_folds, trial_split
from czsl_core.methods import method_class
from czsl_core.methods.settings import Settings
from czsl_core.metrics import Metrics, NanScoresError
from czsl_core.models.checkpoint import build_model, read_tensors, save_checkpoint
from czsl_core.models.history import EpochResult
from czsl_core.models.model import Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import LOCAL_BACKBONE_FILE, Calibration, Record, read_record
from czsl_core.models.statistics import PairStatistics
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import pick_dtype
from czsl_core.runtime.files import write_atomically
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.training.calibration import calibrate, text_to_save
from czsl_core.training.cross_validation import measure_and_fit
from czsl_core.training.held_out import with_validation_answers
from czsl_core.training.labels import with_shown_photos
from czsl_core.training.loop import Loop, diverged
from czsl_core.training.run import Run
from czsl_core.training.validation import epoch_worlds, measure, selection_score
from czsl_core.training.words import in_broad_words, model_vocabulary
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair

log = logging.getLogger(__name__)

# With no validation photos to fit them on: the temperature that suits summed probabilities,
# and a margin that leaves room for near-synonyms in the broad vocabulary.
_PROBABILITY_TEMPERATURE, _FAMILIAR_MARGIN = 0.1, -4.0
# Chosen on validation: less names ordinary scenes worse, and more misses the unusual pairs.
_PRIOR_WEIGHT = 1.0
# The mean of fewer photos would be nearly one photo's embedding, and more would add little.
_PHOTOS_A_MEAN = range(3, 21)


def train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool = False,
    cross_validate: bool = False,
) -> Record:
    """Train, keeping the best epoch in `out`. Under accelerate, every process calls this.

    With `cross_validate`, the dataset has training photos alone. The epochs then run on a trial
    split of them, and `cross_validation` makes the final model.
    """
    run, state = Run(Path(out)), processes.state()
    run.check_free(resume=resume, overwrite=overwrite)
    if settings.vocabulary == "broad":
        dataset = in_broad_words(dataset)
    dataset = with_shown_photos(dataset, settings)
    if len({sample.pair for sample in dataset.split("train")}) < 2:
        raise UserError(f"'{dataset.name}' has training photos of fewer than two pairs: add more.")
    is_saved = resume and run.history()
    fingerprint = read_record(run.folder).backbone_fingerprint if is_saved else None
    backbone = load_backbone(
        settings.backbone, fast=fast, fingerprint=fingerprint, image_size=settings.image_size
    )
    folds = make_folds(dataset, settings.seed) if cross_validate else []
    split = trial_split(dataset, folds, settings.seed) if cross_validate else dataset
    model = _untrained(split, settings, backbone)
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(run.locked())
            run.begin(settings, dataset, resume=resume)
        state.wait_for_everyone()
        if run.finished:
            log.info("This run has already finished.")
        else:
            try:
                if cross_validate:
                    model = _cross_validated(model, dataset, split, folds, run)
                else:
                    model = _validated(model, dataset, run)
            except torch.OutOfMemoryError as error:
                raise UserError(
                    "The GPU ran out of memory. More accumulation takes the same steps in smaller "
                    "pieces.",
                    hint="Start again with --overwrite and --accumulation "
                    f"{2 * settings.accumulation}.",
                ) from error
            state.wait_for_everyone()
            if state.is_main_process:
                save_final(model, settings.backbone, run)
    state.wait_for_everyone()
    return read_record(run.folder)


def save_final(model: Model, backbone_source: str, run: Run) -> None:
    _note_backbone(backbone_source, run)
    text = text_to_save(model)
    save_checkpoint(run.folder, model.record, model.weights, text, model.photos, model.statistics)
    run.finish()


def _validated(model: Model, dataset: Dataset, run: Run) -> Model:
    """The benchmarks' protocol: validation photos choose the epoch, and are never trained on."""
    settings, paths = model.method.settings, [photo.path for photo in dataset.photos("val")]
    if not paths:
        log.warning("There are no validation photos, so the last epoch is kept, unmeasured.")
    validation = (
        _activations(model, paths, with_frozen=not settings.as_published) if paths else None
    )
    # Among the broad words most unseen pairs are so by chance, and an epoch's AUC is mostly noise.
    _run_epochs(model, dataset, validation, run, keep_best=settings.vocabulary != "broad")
    # The model is calibrated as it was saved, in float16, since that is what users will load.
    record = read_record(run.folder)
    kept = build_model(model.backbone, record, *read_tensors(run.folder, record))
    statistics = None if settings.as_published else _statistics(kept, dataset)
    kept = replace(kept, photos=model.photos, statistics=statistics)
    if validation is None:
        return kept
    evaluator = Evaluator(kept, dataset, "val", validation)
    return with_validation_answers(evaluator.with_model(replace(kept, record=calibrate(evaluator))))


def _cross_validated(
    model: Model, dataset: Dataset, trial: Dataset, folds: list[set[Path]], run: Run
) -> Model:
    """The last epoch is kept, since so few photos would choose among epochs by chance."""
    settings, backbone = model.method.settings, model.backbone
    photos = _activations(model, [photo.path for photo in dataset.photos("train")])
    photos.fill([View(index) for index in range(len(photos.paths))], "photos")
    held_out = [photo.path for photo in trial.photos("val")]
    validation = _activations(model, held_out) if held_out else None
    loop = _run_epochs(model, trial, validation, run, keep_best=False)

    def retrain(part: Dataset, name: str) -> Model:
        fresh = _untrained(part, settings, backbone)
        again = Loop(fresh.method, part.photos("train"), photos.dtype)
        with progress.stage(name, settings.epochs * again.steps_per_epoch, "step") as advance:
            for epoch in range(settings.epochs):
                again.run_epoch(epoch, lambda steps, _: advance(steps))
        return _last_epoch(fresh, again)

    return measure_and_fit(_last_epoch(model, loop), dataset, trial, folds, photos, retrain)


def _last_epoch(model: Model, loop: Loop) -> Model:
    record = replace(model.record, epoch=model.record.settings.epochs)
    with loop.optimization.averaged():
        return build_model(model.backbone, record, model.method.weights(), {})


def _statistics(model: Model, dataset: Dataset) -> PairStatistics | None:
    """Of a sample of the training photos: enough to tell a foreign photo, or to add a pair."""
    taken, photos = Counter[Pair](), []
    for photo in random.Random(0).sample(all_photos := dataset.photos("train"), len(all_photos)):
        if any(taken[pair] < _PHOTOS_A_MEAN[-1] for pair in photo.pairs):
            taken.update(photo.pairs)
            photos.append(photo)
    activations = _activations(model, [photo.path for photo in photos], with_frozen=False)
    embeddings = embed_photos(model, activations)[model.statistics_embedding]
    statistics = PairStatistics.of(embeddings, [photo.pairs for photo in photos])
    return statistics.commonest(MAX_SAVED_PAIRS, _PHOTOS_A_MEAN[0])


def _note_backbone(source: str, run: Run) -> None:
    if local := local_source(source):
        write_atomically(run.folder / LOCAL_BACKBONE_FILE, json.dumps(local))


def _untrained(dataset: Dataset, settings: Settings, backbone: Backbone) -> Model:
    vocabulary = model_vocabulary(dataset, settings)
    torch.manual_seed(settings.seed)
    method = method_class(settings.method)(backbone, vocabulary, settings).to(backbone.device)
    record = Record(
        method=settings.method,
        backbone=backbone.name,
        backbone_fingerprint=backbone.fingerprint,
        settings=replace(settings, backbone=backbone.name),
        attributes=vocabulary.attributes,
        objects=vocabulary.objects,
        seen_pairs=tuple(sorted(vocabulary.seen)),
        groups=vocabulary.group_of,
        dataset=dataset.name,
        training_photos=len(dataset.photos("train")),
        calibration=Calibration(
            temperature=_PROBABILITY_TEMPERATURE if method.fuses_probabilities else 1.0,
            prior_weight=_PRIOR_WEIGHT if settings.vocabulary == "broad" else 0.0,
            familiar_margin=_FAMILIAR_MARGIN,
        ),
    )
    model = Model(settings.method, method, record, PhotoLog.of(dataset))
    # Refuses a word too long for the text tower, before any work.
    PairGrid(model, dataset.vocabulary)
    return model


def _activations(model: Model, paths: list[Path], *, with_frozen: bool = True) -> Activations:
    settings = model.method.settings
    wanted = {*model.method.reads, *([POOLED] if with_frozen else [])}
    dtype = pick_dtype(settings.precision, model.backbone.device)
    return Activations(model.backbone, paths, wanted, cached=settings.cache, dtype=dtype)


def _run_epochs(
    model: Model, dataset: Dataset, validation: Activations | None, run: Run, *, keep_best: bool
) -> Loop:
    method, settings = model.method, model.method.settings
    is_main = processes.state().is_main_process
    dtype = pick_dtype(settings.precision, model.backbone.device)
    loop = Loop(method, dataset.photos("train"), dtype)
    done = loop.load_state(run.state_file)
    history = run.history()[:done]
    loop.fill_cache()
    if validation:
        validation.fill(
            [View(index) for index in range(len(validation.paths))], "validation photos"
        )

    steps = loop.steps_per_epoch
    taken = done * steps + loop.steps_into_epoch
    with progress.stage("training", settings.epochs * steps, "step", taken) as advance:
        for epoch in range(done, settings.epochs):
            started, loss = time.monotonic(), loop.run_epoch(epoch, advance, run.state_file)
            with loop.optimization.averaged():
                metrics = _validate(model, dataset, validation, epoch) if validation else {}
                score = selection_score(metrics) if metrics else None
                rivals = [r.merit for r in history[method.warm_up_epochs :] if r.merit is not None]
                kept = score is None or not keep_best or score >= max(rivals, default=0)
                if kept and is_main:
                    figures = {world: m.figures() for world, m in metrics.items()}
                    record = replace(model.record, epoch=epoch + 1, validation=figures)
                    _note_backbone(settings.backbone, run)
                    save_checkpoint(run.folder, record, method.weights(), {}, model.photos)
            closed, open_ = (metrics[w].auc if w in metrics else None for w in ("closed", "open"))
            seconds = time.monotonic() - started
            history.append(EpochResult(epoch + 1, loss, closed, open_, score, kept, seconds))
            if is_main:
                run.save_history(history)
                loop.save_state(run.state_file, epoch + 1)
                log.info("%s", _describe(history[-1], settings.epochs))
    processes.state().wait_for_everyone()
    return loop


def _validate(
    model: Model, dataset: Dataset, photos: Activations, epoch: int
) -> dict[str, Metrics]:
    worlds = epoch_worlds(model.method.settings, dataset.vocabulary)
    try:
        return measure(Evaluator(model, dataset, "val", photos), worlds)
    except NanScoresError as error:  # The epoch's last step can overflow with no loss to show it.
        raise diverged(epoch) from error


def _describe(result: EpochResult, epochs: int) -> str:
    aucs = {"closed": result.closed_auc, "open": result.open_auc}
    shown = "".join(
        f", {world} AUC {100 * auc:.1f}" for world, auc in aucs.items() if auc is not None
    )
    return f"Epoch {result.epoch}/{epochs}: loss {result.loss:.3f}{shown}{' (kept)' * result.kept}"
