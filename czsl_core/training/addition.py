"""Adding photos, pairs and words to a trained model, without the photos that it was trained on.

No weight changes, so nothing is forgotten. The new photos join the per-pair statistics.
"""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from czsl_core.calibration.folds import Folds
from czsl_core.data.dataset import Dataset
from czsl_core.data.images import content_hash
from czsl_core.data.listing import count_photos
from czsl_core.data.readers.cells import heading
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.statistics import PairStatistics
from czsl_core.models.answers import Tally
from czsl_core.models.checkpoint import backbone_source, build_model, load_checkpoint
from czsl_core.models.lookup import find_checkpoint
from czsl_core.models.model import TOWER, Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import AddedPair, Calibration
from czsl_core.tasks import task_of
from czsl_core.training.cross_validation import cross_validate, held_out_answers
from czsl_core.training.growth import with_pairs
from czsl_core.training.new_model import check_pair_limit
from czsl_core.training.run import Run
from czsl_core.vocabulary import Pair

log = logging.getLogger(__name__)

# An added pair's radius, as a multiple of the mean distance of its held-out photos. It is smaller
# for a model with no statistics of its earlier pairs, whose photos could otherwise be predicted as
# the added pair.
_RADIUS, _RADIUS_UNOPPOSED = 2.0, 1.15
_DISTANCE_OF_ONE_PHOTO = 0.08


class AddedPhotos:
    """The trainer's job for `--from`. It has the same steps as `NewModel`."""

    def __init__(self, dataset: Dataset, start: str, backbone: str, *, fast: bool | None) -> None:
        folder, given = find_checkpoint(start), None if backbone == DEFAULT_BACKBONE else backbone
        self.base, self.dataset = load_checkpoint(folder, backbone=given, fast=fast), dataset
        source = given or backbone_source(folder, self.base.record)
        self.settings = replace(self.base.record.settings, backbone=source)
        self.backbone = self.base.backbone
        self._name = self.base.name if Path(start).is_dir() else start

    def prepare(self) -> None:
        """Find any mistake in the data before anything is written."""
        base = self.base
        if not base.record.finished:
            raise UserError(f"{base.name} is unfinished: finish its training before adding photos.")
        if base.record.adaptation:
            # Its estimate says that the pairs which are being added do not occur.
            log.warning(
                "The new model does not keep the adaptation of %s: adapt it again.", base.name
            )
            base = self.base = base.with_record(adaptation=None)
        self.new = _new_photos(base, self.dataset.spelled_as(base.record.groups))
        fields, self._pairs_of = _known_fields(base, self.new), _whole_pairs(base, self.new)
        pairs = {pair for own in self._pairs_of.values() for pair in own}
        check_pair_limit(base.method.vocabulary.seen | pairs)
        self.grown = with_pairs(base, pairs, fields)

    def train(self, run: Run) -> Model:
        base, record, new = self.base, self.base.record, self.new
        model = self._fit(new, run)
        parts = task_of(base).folds_of_added_photos(new, record.settings.seed)
        folds = cross_validate(self._fit, parts, run, trains_a_network=False)
        changes = task_of(base).added_values(base, self.grown)
        changes = changes or _additions(base, self.grown, new.pairs("train"), folds)
        folds = [fold.with_model(fold.model.with_record(**changes)) for fold in folds]
        answers = {digest: replace(a, zero_shot=None) for digest, a in held_out_answers(folds)}
        judge = self.grown.record.field_judge
        paired = judge.with_labelled_pair(answers.values())
        photos = PhotoLog(
            base.photos.held_out | answers, splits=base.photos.splits | PhotoLog.of(new).splits
        )
        return replace(model, photos=photos).with_record(
            **changes,
            started_from=self._name,
            dataset=f"{record.dataset} + {new.name}",
            training_photos=record.training_photos + count_photos(new.samples),
            validation={},
            held_out=Tally.of(paired) if paired else None,
            first_answers=None,
            fields=judge.tallies([*answers.values()]),
            auto={},
        )

    def _fit(self, dataset: Dataset, run: Run) -> Model:
        """The model with the training photos in its statistics, and within its distribution."""
        model, photos = self.grown, Evaluator(self.grown, dataset, "train")
        embeddings = photos.embeddings
        labels = [self._pairs_of[photo.path] for photo in photos.samples]
        statistics = PairStatistics.of(embeddings[model.record.statistics_embedding], labels)
        if model.statistics:
            statistics = model.statistics + statistics
        model = photos.task.after_adding(model, embeddings[TOWER])
        record = model.with_calibration(ood_distance_factor=Calibration.ood_distance_factor).record
        text = model.method.prompts.saved_text
        return build_model(model.backbone, record, model.weights, text, statistics)


def _known_fields(base: Model, dataset: Dataset) -> dict[str, str]:
    """Each attribute's column, as the model spells it."""
    own = {heading(group): group for group in base.record.groups.values()}
    if not dataset.groups and (named := own.get(heading(",".join(dataset.fields)))):
        return dict.fromkeys(dataset.vocabulary.attributes, named)  # The table has just that one.
    if unknown := sorted(
        column for column in dataset.groups.values() if heading(column) not in own
    ):
        raise UserError(
            f"{base.name} has no field '{unknown[0]}': leave it out, or train a new model."
        )
    return {attribute: own[heading(column)] for attribute, column in dataset.groups.items()}


def _whole_pairs(base: Model, dataset: Dataset) -> dict[Path, list[Pair]]:
    """Each photo's pairs. The statistics are kept by pair, so the model supplies a blank word."""
    photos = Evaluator(base, dataset, "train")
    pairs_of = {photo.path: [*photo.pairs] for photo in photos.samples}
    if all(pairs_of.values()):
        return pairs_of
    for photo, said in zip(photos.samples, photos.predictions(vocabulary="model"), strict=True):
        best = said.pairs[0]
        completed = [(a or best.attribute, o or best.object) for a, o in photo.labels]
        pairs_of[photo.path] = pairs_of[photo.path] or completed
    return pairs_of


def _new_photos(base: Model, dataset: Dataset) -> Dataset:
    given, learned = dataset.split("train"), base.photos.trained_on
    new = tuple(sample for sample in given if content_hash(sample.path) not in learned)
    if not new:
        raise UserError(f"{dataset.name} has no training photo that is new to {base.name}.")
    if known := count_photos(given) - count_photos(new):
        log.warning(
            "Left out %s that %s was already trained on. To change their labels, train a new "
            "model.",
            counted(known, "photo"), base.name,
        )  # fmt: skip
    return replace(dataset, samples=new, listed_pairs={}, split_was_made=False)


def _additions(base: Model, grown: Model, pairs: frozenset[Pair], folds: Folds) -> dict[str, Any]:
    """The record's fields that let the added pairs win their own photos, and no others."""
    record, old, new = base.record, base.method.vocabulary, grown.method.vocabulary
    if isinstance(base.method, FewShot):
        # It treats all its pairs alike, but a new word such as "sku-114" would lose its photos to
        # the unseen pair whose name describes them.
        pairs = frozenset(pair for pair in pairs if pair not in old)
    return {
        "added_pairs": _added_pairs(base, pairs, folds),
        "added_attributes": record.added_attributes + new.attributes[len(old.attributes) :],
        "added_objects": record.added_objects + new.objects[len(old.objects) :],
    }


def _added_pairs(base: Model, pairs: frozenset[Pair], folds: Folds) -> tuple[AddedPair, ...]:
    earlier = {each.pair: each for each in base.record.added_pairs}
    is_opposed = base.statistics and not earlier.keys() >= set(base.statistics.pairs)
    if not is_opposed:
        log.warning(
            "%s has no statistics of its training photos, so photos of a similar earlier pair may "
            "be "
            "predicted as an added pair. A model trained with this release keeps them apart.",
            base.name,
        )
    distances = defaultdict(list)
    for fold in folds:
        statistics = fold.model.statistics
        assert statistics is not None
        rows = statistics.distances(
            fold.embeddings[fold.model.record.statistics_embedding]
        ).tolist()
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
