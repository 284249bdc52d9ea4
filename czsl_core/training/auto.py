"""`--method auto`: which methods are tried, and which of them is kept."""

from collections.abc import Sequence
from dataclasses import replace

from czsl_core.data.dataset import Dataset
from czsl_core.methods import AUTO, FEW_SHOT
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.answers import Answer
from czsl_core.models.model import Model
from czsl_core.tasks import choose_task, task_of

NETWORK = "cams"
_SHARED = (
    "backbone",
    "image_size",
    "max_photos",
    "seed",
    "new_pairs",
    "groups",
    "templates",
    "accumulation",
    "cache",
    "precision",
)
"""The settings that every method takes as they are. Any other asks for a network with it."""


def contenders(settings: Settings, dataset: Dataset) -> list[Settings]:
    """The settings of each model to train. A network's come last."""
    if settings.method != AUTO:
        return [settings]
    shared = {name: getattr(settings, name) for name in _SHARED}
    found = choose_task(dataset, settings).auto_methods(dataset, shared)
    if (asked := replace(settings, method=NETWORK)) != make_settings(NETWORK, **shared):
        return [*(each for each in found if each.method != NETWORK), asked]
    return found


def choose(models: Sequence[Model]) -> Model:
    """The one with the best predictions on the photos that all held out, else the first."""
    answers = [_answers(model) for model in models]
    common = sorted(set.intersection(*map(set, answers)))
    accuracies: dict[str, float | None] = {}
    for model, own in zip(models, answers, strict=True) if common else ():
        accuracy = task_of(model).accuracy(model.record, [own[key] for key in common])
        accuracies[model.record.method] = accuracy
    if [model.record.method for model in models] == [FEW_SHOT]:
        accuracies = {FEW_SHOT: accuracies.get(FEW_SHOT), NETWORK: None}
    best = max(models, key=lambda model: accuracies.get(model.record.method) or 0)
    return best.with_record(auto=accuracies)


def _answers(model: Model) -> dict[tuple[str, bool], Answer]:
    both = (*model.photos.held_out.items(), *model.photos.withheld.items())
    return {(digest, answer.of_new_pair): answer for digest, answer in both}
