"""From a dataset and settings to a checkpoint."""

import json
import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from czsl_core.backbones import load_backbone, local_source
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods import method_class
from czsl_core.methods.settings import Settings
from czsl_core.metrics import Metrics, NanScoresError
from czsl_core.models.checkpoint import load_checkpoint, read_tensors, save_checkpoint
from czsl_core.models.history import EpochResult
from czsl_core.models.model import Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import LOCAL_BACKBONE_FILE, Calibration, Record, read_record
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import pick_dtype
from czsl_core.runtime.files import write_atomically
from czsl_core.scoring.scorer import PairGrid
from czsl_core.training.calibration import calibrate, text_to_save
from czsl_core.training.loop import Loop, diverged
from czsl_core.training.run import Run
from czsl_core.training.validation import epoch_worlds, measure, selection_score
from czsl_core.training.words import in_broad_words, model_vocabulary

log = logging.getLogger(__name__)

# With no validation photos to fit them on: the temperature that suits summed probabilities,
# and a margin that leaves room for near-synonyms in the broad vocabulary.
_PROBABILITY_TEMPERATURE, _FAMILIAR_MARGIN = 0.1, -4.0


def train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool = False,
) -> Record:
    """Train, keeping the best epoch in `out`. Under accelerate, every process calls this."""
    run, state = Run(Path(out)), processes.state()
    run.check_free(resume=resume, overwrite=overwrite)
    if settings.vocabulary == "broad":
        dataset = in_broad_words(dataset)
    if len({sample.pair for sample in dataset.split("train")}) < 2:
        raise UserError(f"'{dataset.name}' has training photos of fewer than two pairs: add more.")
    is_saved = resume and run.history()
    fingerprint = read_record(run.folder).backbone_fingerprint if is_saved else None
    backbone = load_backbone(settings.backbone, fast=fast, fingerprint=fingerprint)
    model = _untrained(dataset, settings, backbone)
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(run.locked())
            run.begin(settings, dataset, resume=resume)
        state.wait_for_everyone()
        if run.finished:
            log.info("This run has already finished.")
        else:
            validation = _validation_photos(model, dataset)
            try:
                _run_epochs(model, dataset, validation, run)
            except torch.OutOfMemoryError as error:
                raise UserError(
                    "The GPU ran out of memory. More accumulation takes the same steps in smaller "
                    "pieces.",
                    hint="Start again with --overwrite and --accumulation "
                    f"{2 * settings.accumulation}.",
                ) from error
            _finish(settings, dataset, validation, run)
    state.wait_for_everyone()
    return read_record(run.folder)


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
            prior_weight=float(settings.vocabulary == "broad"),
            familiar_margin=_FAMILIAR_MARGIN,
        ),
    )
    model = Model(settings.method, method, record, PhotoLog.of(dataset))
    # Refuses a word too long for the text tower, before any work.
    PairGrid(model, dataset.vocabulary)
    return model


def _validation_photos(model: Model, dataset: Dataset) -> Activations | None:
    paths, settings = [sample.path for sample in dataset.photos("val")], model.method.settings
    if not paths:
        log.warning("There are no validation photos, so the last epoch is kept, unmeasured.")
        return None
    wanted = {*model.method.reads, *([] if settings.as_published else [POOLED])}
    dtype = pick_dtype(settings.precision, model.backbone.device)
    return Activations(model.backbone, paths, wanted, cached=settings.cache, dtype=dtype)


def _run_epochs(model: Model, dataset: Dataset, validation: Activations | None, run: Run) -> None:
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
    with progress.stage("training", settings.epochs * steps, "step", done * steps) as advance:
        for epoch in range(done, settings.epochs):
            started, loss = time.monotonic(), loop.run_epoch(epoch, advance)
            with loop.optimization.averaged():
                metrics = _validate(model, dataset, validation, epoch) if validation else {}
                score = selection_score(metrics) if metrics else None
                rivals = [r.merit for r in history[method.warm_up_epochs :] if r.merit is not None]
                kept = score is None or score >= max(rivals, default=0)
                if kept and is_main:
                    figures = {world: m.figures() for world, m in metrics.items()}
                    record = replace(model.record, epoch=epoch + 1, validation=figures)
                    if source := local_source(settings.backbone):
                        write_atomically(run.folder / LOCAL_BACKBONE_FILE, json.dumps(source))
                    save_checkpoint(run.folder, record, method.weights(), {}, model.photos)
            closed, open_ = (metrics[w].auc if w in metrics else None for w in ("closed", "open"))
            seconds = time.monotonic() - started
            history.append(EpochResult(epoch + 1, loss, closed, open_, score, kept, seconds))
            if is_main:
                run.save_history(history)
                loop.save_state(run.state_file, epoch + 1)
                log.info("%s", _describe(history[-1], settings.epochs))
    processes.state().wait_for_everyone()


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


def _finish(settings: Settings, dataset: Dataset, validation: Activations | None, run: Run) -> None:
    """Calibrate the model as it was saved, in float16, since that is what users will load."""
    model = load_checkpoint(run.folder, backbone=settings.backbone)
    weights, _ = read_tensors(run.folder, model.record)
    record = calibrate(Evaluator(model, dataset, "val", validation)) if validation else model.record
    model = replace(model, record=record, photos=PhotoLog.of(dataset))
    processes.state().wait_for_everyone()
    if processes.state().is_main_process:
        save_checkpoint(run.folder, record, weights, text_to_save(model), model.photos)
        run.finish()
