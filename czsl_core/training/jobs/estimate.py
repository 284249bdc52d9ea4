"""How long a run will take, from timing a little of its own work on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from czsl_core.backbones import load_backbone
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.data.dataset import Dataset
from czsl_core.data.wording import counted
from czsl_core.methods import method_class
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import Kind, Words
from czsl_core.methods.settings import Settings
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.runtime.device import autocast, pick_dtype
from czsl_core.tasks import choose_task
from czsl_core.training.auto import contenders
from czsl_core.training.labels import with_shown_photos
from czsl_core.vocabulary import MAX_SAVED_PAIRS

# Importing the libraries and loading the backbone, which cannot be timed once they are loaded.
_START_SECONDS = 15
# A backward pass costs about two forward ones where weights train, and one through frozen weights.
_TRAINED, _FROZEN = 3, 2
# Cross-validation trains a network up to three more times, each on two thirds of the photos.
_WITH_FOLDS = 3


@dataclass(frozen=True)
class Estimate:
    """Seconds."""

    photos: float
    """The frozen image blocks, for all that is not in the cache."""
    words: float
    """The text tower."""
    steps: float
    """The blocks and heads that train."""

    @classmethod
    def of_several(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """Runs on the same photos, of which the later find the frozen outputs in the cache."""
        return cls(
            photos=max(run.photos for run in runs),
            words=max(run.words for run in runs),
            steps=sum(run.steps for run in runs),
        )

    @property
    def seconds(self) -> float:
        return _START_SECONDS + self.photos + self.words + self.steps

    def describe(self) -> str:
        minutes = self.seconds / 60
        if minutes < 0.75:
            return "under a minute"
        if minutes >= 90:
            return f"about {counted(round(minutes / 60), 'hour')}"
        step = 1 if minutes < 15 else 5
        return f"about {counted(step * round(minutes / step), 'minute')}"


@torch.no_grad()
def estimate(dataset: Dataset, settings: Settings, fast: bool | None = None) -> Estimate:
    """Time one small batch through each part of the model, and count the batches of the run."""
    dataset = with_shown_photos(dataset, settings)
    settings = contenders(settings, dataset)[-1]
    backbone = load_backbone(settings.backbone, fast=fast, image_size=settings.image_size)
    device, dtype = backbone.device, pick_dtype(settings.precision, backbone.device)
    method = method_class(settings.method)(backbone, dataset.vocabulary, settings).to(device).eval()
    batch = 2 if device.type == "cpu" else 32
    pixels = torch.zeros(batch, 3, backbone.image_size, backbone.image_size)
    ids = backbone.prompt_ids([(settings.templates[0], "red", "apple")] * 2 * batch)
    with autocast(device, dtype):
        features = backbone.lower(pixels, method.reads)  # Also warms the kernels.
        photo = _time(lambda: backbone.lower(pixels, method.reads)[method.reads[-1]]) / batch
        heads = _time(lambda: method(features).pooled) / batch
    if settings.words == "soft":
        prompt = _time(lambda: backbone.encode_text(ids, backbone.token_embedding(ids))) / len(ids)
    else:
        backbone.embed_prompts(ids[:1])  # A runtime converts the tower when it is first used.
        prompt = _time(lambda: backbone.embed_prompts(ids)) / len(ids)

    training, validation = len(dataset.photos("train")), len(dataset.photos("val"))
    passes = 0.0 if method.has_closed_form else _TRAINED
    if not validation:
        passes *= _WITH_FOLDS
    shown = passes * training * (1 - settings.patch_dropout) + validation
    return Estimate(
        photos=photo * _photos_to_encode(method, dataset, dtype),
        words=prompt * _prompts_to_encode(method, dataset),
        steps=heads * (settings.epochs * shown + validation),
    )


def _time(work: Callable[[], torch.Tensor]) -> float:
    started = time.perf_counter()
    work().cpu()  # Waits for a GPU.
    return time.perf_counter() - started


def _photos_to_encode(method: Method, dataset: Dataset, dtype: torch.dtype) -> int:
    settings, count = method.settings, 0
    for split, wanted in (("train", method.reads), ("val", (*method.reads, POOLED))):
        paths = [sample.path for sample in dataset.photos(split)]  # type: ignore[arg-type]
        augment = settings.augment if split == "train" else "none"
        if not settings.cache or augment == "full":
            count += settings.epochs * len(paths)
            continue
        views = [View(index) for index in range(len(paths))]
        if augment == "flip":
            views += [replace(view, mirrored=True) for view in views]
        count += len(Activations(method.backbone, paths, wanted, dtype=dtype).missing(views))
    return count


def _prompts_to_encode(method: Method, dataset: Dataset) -> int:
    """Forward passes of one prompt."""
    settings, words = method.settings, dataset.vocabulary
    closed = words.seen | dataset.pairs("val")
    pairs = min(len(words), len(closed) + MAX_SAVED_PAIRS)
    if not choose_task(dataset, settings).is_trained_beside_zero_shot and method.has_closed_form:
        pairs = 0
    primitives = len(words.attributes) + len(words.objects)
    items: dict[Kind, list[Words]] = {
        "pair": [*words.pairs(torch.arange(pairs).numpy())],
        "attribute": [(word,) for word in words.attributes],
        "object": [(word,) for word in words.objects],
    }
    frozen = ZeroShot.of(method.backbone).prompts if settings.words == "soft" else method.prompts
    once = len(frozen.settings.templates) * sum(
        not frozen.is_embedded(kind, item) for kind in items for item in items[kind]
    )
    if settings.words != "soft":
        return once
    own = 0 if method.kinds == ("pair",) else primitives
    steps = math.ceil(len(dataset.split("train")) / settings.batch_size)
    epoch = _FROZEN * steps * (len(words.seen) + own) + len(closed) + own
    return once + settings.epochs * epoch + pairs + own
