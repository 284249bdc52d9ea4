"""Tuning the linear probe on validation photos, for `--method auto` and for benchmarks."""

from collections.abc import Collection
from dataclasses import replace

from czsl_core.backbones.base import Backbone
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods.linear_probe import LinearProbe
from czsl_core.methods.settings import LinearProbeSettings
from czsl_core.metrics import World
from czsl_core.models.model import TOWER, Model
from czsl_core.tasks import choose_task
from czsl_core.training.fitting import model_vocabulary
from czsl_core.training.labels import with_shown_photos
from czsl_core.training.validation import measure, selection_score

# Each starts with the default, which wins a tie.
TRIED = {
    "inverse_penalty": (100.0, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 1000.0),
    "zero_shot_weight": (0.5, 0.0, 0.125, 0.25, 1.0, 2.0),
}


def tune_probe(
    backbone: Backbone,
    dataset: Dataset,
    settings: LinearProbeSettings,
    tuned: Collection[str],
    worlds: tuple[World, ...],
) -> LinearProbeSettings:
    """The settings, with the `tuned` ones set for the best mean validation AUC in these worlds."""
    if not tuned or not dataset.split("val"):
        return settings
    dataset = with_shown_photos(dataset, settings)
    words = model_vocabulary(choose_task(dataset, settings), dataset, settings)
    probe = LinearProbe(backbone, words, settings).to(backbone.device)
    model = replace(Model.zero_shot(backbone), method=probe)
    training, validation = Evaluator(model, dataset, "train"), Evaluator(model, dataset, "val")
    labels = [photo.pairs for photo in training.samples]

    tried = {n: values if n in tuned else (getattr(settings, n),) for n, values in TRIED.items()}
    scores = {}
    for inverse_penalty in tried["inverse_penalty"]:
        probe.settings = replace(settings, inverse_penalty=inverse_penalty)
        probe.fit(training.embeddings[TOWER], labels)
        for weight in tried["zero_shot_weight"]:
            probe.settings = replace(probe.settings, zero_shot_weight=weight)
            scores[probe.settings] = selection_score(measure(validation, worlds))
    return max(scores, key=scores.__getitem__)
