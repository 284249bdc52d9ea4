"""How well the shipped models name any photo: `python -m benchmarks.general_models DATA...`.

Prints one Markdown table for each dataset's test split, beside zero-shot and the prior alone.
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.dataset import Sample
from czsl_core.data.loading import load_dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.lookup import load_model
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.prior import pair_prior
from czsl_core.tasks.general import General

WORDS = broad_vocabulary()


def scores(evaluator: Evaluator, *, with_prior: bool = True) -> Iterator[Tensor]:
    words = WORDS.with_seen(evaluator.model.method.vocabulary.seen)
    pairs = EmbeddedPairs(PairGrid(evaluator.model, words), np.arange(len(words)))
    scorer = (evaluator.task.scorer if with_prior else evaluator.task.standard_scorer)(pairs)
    return (scorer.score(block).logits for block in scorer.in_blocks(evaluator.embeddings))


def objects_alone(evaluator: Evaluator) -> Iterator[Tensor]:
    """The model's probability of each object, with the attribute left to the prior."""
    prior = pair_prior(PairGrid(evaluator.model, WORDS))
    given_object = prior.view(len(WORDS.attributes), -1).log_softmax(0)
    for block in scores(evaluator):
        objects = block.view(len(block), *given_object.shape).logsumexp(1, keepdim=True)
        yield (objects + given_object).flatten(1)


def hits(blocks: Iterable[Tensor], photos: list[Sample]) -> np.ndarray:
    """For each photo, whether a stated pair is first, and whether one is in the top five."""
    best = torch.cat([block.topk(5).indices for block in blocks]).cpu().numpy()
    found = np.stack(
        [np.isin(five, WORDS.ids(p.pairs)) for five, p in zip(best, photos, strict=True)]
    )
    return np.stack([found[:, 0], found.any(1)], axis=1)


def main(*sources: str) -> None:
    for source in sources:
        dataset = General().prepare(load_dataset(source))
        photos = dataset.photos("test")
        evaluators = {
            name: Evaluator(load_model(name), dataset) for name in ("baseline", "cds", "cams")
        }
        rows = {
            "zero-shot": scores(evaluators["cams"].zero_shot(), with_prior=False),
            "zero-shot with the prior": scores(evaluators["cams"].zero_shot()),
            "CAMS's object, and the prior's attribute": objects_alone(evaluators["cams"]),
        } | {name: scores(evaluator) for name, evaluator in evaluators.items()}
        unseen = np.array([dataset.vocabulary.seen.isdisjoint(photo.pairs) for photo in photos])
        found = {name: hits(blocks, photos) for name, blocks in rows.items()}
        table = [[name, *100 * h.mean(0), *100 * h[unseen].mean(0)] for name, h in found.items()]
        print(f"\n{dataset.name}: {len(photos)} photos, {unseen.sum()} of unseen pairs\n")
        headings = ["", "first", "top five", "unseen: first", "unseen: top five"]
        print(tabulate(table, headings, "github", floatfmt=".1f"), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
