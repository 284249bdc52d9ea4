"""`--method auto`: which methods are tried, and which of them is kept. It needs no torch to ask."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean, median
from typing import TYPE_CHECKING, Any

from czsl_core.data.dataset import Dataset, Sample
from czsl_core.methods import AUTO, FEW_SHOT, PROBE
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.answers import Answer, FirstAnswers
from czsl_core.models.record import Record

if TYPE_CHECKING:
    from czsl_core.models.model import Model

NETWORK = "cams"
# CAMS takes several times as long as few-shot. Its lead is large and steady only on many photos,
# or where some pairs are far commoner than others.
_MANY_PHOTOS, _MANY_UNEVEN_PHOTOS = 1_000, 300
_UNEVEN = 4
"""The commonest pair's photos, over the median pair's."""
# few-shot counts every pair equally, where a field's values are far from equally common.
_PROBE_OF_FIELDS: dict[str, Any] = {"inverse_penalty": 10.0, "zero_shot_weight": 0.25}
_SHARED = (
    "backbone",
    "image_size",
    "max_photos",
    "seed",
    "new_pairs",
    "groups",
    "templates",
    "cache",
    "precision",
)


def contenders(settings: Settings, dataset: Dataset) -> list[Settings]:
    """The settings of each model to train. A network's come last."""
    if settings.method != AUTO:
        return [settings]
    shared = {name: getattr(settings, name) for name in _SHARED}
    photos = dataset.photos("train")
    found = [make_settings(FEW_SHOT, **shared)]
    if dataset.is_catalogue:
        probe = make_settings(PROBE, **shared, **_PROBE_OF_FIELDS)
        found = [probe] if len(photos) >= _MANY_PHOTOS else [*found, probe]
    if (asked := replace(settings, method=NETWORK)) != make_settings(NETWORK, **shared):
        found.append(asked)
    elif _repay_a_network(photos) and not dataset.is_catalogue:
        found.append(make_settings(NETWORK, "large", **shared))
    return found


def _repay_a_network(photos: Sequence[Sample]) -> bool:
    counts = Counter(photo.pair for photo in photos).values()
    is_uneven = bool(counts) and max(counts) >= _UNEVEN * median(counts)
    return len(photos) >= (_MANY_UNEVEN_PHOTOS if is_uneven else _MANY_PHOTOS)


def choose(models: Sequence["Model"]) -> "Model":
    """The one with the best answers on the photos that all held out, else the first."""
    answers = [_answers(model) for model in models]
    common = sorted(set.intersection(*map(set, answers)))
    accuracies: dict[str, float | None] = {}
    for model, own in zip(models, answers, strict=True) if common else ():
        accuracies[model.record.method] = _accuracy(model.record, [own[key] for key in common])
    if [model.record.method for model in models] == [FEW_SHOT]:
        accuracies = {FEW_SHOT: accuracies.get(FEW_SHOT), NETWORK: None}
    best = max(models, key=lambda model: accuracies.get(model.record.method) or 0)
    return best.with_record(auto=accuracies)


def _accuracy(record: Record, answers: Sequence[Answer]) -> float:
    if record.is_catalogue:
        return mean(map(record.field_judge.credit, answers))
    return FirstAnswers.of(answers).accuracy(record.calibration.new_pairs)


def _answers(model: "Model") -> dict[tuple[str, bool], Answer]:
    both = (*model.photos.held_out.items(), *model.photos.withheld.items())
    return {(digest, answer.of_new_pair): answer for digest, answer in both}
