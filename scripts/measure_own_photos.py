"""Print the results' table of models trained on a few of one's own photos, with no split given.

    python scripts/measure_own_photos.py FOLDER [--method cams] [--seeds 3]

FOLDER holds states.csv and catalogue.csv. Each catalogue is cut from them. A seed draws the
training photos, and the others of the same pairs are the test photos.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from tabulate import tabulate

import czsl_core
from czsl_core.backbones.activations import Activations
from czsl_core.backbones.base import POOLED
from czsl_core.data.loading import load_dataset
from czsl_core.evaluation.evaluator import embed_photos
from czsl_core.methods.presets import make_settings
from czsl_core.models.answers import Answer
from czsl_core.models.model import FROZEN
from czsl_core.predictor import Predictor
from czsl_core.training import trainer

SIZES = (2, 5, 10, 30)
TEST_PHOTOS = range(6, 16)
"""A pair keeps at least the first of these for the test, and gives it no more than the last."""


def read_table(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path)
    return table.assign(image=[str(path.parent / image) for image in table.image])


def catalogues(folder: Path) -> dict[str, pd.DataFrame]:
    states, goods = (read_table(folder / name) for name in ("states.csv", "catalogue.csv"))
    produce = states[states.source.isin(["fresh-rotten-3", "ripeness-vn"])]
    goods = goods[goods.groupby(["attribute", "object"]).image.transform("size") >= 20]
    shoes = ["casual shoes", "sports shoes", "formal shoes", "flip flops"]
    codes = {word: f"sku-{114 + at}" for at, word in enumerate(sorted(set(produce.attribute)))}
    return {
        "produce": produce,
        "produce, 5% wrong labels": produce,
        "produce, states as sku-114": produce.assign(attribute=produce.attribute.map(codes)),
        "solar panels": states[states.source == "solar-panel"],
        "shoes": goods[goods.object.isin(shoes)],
        "others": states[states.source.isin(["plant-disease", "egg-quality", "coffee-roast"])],
        "other goods": goods[~goods.object.isin(shoes)],
    }


def divide(table: pd.DataFrame, size: int, seed: int, wrong: float) -> tuple[pd.DataFrame, ...]:
    table = table[["image", "attribute", "object"]].sample(frac=1, random_state=seed)
    pairs = table.groupby(["attribute", "object"])
    from_end = pairs.cumcount(ascending=False)
    is_train = (pairs.cumcount() < size) & (from_end >= TEST_PHOTOS[0])
    train, test = table[is_train].copy(), table[~is_train & (from_end < TEST_PHOTOS[-1])]
    random, words = np.random.default_rng(seed), ["attribute", "object"]
    labels = train[words].drop_duplicates().to_numpy()
    for row in random.choice(train.index, round(wrong * len(train)), replace=False):
        is_other = (labels != train.loc[row, words].to_numpy()).any(1)
        train.loc[row, words] = random.choice(labels[is_other]).tolist()
    return train, test


def embeddings_of(model: Predictor, table: pd.DataFrame) -> dict:
    """From the cache, so that no photo is encoded twice."""
    paths, wanted = [Path(path) for path in table.image], {*model.model.method.reads, POOLED}
    return embed_photos(model.model, Activations.for_scoring(model.model.backbone, paths, wanted))


def answers(model: Predictor, table: pd.DataFrame, **options: object) -> list[Answer]:
    embeddings, found = embeddings_of(model, table), []
    for row, label in enumerate(zip(table.attribute, table.object, strict=True)):
        said = model.predict({name: e[row : row + 1] for name, e in embeddings.items()}, **options)
        best = said.pairs[0]
        found.append(Answer((label,), (best.attribute, best.object), best.score, said.sure))
    return found


def accuracy(found: list[Answer]) -> float:
    return float(np.mean([answer.is_right for answer in found]))


def measure(
    train: pd.DataFrame, test: pd.DataFrame, foreign: pd.DataFrame, folder: Path, **settings: object
) -> dict[str, float]:
    model = czsl_core.train(train, folder / "model", **settings)
    trainer.train(load_dataset(train, keep_whole=True), make_settings("linear-probe"), folder / "p")
    own, held_out = answers(model, test), model.model.record.held_out
    x, later = (embeddings_of(model, each)[FROZEN].numpy() for each in (train, test))
    names, truth = (each.attribute + " " + each.object for each in (train, test))
    pairs = sorted(model.model.method.vocabulary.seen)
    prompts = model.model.frozen.prompts.table("pair", pairs).numpy()
    named = np.array([" ".join(pair) for pair in pairs])[(later @ prompts.T).argmax(1)]
    return {
        "zero-shot": np.mean(named == truth),
        "regression": LogisticRegression(C=100, max_iter=2_000).fit(x, names).score(later, truth),
        "linear-probe": accuracy(answers(czsl_core.load(folder / "p"), test, filter="known")),
        "default": accuracy(own),
        "known": accuracy(answers(model, test, filter="known")),
        "its estimate": held_out.right / held_out.photos,
        "own sure": np.mean([answer.sure for answer in own]),
        "right if sure": accuracy([answer for answer in own if answer.sure]),
        "foreign not sure": np.mean([not answer.sure for answer in answers(model, foreign)]),
        "method's share": model.model.record.calibration.trust,
    }


def measure_addition(
    train: pd.DataFrame, test: pd.DataFrame, folder: Path, **settings: object
) -> dict[str, float]:
    """Withhold one pair, and then add it from five photos."""
    new = train.sample(random_state=0).iloc[0]
    is_new, shows_new = (
        (t.attribute == new.attribute) & (t.object == new.object) for t in (train, test)
    )
    base = czsl_core.train(train[~is_new], folder / "base", **settings)
    grown = czsl_core.train(train[is_new][:5], folder / "grown", start_from=folder / "base")
    return {
        "new pair, before": accuracy(answers(base, test[shows_new])),
        "new pair, after": accuracy(answers(grown, test[shows_new])),
        "old pairs, before": accuracy(answers(base, test[~shows_new])),
        "old pairs, after": accuracy(answers(grown, test[~shows_new])),
    }


def measure_addition_to_shipped(folder: Path, out: Path) -> dict[str, float]:
    """Add a product whose name and photos the shipped model has never seen, from five photos."""
    table = read_table(folder / "states.csv")
    is_unseen = ~table.groupby(["attribute", "object"]).split.transform(lambda s: "train" in {*s})
    old = table[~is_unseen & (table.split == "test")].sample(200, random_state=0)
    before, runs = answers(czsl_core.load("cams"), old), []
    for number, (_, new) in enumerate(table[is_unseen].groupby(["attribute", "object"])):
        if number % 4 == 0:
            new = new[["image"]].assign(attribute="sku-114", object="widget")
            grown = czsl_core.train(new[:5], out / str(number), start_from="cams")
            runs.append((accuracy(answers(grown, new[5:])), accuracy(answers(grown, old))))
    new_after, old_after = np.mean(runs, axis=0)
    return {
        "new pair, after": new_after,
        "old pairs, before": accuracy(before),
        "old pairs, after": old_after,
    }


def show(results: dict[tuple, list[dict[str, float]]]) -> None:
    rows = [
        {"catalogue": name, "photos a pair": size, **(100 * pd.DataFrame(runs).mean())}
        for (name, size), runs in results.items()
    ]
    print(tabulate(rows, "keys", "pipe", floatfmt=".1f"), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="cams")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--only", nargs="+", help="the names of some catalogues")
    options = parser.parse_args()
    logging.getLogger("czsl_core").setLevel(logging.ERROR)
    tables = catalogues(options.folder.absolute())
    others, other_goods = tables.pop("others"), tables.pop("other goods")
    trained, added = defaultdict(list), defaultdict(list)
    for name in options.only or tables:
        foreign = (other_goods if name == "shoes" else others).sample(60, random_state=0)
        for size in options.sizes:
            for seed in range(options.seeds):
                train, test = divide(tables[name], size, seed, wrong=0.05 * ("wrong" in name))
                settings = {"method": options.method, "seed": seed}
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(scratch)
                    trained[name, size].append(measure(train, test, foreign, folder, **settings))
                    if size == 10 and "wrong" not in name:
                        added[name, size].append(measure_addition(train, test, folder, **settings))
    show(trained)
    show(added)
    with tempfile.TemporaryDirectory() as scratch:
        shipped = measure_addition_to_shipped(options.folder.absolute(), Path(scratch))
    show({("the shipped model", 5): [shipped]})


if __name__ == "__main__":
    main()
