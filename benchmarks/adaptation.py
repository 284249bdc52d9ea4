"""Print the tables of docs/adapting.md that `czsl benchmark --adapt` does not give.

    python -m benchmarks.adaptation grids FOLDER [--seeds 0 1 2]
    python -m benchmarks.adaptation batches DATASET [--model shoes-cams] [--split test]
    python -m benchmarks.adaptation time PHOTOS [--model shoes-cams]

`grids` adapts models from five photos a pair, and FOLDER is as in `benchmarks.own_photos`.
`batches` adapts one model to batches of several sizes and kinds. `time` compares the time of
adapting with that of encoding the photos.
"""

import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro
from numpy.typing import NDArray
from tabulate import tabulate

import czsl_core
from benchmarks.own_photos import GRIDS, WORDS, divide, read_grid, train
from czsl_core.adaptation.adapter import Adapter
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.data.images import find_photos
from czsl_core.data.loading import load_dataset
from czsl_core.evaluation.adapted import adapted_parts, ready_to_adapt
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.adaptation import ADAPTED_TO
from czsl_core.models.model import Model

PHOTOS_A_PAIR = 5
BATCH_SIZES, DRAWS = (20, 100, 1_000), 5


def outcomes(evaluator: Evaluator) -> pd.DataFrame:
    """For each photo, whether `predict` is right and confident, and whether its pair is unseen."""
    rows = [
        ((best.attribute, best.object) in photo.pairs, prediction.sure)
        for photo, prediction in zip(evaluator.samples, evaluator.predictions(), strict=True)
        for best in prediction.pairs
    ]
    table = pd.DataFrame(rows, columns=["right", "confident"])
    pairs = [" ".join(photo.pair) for photo in evaluator.samples]
    return table.assign(unseen=evaluator.shows_unseen_pair, pair=pairs)


def figures(table: pd.DataFrame) -> dict[str, float]:
    return {
        "top-1": 100 * table.right.mean(),
        "seen pairs": 100 * table.right[~table.unseen].mean(),
        "unseen pairs": 100 * table.right[table.unseen].mean(),
        "mean over pairs": 100 * table.groupby("pair").right.mean().mean(),
        "coverage": 100 * table.confident.mean(),
        "precision": 100 * table.right[table.confident].mean(),
    }


def listed_pairs(model: Model, photos: Sequence[Sample]) -> dict[str, float]:
    """How the unseen pairs that `czsl adapt` lists compare with those that the photos show."""
    assert model.record.adaptation is not None
    seen = model.method.vocabulary.seen
    listed = {each.pair for each in model.record.adaptation.unseen_pairs(seen)}
    shown = {pair for photo in photos for pair in photo.pairs} - seen
    return {"unseen pairs shown": len(shown), "listed": len(listed), "both": len(listed & shown)}


def grids(folder: Path, /, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Models from five photos a pair, on the three grids."""
    rows = []
    for name in GRIDS:
        grid = read_grid(folder.absolute(), name)
        for seed in seeds:
            photos, test = divide(grid, PHOTOS_A_PAIR, seed)
            with tempfile.TemporaryDirectory() as scratch:
                model = train(photos[~photos.is_new], Path(scratch), seed=seed).model
            labelled = test[["image", *WORDS]].itertuples(index=False)
            samples = tuple(Sample(Path(image), *pair, "test") for image, *pair in labelled)
            evaluator, before = Evaluator(model, Dataset("test photos", samples)), None
            for adapted_to, setting in ADAPTED_TO.items():
                parts = adapted_parts(evaluator, adapted_to).evaluators
                row = figures(pd.concat(map(outcomes, parts), ignore_index=True))
                before = before or row
                row["worst change"] = row["top-1"] - before["top-1"]
                rows.append({"grid": name, "model": setting, **row})
    by_row = pd.DataFrame(rows).groupby(["grid", "model"], sort=False)
    show(by_row.mean().assign(**{"worst change": by_row["worst change"].min()}))


def batches(
    data: Path, /, model: str = "shoes-cams", split: Literal["val", "test"] = "test"
) -> None:
    """One model on batches of 20, 100 and 1,000 photos, or on as many as there are."""
    evaluator = Evaluator(czsl_core.load(model).model, load_dataset(data), split)
    adapter = Adapter(ready_to_adapt(evaluator.model, evaluator.dataset))
    before, rows = outcomes(evaluator), []
    for kind, size, batch in draw_batches(evaluator):
        photos = evaluator.only(batch.tolist())
        adapted = adapter.adapt([adapter.observe(photos.embeddings)])
        after = outcomes(evaluator.with_model(adapted))
        old, new = figures(before.iloc[batch]), figures(after.iloc[batch])
        rows.append(
            {"batch": kind, "size": size, "photos": len(batch)}
            | {"top-1 before": old["top-1"], "after": new["top-1"]}
            | {"by pair, before": old["mean over pairs"], "by pair, after": new["mean over pairs"]}
            | {"precision before": old["precision"], "precision after": new["precision"]}
            | {"change on the whole split": 100 * (after.right.mean() - before.right.mean())}
            | listed_pairs(adapted, photos.samples)
        )
    show(pd.DataFrame(rows).groupby(["batch", "size"], sort=False).mean().droplevel("size"))


def draw_batches(evaluator: Evaluator) -> Iterator[tuple[str, int, NDArray]]:
    """Each draw of a single pair takes the next of the commonest pairs."""
    pairs, random = [photo.pair for photo in evaluator.samples], np.random.default_rng(0)
    pools = {
        "no unseen pair": [np.flatnonzero(~evaluator.shows_unseen_pair)] * DRAWS,
        "many unseen pairs": [np.arange(len(pairs))] * DRAWS,
        "one pair": [
            np.flatnonzero([pair == common for pair in pairs])
            for common, _ in Counter(pairs).most_common(DRAWS)
        ],
    }
    for kind, draws in pools.items():
        for size in BATCH_SIZES:
            yield from ((kind, size, random.permutation(pool)[:size]) for pool in draws)


def timing(folder: Path, /, model: str = "shoes-cams", photos: int = 300) -> None:
    """Processor time, with an empty cache. Adapting then reads the embeddings from that cache."""
    paths, predictor = list(islice(find_photos(folder), photos + 1)), czsl_core.load(model)
    predictor.predict(paths.pop(), vocabulary="model")  # The first one embeds the words.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CZSL_CACHE"] = scratch
        started = time.process_time()
        predictor.embed(paths)
        encoded = time.process_time()
        predictor.adapt(paths)
        encoding, adapting = encoded - started, time.process_time() - encoded
    share = adapting / encoding
    print(f"{len(paths)} photos: encoding {encoding:.1f} s, adapting {adapting:.2f} s, {share:.1%}")


def show(table: pd.DataFrame) -> None:
    print(tabulate(table.reset_index(), "keys", "pipe", floatfmt=".1f", showindex=False))


if __name__ == "__main__":
    logging.getLogger("czsl_core").setLevel(logging.ERROR)
    tyro.extras.subcommand_cli_from_dict({"grids": grids, "batches": batches, "time": timing})
