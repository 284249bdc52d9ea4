"""How good the answers of `predict` are: `python -m perf.answers --data DATASET`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import tyro

import czsl_core
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.dataset import Sample
from czsl_core.data.examples import example_photos
from czsl_core.data.loading import load_dataset
from czsl_core.metrics import calibration_error
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor


def main(data: Path, model: str = "cams", broad: int = 0, objects: int | None = None) -> None:
    """Measure a model on the test photos, through the path that users call.

    Args:
        data: labelled photos of the model's own objects.
        model: as for `czsl predict`.
        broad: also check zero-shot's shortlist in the broad words, on this many photos. That
            embeds every broad pair, which takes a CPU over an hour.
        objects: to save that time, search every attribute of only this many of each photo's
            likeliest objects. The figure is then an upper bound.
    """
    predictor, samples = czsl_core.load(model), load_dataset(data).split("test")
    stayed, agreed, correct, confidence = [], [], [], []
    for sample, photo in encoded(predictor, samples):
        stayed.append(predictor.predict(photo).vocabulary == "model")
        agreed.append(_shortlist_agrees(predictor, photo))
        best = predictor.predict(photo, vocabulary="model").pairs[0]
        correct.append((best.attribute, best.object) == sample.pair)
        confidence.append(best.score)
    print(f"{model} on {len(samples):,} test photos")
    print(f"  `auto` keeps the model's own words: {mean(stayed):.1%}")
    print(f"  the shortlist finds the exhaustive best pair: {mean(agreed):.1%}")
    print(f"  the top pair is right: {mean(correct):.1%}")
    print(f"  its expected calibration error: {calibration_error(confidence, correct):.3f}")
    for path in example_photos():
        answer = predictor.predict(path)
        best = answer.pairs[0]
        print(f"  {path.name}: {best.name} {best.score:.0%} ({answer.vocabulary})")
    if broad:
        zero_shot = czsl_core.load("zero-shot")
        photos = encoded(zero_shot, samples[:: max(1, len(samples) // broad)][:broad])
        share = mean(_finds_best_broad_pair(zero_shot, photo, objects) for _, photo in photos)
        print(f"zero-shot's shortlist finds the exhaustive best broad pair: {share:.1%}")


def encoded(predictor: Predictor, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Photo]]:
    """Each photo with its frozen outputs from the activation cache, which evaluation shares."""
    backbone, paths = predictor.model.backbone, [sample.path for sample in samples]
    cached = Activations(backbone, paths, {*predictor.model.method.reads, POOLED})
    batches = cached.batches([View(index)] for index in range(len(samples)))
    for sample, features in zip(samples, batches, strict=True):
        photo = Photo(sample.path)
        photo.adopt(backbone, features)
        yield sample, photo


def _shortlist_agrees(predictor: Predictor, photo: Photo) -> bool:
    short, whole = (
        predictor.predict(photo, 1, vocabulary="model", filter="none", exhaustive=exhaustive)
        for exhaustive in (False, True)
    )
    return short.pairs[0].name == whole.pairs[0].name


def _finds_best_broad_pair(zero_shot: Predictor, photo: Photo, count: int | None) -> bool:
    short, objects = zero_shot.predict(photo, 1, vocabulary="broad").pairs[0], None
    if count:
        words = broad_vocabulary().objects
        tower = photo.encoding(zero_shot.model.method).pooled[0]
        likeliest = (zero_shot.model.frozen.terms("object", words) @ tower).topk(count).indices
        objects = [short.object, *(words[at] for at in likeliest)]
    whole = zero_shot.predict(photo, 1, vocabulary="broad", objects=objects, exhaustive=True)
    return short.name == whole.pairs[0].name


if __name__ == "__main__":
    tyro.cli(main)
