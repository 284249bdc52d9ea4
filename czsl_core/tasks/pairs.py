"""Which attribute-object pair is this? That is the papers' problem, and a product list's."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from czsl_core.calibration.confidence import fit_confidence, fit_max_distances
from czsl_core.calibration.filter_thresholds import fit_filter_thresholds
from czsl_core.calibration.folds import Folds, predicts_unseen_pairs
from czsl_core.calibration.probabilities import fit_bias, fit_branch_weights, fit_temperature
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.methods import FEW_SHOT, PROBE
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import ClosedFormSettings, Settings
from czsl_core.models.model import Model
from czsl_core.models.record import Record
from czsl_core.tasks.base import Task
from czsl_core.tasks.folds import deal_folds
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

# CAMS takes several times as long as few-shot. Its lead is large and steady only on many photos,
# or where some pairs are far commoner than others.
_MANY_PHOTOS, _MANY_UNEVEN_PHOTOS = 1_000, 300
_UNEVEN = 4
"""The commonest pair's photos, over the median pair's."""
# A validation split with fewer unseen pairs than this is not enough to fit their bias.
_CLOSED_FORM_UNSEEN_PAIRS, _NETWORK_UNSEEN_PAIRS = 5, 1


class Pairs(Task):
    name = "pairs"

    def auto_methods(self, dataset: Dataset, shared: dict) -> list[Settings]:
        methods, photos = [make_settings(FEW_SHOT, **shared)], dataset.photos("train")
        # The probe is tuned on the validation split, and that is slow on a large vocabulary.
        can_tune = dataset.split("val") and len(dataset.vocabulary) <= MAX_SAVED_PAIRS
        if can_tune and len(photos) >= _MANY_PHOTOS:
            methods.append(make_settings(PROBE, **shared))
        if _has_enough_data_for_cams(photos):
            methods.append(make_settings("cams", "large", **shared))
        return methods

    def adjust(self, settings: Settings, dataset: Dataset) -> Settings:
        """A large grid's pairs are built from their words, since embedding all takes too long."""
        if len(self.vocabulary(dataset, settings)) <= MAX_SAVED_PAIRS or settings.as_published:
            return settings
        if isinstance(settings, ClosedFormSettings):
            return replace(settings, words="summed")
        can_compose = settings.words == "offsets" and settings.templates == Settings.templates
        if can_compose and not _expects_only_seen_pairs(settings, dataset):
            return replace(settings, words="composed")
        return settings

    def initial_record(self, record: Record, dataset: Dataset) -> Record:
        only_seen = _expects_only_seen_pairs(record.settings, dataset)
        return replace(record, filter="known" if only_seen else "none")

    def folds(
        self, dataset: Dataset, settings: Settings, validation: "Evaluator | None"
    ) -> Iterator[Dataset]:
        if validation is None or not _can_calibrate_alone(validation):
            yield from deal_folds(dataset, settings.seed, withhold_pairs=True)

    def calibrate(self, model: Model, folds: Folds) -> Model:
        model = fit_branch_weights(model, folds)
        model = fit_bias(model, folds)
        model = fit_filter_thresholds(model, folds)
        model = fit_temperature(model, folds)
        model = fit_max_distances(model, folds)
        return fit_confidence(model, folds)


def is_product_list(pairs: Set[Pair]) -> bool:
    """Whether these are products whose words do not recombine, and not part of a grid."""
    attributes, objects = (Counter(words) for words in zip(*pairs, strict=True))
    recombining = sum(attributes[a] > 1 and objects[o] > 1 for a, o in pairs)
    return recombining == 0 or 2 * recombining + 1 < len(pairs)


def _expects_only_seen_pairs(settings: Settings, dataset: Dataset) -> bool:
    if settings.new_pairs is not None or settings.as_published:
        return settings.new_pairs == 0
    seen = dataset.pairs("train")
    return is_product_list(seen) and dataset.pairs("val") <= seen


def _has_enough_data_for_cams(photos: Sequence[Sample]) -> bool:
    counts = Counter(photo.pair for photo in photos).values()
    is_uneven = bool(counts) and max(counts) >= _UNEVEN * median(counts)
    return len(photos) >= (_MANY_UNEVEN_PHOTOS if is_uneven else _MANY_PHOTOS)


def _can_calibrate_alone(validation: "Evaluator") -> bool:
    model, dataset = validation.model, validation.dataset
    needed = _CLOSED_FORM_UNSEEN_PAIRS if model.method.has_closed_form else _NETWORK_UNSEEN_PAIRS
    unseen = dataset.pairs("val") - dataset.pairs("train")
    return len(unseen) >= needed or not predicts_unseen_pairs(model)
