"""`--method auto`: which methods are tried, and which of them is kept. It needs no torch to ask."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mean
from typing import TYPE_CHECKING, Any

from czsl_core.data.dataset import Dataset
from czsl_core.methods import AUTO, FEW_SHOT, PROBE
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.answers import Answer, FirstAnswers
from czsl_core.models.record import Record

if TYPE_CHECKING:
    from czsl_core.models.model import Model

NETWORK = "cams"
PHOTOS_FOR_A_NETWORK = 1_000
"""With fewer, CAMS led few-shot by only a point or two, and took several times as long."""
# few-shot counts every pair equally, where a field's values are far from equally common.
_PROBE_OF_FIELDS: dict[str, Any] = {"inverse_penalty": 10.0, "zero_shot_weight": 0.25}
_SHARED = (
    "backbone",
    "image_size",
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
    few_shot, network = make_settings(FEW_SHOT, **shared), replace(settings, method=NETWORK)
    is_large = len(dataset.photos("train")) >= PHOTOS_FOR_A_NETWORK
    found = [few_shot]
    if dataset.is_catalogue:
        probe = make_settings(PROBE, **shared, **_PROBE_OF_FIELDS)
        found = [probe] if is_large else [few_shot, probe]
    if (is_large and not dataset.is_catalogue) or network != make_settings(NETWORK, **shared):
        found.append(network)
    return found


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
