"""From a dataset and settings to a checkpoint: fit, hold out, calibrate, save."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from czsl_core.backbones import load_backbone, text_store
from czsl_core.backbones.base import Backbone
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import cached_activations
from czsl_core.methods import AUTO, FEW_SHOT, PROBE
from czsl_core.methods.prompts import Kind, Words
from czsl_core.methods.settings import Settings
from czsl_core.models.checkpoint import save_checkpoint
from czsl_core.models.model import Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.protocol import Protocol, choose_protocol, required_protocol
from czsl_core.models.record import Record, read_record
from czsl_core.runtime import processes
from czsl_core.scoring.pair_grid import check_words_fit
from czsl_core.training.auto import choose, contenders
from czsl_core.training.calibration import calibrate
from czsl_core.training.fitting import fit, untrained_model
from czsl_core.training.folds import is_plain_list
from czsl_core.training.held_out import hold_out, with_figures
from czsl_core.training.labels import with_shown_photos
from czsl_core.training.run import Run
from czsl_core.training.words import check_pair_limit, in_broad_words, model_vocabulary
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)


def train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool = False,
) -> Record:
    """Train a model into `out`. Under accelerate, every process calls this."""
    run = Run(Path(out))
    run.check_free(resume=resume, overwrite=overwrite)
    protocol = choose_protocol(dataset, settings)
    if protocol is Protocol.GENERAL:
        dataset = in_broad_words(dataset)
    dataset = with_shown_photos(dataset, settings)
    if len({sample.pair for sample in dataset.split("train")}) < 2:
        raise UserError(f"'{dataset.name}' has training photos of fewer than two pairs: add more.")
    check_pair_limit(dataset.pairs("train"))
    backbone = load_backbone(
        settings.backbone,
        fast=fast,
        fingerprint=run.backbone_fingerprint() if resume else None,
        image_size=settings.image_size,
    )
    untrained = [
        _untrained(dataset, each, protocol, backbone) for each in contenders(settings, dataset)
    ]
    with running(run):
        if processes.state().is_main_process:
            run.begin(settings, dataset, resume=resume)
        processes.state().wait_for_everyone()
        if run.finished:
            log.info("This run has already finished.")
        else:
            log.info("The model will be measured %s.", protocol.description)
            _encode(untrained, dataset)
            models = [_train_one(model, dataset, run) for model in untrained]
            save(choose(models) if settings.method == AUTO else models[0], settings.backbone, run)
    return read_record(run.folder)


def _train_one(untrained: Model, dataset: Dataset, run: Run) -> Model:
    try:
        model = fit(untrained, dataset, run)
        folds = hold_out(model, dataset, run, untrained.method.settings)
    except torch.OutOfMemoryError as error:
        pieces = 2 * untrained.method.settings.accumulation
        raise UserError(
            "The GPU ran out of memory. More accumulation takes the same steps in smaller pieces.",
            hint=f"Start again with --overwrite and --accumulation {pieces}.",
        ) from error
    return with_figures(calibrate(model, folds), folds)


@contextmanager
def running(run: Run) -> Iterator[None]:
    """The main process holds the run's lock, and all the processes enter and leave together."""
    state = processes.state()
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(run.locked())
        yield
    state.wait_for_everyone()


def save(model: Model, backbone_source: str, run: Run) -> None:
    processes.state().wait_for_everyone()
    if processes.state().is_main_process:
        text, statistics = _text_to_save(model), model.statistics
        if model.classifier and statistics and len(statistics.pairs) > MAX_SAVED_PAIRS:
            statistics = replace(statistics, solution=model.classifier.solution)
        save_checkpoint(run.folder, model.record, model.weights, text, model.photos, statistics)
        run.note_backbone(backbone_source, run.folder)
        run.finish()


def _untrained(
    dataset: Dataset, settings: Settings, protocol: Protocol, backbone: Backbone
) -> Model:
    words = model_vocabulary(dataset, settings, protocol)
    is_large = settings.method == FEW_SHOT and len(words) > MAX_SAVED_PAIRS
    if is_large or (dataset.is_catalogue and settings.method in (FEW_SHOT, PROBE)):
        settings = replace(settings, words="summed")
    model = untrained_model(dataset, words, settings, protocol, backbone)
    check_words_fit(model, dataset.vocabulary)
    expects_none = settings.new_pairs == 0
    if settings.new_pairs is None and required_protocol(settings) is None:
        is_list = is_plain_list(words.seen) and not dataset.is_catalogue
        expects_none = is_list and dataset.pairs("val") <= words.seen
    model.photos = PhotoLog.of(dataset)
    return model.with_record(filter="known" if expects_none else "none")


def _encode(models: Sequence[Model], dataset: Dataset) -> None:
    """Cache all that folds will read of each photo, so that it passes through the tower once."""
    if models[-1].record.protocol is Protocol.CROSS_VALIDATION or len(models) > 1:
        photos = dataset.photos("train") + dataset.photos("val")
        cached_activations(models[-1], photos, "photos", with_frozen=True)


def _text_to_save(model: Model) -> text_store.Embeddings:
    """The embeddings that an answer in the model's own words needs, so that it never waits."""
    own = model.method.vocabulary
    known = sorted(own.seen) if model.record.filter == "known" else []
    items: dict[Kind, Sequence[Words]] = {
        "attribute": [(word,) for word in own.attributes],
        "object": [(word,) for word in own.objects],
        "pair": own.pairs(np.arange(len(own))) if len(own) <= MAX_SAVED_PAIRS else known,
    }
    frozen_kinds: list[Kind] = ["attribute", "object"]
    if model.record.calibration.blend:
        frozen_kinds.append("pair")
    method_kinds = {*model.method.kinds, *(("attribute", "object") if model.classifier else ())}
    rivals = [(word,) for word in broad_vocabulary().objects]  # They tell a foreign photo.
    text = text_store.without_shipped(model.frozen.prompts.stored("object", rivals))
    for method, kinds in ((model.method, sorted(method_kinds)), (model.frozen, frozen_kinds)):
        for kind in kinds:
            text |= method.prompts.stored(kind, items[kind])
    return text
