"""Adding photos, pairs and words to a trained model, without the photos that it was trained on.

No weight changes, so nothing is forgotten. The new photos join the per-pair statistics.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.data.dataset import Dataset
from czsl_core.data.images import content_hash
from czsl_core.data.listing import count_photos
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, embed_photos
from czsl_core.evaluation.folds import hold_out, make_folds, rows_of
from czsl_core.models.answers import Tally
from czsl_core.models.checkpoint import backbone_source, load_checkpoint
from czsl_core.models.lookup import find_checkpoint
from czsl_core.models.model import TOWER, Embeddings, Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import AddedPair, FilterKind
from czsl_core.models.statistics import PairStatistics
from czsl_core.runtime import processes
from czsl_core.training import held_out
from czsl_core.training.calibration import fit_familiarity
from czsl_core.training.growth import with_pairs
from czsl_core.training.run import Run
from czsl_core.training.trainer import save_final
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair

log = logging.getLogger(__name__)

# An added pair's radius, in mean distances of its held-out photos. It is tight for a model with no
# statistics of its earlier pairs, which cannot defend their own photos.
_RADIUS, _RADIUS_UNOPPOSED = 2.0, 1.15
_DISTANCE_OF_ONE_PHOTO = 0.08


def train_from(
    start: str | Path,
    dataset: Dataset,
    run: Run,
    *,
    backbone: str | None = None,
    fast: bool = False,
) -> str:
    """Save the model `start` with the training photos added, and return its backbone's source."""
    folder = find_checkpoint(start)
    base = load_checkpoint(folder, backbone=backbone, fast=fast)
    source = backbone or backbone_source(folder, base.record)
    model = add_photos(base, dataset)
    name = base.name if Path(start).expanduser().is_dir() else str(start)
    model = replace(model, record=replace(model.record, started_from=name))
    if processes.state().is_main_process:
        with run.locked():
            run.begin(replace(model.record.settings, backbone=source), dataset, resume=False)
            save_final(model, source, run)
    processes.state().wait_for_everyone()
    return source


def add_photos(base: Model, dataset: Dataset) -> Model:
    """A copy of the model that has also learned the dataset's training photos."""
    dataset = _new_photos(base, dataset)
    pairs, embeddings = dataset.pairs("train"), _embed(base, dataset)
    grown = with_pairs(base, pairs)
    parts = [hold_out(dataset, fold) for fold in make_folds(dataset, base.record.settings.seed)]
    folds = [_evaluator(_learn(grown, part, embeddings), part, embeddings) for part in parts]

    record = base.record
    if record.calibration.classifier is None or record.calibration.trust > 0:
        added = _added_pairs(base, pairs, folds)
    else:  # The classifier gives the whole score, and treats all its pairs alike.
        added = ()
    is_large = record.calibration.classifier and len(grown.method.vocabulary) > MAX_SAVED_PAIRS
    changes: dict = {"added_pairs": added, "filter": "known" if is_large else record.filter}
    folds = [
        fold.with_model(replace(fold.model, record=replace(fold.model.record, **changes)))
        for fold in folds
    ]
    kinds: list[FilterKind] = ["none", "known"]
    answers = {kind: held_out.answers_by_digest(folds, kind, zero_shot=False) for kind in kinds}
    model = _learn(grown, dataset, embeddings)
    record = replace(
        model.record,
        **changes,
        dataset=f"{record.dataset} + {dataset.name}",
        training_photos=record.training_photos + count_photos(dataset.samples),
        validation={},
        held_out=Tally.of([*answers["none"].values()]) if folds else None,
    )
    photos = PhotoLog(
        base.photos.splits | PhotoLog.of(dataset).splits,
        {kind: base.photos.answers.get(kind, {}) | answers[kind] for kind in kinds},
    )
    return replace(model, record=record, photos=photos)


def _new_photos(base: Model, dataset: Dataset) -> Dataset:
    given, learned = dataset.split("train"), base.photos.trained_on
    new = tuple(sample for sample in given if content_hash(sample.path) not in learned)
    if not new:
        raise UserError(f"{dataset.name} has no training photo that is new to {base.name}.")
    if known := count_photos(given) - count_photos(new):
        log.warning(
            "Left out %s that %s has learned already. To change their labels, train afresh.",
            counted(known, "photo"), base.name,
        )  # fmt: skip
    return Dataset(dataset.name, new)


def _embed(model: Model, dataset: Dataset) -> Embeddings:
    paths, settings = [photo.path for photo in dataset.photos("train")], model.record.settings
    wanted = {*model.method.reads, POOLED}
    photos = Activations.for_scoring(
        model.backbone, paths, wanted, precision=settings.precision, cached=settings.cache
    )
    photos.fill([View(index) for index in range(len(paths))], "new photos")
    return embed_photos(model, photos)


def _learn(model: Model, dataset: Dataset, embeddings: Embeddings) -> Model:
    """The model with the training split's statistics added, and those photos familiar to `auto`."""
    own, labels = rows_of(dataset, "train", embeddings), [p.pairs for p in dataset.photos("train")]
    new = PairStatistics.of(own[model.statistics_embedding], labels)
    if model.record.settings.vocabulary != "broad":
        leads, old = fit_familiarity(model, own[TOWER])[0], model.record.calibration.allowed_leads
        both = {word: max(leads.get(word, 0), old.get(word, 0)) for word in old | leads}
        model = model.with_calibration(allowed_leads=both)
    return replace(model, statistics=model.statistics + new if model.statistics else new)


def _evaluator(model: Model, dataset: Dataset, embeddings: Embeddings) -> Evaluator:
    """Scores the held-out photos among the model's own pairs."""
    evaluator = Evaluator(model, replace(dataset, samples=tuple(dataset.split("val"))), "val")
    evaluator.embeddings = rows_of(dataset, "val", embeddings)
    return evaluator


def _added_pairs(
    base: Model, pairs: frozenset[Pair], folds: Sequence[Evaluator]
) -> tuple[AddedPair, ...]:
    earlier = {each.pair: each for each in base.record.added_pairs}
    is_opposed = base.statistics and not earlier.keys() >= set(base.statistics.pairs)
    if not is_opposed:
        log.warning(
            "%s has no statistics of its training photos, so an added pair may take the photos of "
            "one that looks like it. A model trained with this release keeps them apart.",
            base.name,
        )
    distances = defaultdict(list)
    for fold in folds:
        statistics = fold.model.statistics
        assert statistics is not None
        rows = statistics.distances(fold.embeddings[fold.model.statistics_embedding]).tolist()
        for photo, row in zip(fold.samples, rows, strict=True):
            for pair in set(photo.pairs) & set(statistics.pairs):
                distances[pair].append(row[statistics.pairs.index(pair)])
    # Five photos taken in one sitting are more alike than later ones will be.
    least = (base.record.calibration.max_distance or 0) / 2
    for pair in sorted(pairs):
        usual = float(np.mean(distances[pair] or _DISTANCE_OF_ONE_PHOTO))
        radius = max(usual * (_RADIUS if is_opposed else _RADIUS_UNOPPOSED), least, 1e-3)
        is_new = pair not in base.method.vocabulary.seen
        earlier[pair] = AddedPair(pair, radius, earlier[pair].is_new if pair in earlier else is_new)
    return tuple(earlier.values())
