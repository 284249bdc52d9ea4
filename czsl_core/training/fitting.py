"""Fitting one model to a dataset's training photos: in closed form, or by epochs of steps."""

import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from czsl_core.backbones.base import Backbone
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.evaluation.evaluator import Evaluator, cached_activations, embed_photos
from czsl_core.methods import method_class
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.settings import Settings
from czsl_core.methods.statistics import PairStatistics
from czsl_core.metrics import Metrics, NanScoresError
from czsl_core.models.checkpoint import build_model, read_tensors, save_checkpoint
from czsl_core.models.history import EpochResult
from czsl_core.models.model import TOWER, Model
from czsl_core.models.protocol import Protocol, required_protocol
from czsl_core.models.record import Calibration, Record, read_record
from czsl_core.runtime import processes, progress
from czsl_core.runtime.device import pick_dtype
from czsl_core.scoring.novelty import RivalObjects
from czsl_core.scoring.prior import general_prior
from czsl_core.training.loop import Loop, diverged
from czsl_core.training.run import Run
from czsl_core.training.validation import epoch_worlds, measure, selection_score
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary

log = logging.getLogger(__name__)

# Until held-out photos say better: the temperature that suits summed probabilities, and a margin
# that leaves room for near-synonyms among the broad objects.
_PROBABILITY_TEMPERATURE, _FAMILIAR_MARGIN = 0.1, -4.0
# Chosen on validation: less names ordinary scenes worse, and more misses the unusual pairs.
_PRIOR_WEIGHT = 1.0
# The mean of fewer photos is nearly one photo's embedding, and more would add little.
_LEAST_PHOTOS_A_MEAN, _MOST_PHOTOS_A_MEAN = 3, 20


def untrained_model(
    dataset: Dataset, words: Vocabulary, settings: Settings, protocol: Protocol, backbone: Backbone
) -> Model:
    words = words.with_seen(dataset.pairs("train"))
    torch.manual_seed(settings.seed)
    method = method_class(settings.method)(backbone, words, settings).to(backbone.device)
    record = Record(
        method=settings.method,
        backbone=backbone.name,
        backbone_fingerprint=backbone.fingerprint,
        settings=replace(settings, backbone=backbone.name),
        protocol=protocol,
        attributes=words.attributes,
        objects=words.objects,
        seen_pairs=tuple(sorted(words.seen)),
        groups=words.group_of,
        object_field="" if protocol is Protocol.GENERAL else dataset.object_field,
        dataset=dataset.name,
        training_photos=len(dataset.photos("train")),
        epoch=settings.epochs,
        calibration=Calibration(
            temperature=_PROBABILITY_TEMPERATURE if method.fuses_probabilities else 1.0,
            prior_weight=_PRIOR_WEIGHT if protocol is Protocol.GENERAL else 0.0,
            familiar_margin=_FAMILIAR_MARGIN,
        ),
    )
    return Model(settings.method, method, record)


def fit(untrained: Model, dataset: Dataset, run: Run) -> Model:
    """The model as a checkpoint would hold it, with all that it takes from the training photos."""
    photos, model = dataset.photos("train"), untrained
    if not model.method.has_closed_form:
        model = _run_epochs(model, dataset, run)
        photos = _a_few_of_each_pair(photos)
    embeddings = embed_photos(model, cached_activations(model, photos, "training photos"))[TOWER]
    labels = [photo.pairs for photo in photos]
    if model.method.has_closed_form:
        model.method.fit(embeddings, labels)
    statistics = _statistics(model, embeddings, labels)
    weights = model.weights or model.method.weights()
    if model.record.protocol is Protocol.GENERAL:
        weights = weights | general_prior(model.backbone)
    model = build_model(model.backbone, model.record, weights, {}, statistics)
    if model.record.protocol is not Protocol.GENERAL:
        allowances, margin = RivalObjects(model, model.record.objects).fit(embeddings)
        model = model.with_calibration(rival_allowances=allowances, familiar_margin=margin)
    return replace(model, photos=untrained.photos)


def _statistics(
    model: Model, embeddings: torch.Tensor, labels: Sequence[Sequence[Pair]]
) -> PairStatistics | None:
    """Enough to tell a foreign photo and to add a pair, and for few-shot to answer."""
    if isinstance(model.method, FewShot):
        return model.method.statistics
    is_for_others = required_protocol(model.record.settings) is not None
    least = _LEAST_PHOTOS_A_MEAN if is_for_others else 1
    return PairStatistics.of(embeddings, labels).commonest(MAX_SAVED_PAIRS, least)


def _a_few_of_each_pair(photos: Sequence[Sample]) -> list[Sample]:
    taken, chosen = Counter[Pair](), []
    for photo in random.Random(0).sample(photos, len(photos)):
        if any(taken[pair] < _MOST_PHOTOS_A_MEAN for pair in photo.pairs):
            taken.update(photo.pairs)
            chosen.append(photo)
    return chosen


def _run_epochs(model: Model, dataset: Dataset, run: Run) -> Model:
    """Train, or go on training. Each kept epoch is saved, and the last of them is returned."""
    method, settings = model.method, model.method.settings
    is_main = processes.state().is_main_process
    dtype = pick_dtype(settings.precision, model.backbone.device)
    loop = Loop(method, dataset.photos("train"), dtype)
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
                kept = _is_kept(score, history[method.warm_up_epochs :], model.record.protocol)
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


def _is_kept(score: float | None, earlier: Sequence[EpochResult], protocol: Protocol) -> bool:
    # Among the broad words most unseen pairs are so by chance, and an epoch's AUC is mostly noise.
    if score is None or protocol is Protocol.GENERAL:
        return True
    return score >= max((epoch.validation_score or 0 for epoch in earlier), default=0)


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
