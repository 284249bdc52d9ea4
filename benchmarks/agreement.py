"""How far the answers in int8 are from those in float32."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import czsl_core
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.metrics import evaluate_scores
from czsl_core.predictor import Predictor


@dataclass(frozen=True)
class Answers:
    best: NDArray[np.str_]
    """Each photo's first pair, as `predict` gives it."""
    embeddings: NDArray[np.float32]
    auc: dict[str, float]


def table(model: str, dataset: Dataset, samples: Sequence[Sample]) -> Iterator[str]:
    predictors = [czsl_core.load(model, fast=fast) for fast in (False, True)]
    samples = [s for s in samples if s.pair in predictors[0].model.method.vocabulary]
    exact, fast = (_answers(predictor, dataset, samples) for predictor in predictors)
    cosines = (exact.embeddings * fast.embeddings).sum(1)
    yield f"| {model}, on {len(samples)} test photos | float32 | int8 |\n|---|--:|--:|"
    yield f"| the same top-1 prediction | | {np.mean(exact.best == fast.best):.1%} |"
    yield f"| embeddings' cosine, mean and worst | | {cosines.mean():.4f}, {cosines.min():.4f} |"
    for world in exact.auc:
        yield f"| AUC, {world} world | {100 * exact.auc[world]:.1f} | {100 * fast.auc[world]:.1f} |"


def _answers(predictor: Predictor, dataset: Dataset, samples: Sequence[Sample]) -> Answers:
    photos = [sample.path for sample in samples]
    best = [answer.pairs[0].name for _, answer in predictor.predict_many(photos, 1)]
    scores, words = predictor.scores(photos, filter="none"), dataset.vocabulary
    worlds = {
        "closed": sorted(words.seen | dataset.pairs("test")),
        "open": words.pairs(np.arange(len(words))),
    }
    auc = {}
    for world, pairs in worlds.items():
        pairs = [pair for pair in pairs if " ".join(pair) in scores]
        logits = np.log(scores[list(map(" ".join, pairs))].to_numpy().clip(1e-38))
        ids, labels = words.ids(pairs), [pairs.index(sample.pair) for sample in samples]
        indices = np.stack(words.indices(ids), axis=1)
        auc[world] = evaluate_scores(logits, labels, indices, words.seen_mask[ids]).auc
    return Answers(np.array(best), predictor.embed(photos), auc)
