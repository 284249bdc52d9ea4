"""A model's mean prediction on its training photos, against which EM measures other photos.

A model gives some unseen pairs much probability even where they are absent. Without this record
of that, EM would take it for evidence, and hand those pairs the photos of similar seen ones.
"""

import random
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from czsl_core.classifier import Classifier
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.errors import UserError
from czsl_core.models.model import Embeddings, Model
from czsl_core.scoring.candidates import Request
from czsl_core.tasks import task_of
from czsl_core.vocabulary import Pair

# A model of fewer photos is nearly certain of each of them, so its predictions there say nothing.
_MIN_TRAINING_PHOTOS = 300
_PHOTOS_PER_PAIR, _MAX_PHOTOS, _MAX_STORED_PAIRS = 20, 2_000, 2_048


def lacks_mean_prediction(model: Model) -> bool:
    """Whether adaptation needs a mean prediction that the model does not store.

    A model with its own prior uses that prior instead.
    """
    record = model.record
    is_needed = record.training_photos >= _MIN_TRAINING_PHOTOS and not task_of(model).cannot_adapt
    return is_needed and not (record.mean_prediction or record.calibration.prior_weight)


def sample_training_photos(model: Model, dataset: Dataset) -> list[Sample]:
    """A few photos of each seen pair.

    If that is too many, every pair gets one photo before any gets two.
    """
    seen, taken = model.method.vocabulary.seen, Counter[Pair]()
    photos, ranked = [photo for photo in dataset.photos("train") if photo.pair in seen], []
    for photo in random.Random(0).sample(photos, len(photos)):
        taken[photo.pair] += 1
        if taken[photo.pair] <= _PHOTOS_PER_PAIR:
            ranked.append((taken[photo.pair], photo))
    covered = seen & {sample.pair for sample in dataset.split("train")}
    if 2 * len(covered) < len(seen):
        raise UserError(
            f"'{dataset.name}' has training photos of {len(covered):,} of the {len(seen):,} pairs "
            f"that {model.name} was trained on: adapting needs the model's own training data."
        )
    return [photo for _, photo in sorted(ranked, key=lambda each: each[0])[:_MAX_PHOTOS]]


@torch.no_grad()
def with_mean_prediction(
    model: Model, photos: list[Sample], embeddings: Iterable[Embeddings]
) -> Model:
    """`embeddings` are those of the photos, in order. Every seen pair counts equally."""
    classifier = Classifier(model)
    candidates = classifier.resolver.choose(Request(vocabulary="model"))
    scorer, words = classifier.scorer(candidates), candidates.grid.vocabulary
    counts = Counter(photo.pair for photo in photos)
    weights, total, done = np.array([1 / counts[p.pair] for p in photos]), np.zeros(len(words)), 0
    for block in (block for batch in embeddings for block in scorer.in_blocks(batch)):
        probabilities = scorer.score(block).logits.softmax(1).cpu().numpy()
        total[candidates.ids] += weights[done : done + len(probabilities)] @ probabilities
        done += len(probabilities)
    total[words.ids(words.seen - counts.keys())] += 1  # These are taken to be predicted rightly.
    ids = np.sort(np.argsort(-total, kind="stable")[:_MAX_STORED_PAIRS])
    shares = (float(f"{share:.3g}") for share in total[ids] / len(words.seen))
    return model.with_record(mean_prediction=tuple(zip(words.pairs(ids), shares, strict=True)))


def stored_mean_prediction(model: Model) -> NDArray[np.float64]:
    """The mean prediction for each of the model's pairs.

    A seen pair that is not listed has an equal share.
    """
    words = model.method.vocabulary
    listed = {pair: share for pair, share in model.record.mean_prediction if pair in words}
    shares = words.seen_mask / len(words.seen)
    shares[words.ids(listed)] = list(listed.values())
    return shares / shares.sum()
