"""`--method auto`: which methods are tried, and which of them is kept. It needs no torch to ask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from czsl_core.data.dataset import Dataset
from czsl_core.methods import AUTO, FEW_SHOT
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.answers import Answer, FirstAnswers

if TYPE_CHECKING:
    from czsl_core.models.model import Model

NETWORK = "cams"
PHOTOS_FOR_A_NETWORK = 1_000
"""With fewer, CAMS has not beaten few-shot, and would take several times as long."""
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
    is_asked_for = network != make_settings(NETWORK, **shared)
    if is_asked_for or len(dataset.photos("train")) >= PHOTOS_FOR_A_NETWORK:
        return [few_shot, network]
    return [few_shot]


def choose(models: Sequence["Model"]) -> "Model":
    """The one with the best first answers on the photos that all held out, else the first."""
    answers = [_answers(model) for model in models]
    common = sorted(set.intersection(*map(set, answers)))
    accuracies: dict[str, float | None] = {FEW_SHOT: None, NETWORK: None}
    for model, own in zip(models, answers, strict=True) if common else ():
        first = FirstAnswers.of([own[key] for key in common])
        accuracies[model.record.method] = first.accuracy(model.record.calibration.new_pairs)
    best = max(models, key=lambda model: accuracies[model.record.method] or 0)
    return best.with_record(auto=accuracies)


def _answers(model: "Model") -> dict[tuple[str, bool], Answer]:
    both = (*model.photos.held_out.items(), *model.photos.withheld.items())
    return {(digest, answer.of_new_pair): answer for digest, answer in both}
