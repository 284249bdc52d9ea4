"""Print the results' tables of models trained on a few of one's own photos, with no split given.

    python -m benchmarks.own_photos FOLDER [--methods auto cams] [--sizes 5] [--seeds 0 1 2]

FOLDER holds catalogue.csv, kitchen.csv and shoe-fields.csv. A grid is cut from each. A seed
withholds a third of its pairs, and draws each pair's training and test photos.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import czsl_core
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.predictor import Predictor

WORDS = ["attribute", "object"]
GRIDS = "catalogue", "kitchen", "shoe-fields"
TEST_PHOTOS, LEAST_PHOTOS, MOST_PHOTOS = 8, 20, 38
# Sizes up to ten draw from a pair's first photos, so that fewer have to be encoded.
FIRST_PHOTOS = 18


def read_grid(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{name}.csv")
    table = table.rename(columns={"material": "attribute", "category": "object"})
    table = table[table.groupby(WORDS).image.transform("size") >= LEAST_PHOTOS]
    table = table.sample(frac=1, random_state=0).groupby(WORDS).head(MOST_PHOTOS)
    words = {column: table[column].str.lower().str.replace(".", " ") for column in WORDS}
    return pd.DataFrame({"image": [str(folder / image) for image in table.image], **words})


def divide(grid: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training photos of every pair, and test photos. `is_new` marks the withheld pairs."""
    random, pairs = np.random.default_rng(seed), sorted(set(map(tuple, grid[WORDS].to_numpy())))
    uses, withheld = Counter(word for pair in pairs for word in enumerate(pair)), set()
    for at in random.permutation(len(pairs)):
        if len(withheld) < len(pairs) // 3 and all(uses[w] > 1 for w in enumerate(pairs[at])):
            withheld.add(pairs[at])
            uses.subtract(enumerate(pairs[at]))
    order = (grid.groupby(WORDS).cumcount() >= FIRST_PHOTOS) + random.random(len(grid))
    grid = grid.loc[order.sort_values().index]
    grid = grid.assign(is_new=[tuple(pair) in withheld for pair in grid[WORDS].to_numpy()])
    rank = grid.groupby(WORDS).cumcount() - TEST_PHOTOS
    return grid[rank.between(0, size - 1)], grid[rank < 0]


def train(photos: pd.DataFrame, out: Path, **settings: object) -> Predictor:
    return czsl_core.train(photos[["image", *WORDS]], out, overwrite=True, **settings)


def answers(model: Predictor, test: pd.DataFrame, **options: object) -> pd.DataFrame:
    """Whether `predict` is right and sure, and whether zero-shot is right among the same pairs."""
    labelled = test[["image", *WORDS]].itertuples(index=False)
    photos = tuple(Sample(Path(image), *pair, "test") for image, *pair in labelled)
    found = Evaluator(model.model, Dataset("test photos", photos)).answers(**options)
    rows = [(each.is_right, each.sure, each.zero_shot in each.labels) for each in found]
    return pd.DataFrame(rows, test.index, ["right", "sure", "zero_shot"])


def measure(photos: pd.DataFrame, test: pd.DataFrame, folder: Path, **settings: object) -> dict:
    model = train(photos[~photos.is_new], folder / "model", **settings)
    said, estimate = answers(model, test), model.model.record.first_answers
    old, new = said[~test.is_new], said[test.is_new]
    figures = {
        "trained": old.right.mean(),
        "with `known`": answers(model, test[~test.is_new], filter="known").right.mean(),
        "trained, zero-shot": old.zero_shot.mean(),
        "new": new.right.mean(),
        "new, zero-shot": new.zero_shot.mean(),
        "new, its estimate": estimate.new.accuracy,
        "trained: sure": old.sure.mean(),
        "new: sure": new.sure.mean(),
        "new: sure and right": (new.sure & new.right).mean(),
    }
    return figures | measure_addition(photos, test, old.right.mean(), folder)


def measure_addition(photos: pd.DataFrame, test: pd.DataFrame, before: float, folder: Path) -> dict:
    """Add one withheld pair from up to five photos: as it is, and with a new attribute."""
    pair, figures = photos[photos.is_new][WORDS].iloc[0], {}
    for name, attribute in (("pair", pair.attribute), ("word", "sku-114")):
        added, shown = (
            table[(table[WORDS] == pair).all(axis=1)].assign(attribute=attribute)
            for table in (photos, test)
        )
        grown = train(added[:5], folder / "grown", start_from=folder / "model")
        figures[f"added {name}"] = answers(grown, shown).right.mean()
        figures[f"lost to the {name}"] = before - answers(grown, test[~test.is_new]).right.mean()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--grids", nargs="+", default=GRIDS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 5, 10, 30])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    logging.getLogger("czsl_core").setLevel(logging.ERROR)
    runs = defaultdict(list)
    for name in options.grids:
        grid = read_grid(options.folder.absolute(), name)
        for size, method, seed in product(options.sizes, options.methods, options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                figures = measure(
                    *divide(grid, size, seed), Path(scratch), method=method, seed=seed
                )
            runs[name, size, method].append(figures)
            print(
                name,
                size,
                method,
                seed,
                *(f"{100 * v:.1f}" for v in figures.values()),
                file=sys.stderr,
            )
    rows = []
    for (name, size, method), each in runs.items():
        means = 100 * pd.DataFrame(each).mean()
        means["new: right if sure"] = 100 * means.pop("new: sure and right") / means["new: sure"]
        rows.append({"grid": name, "photos a pair": size, "method": method, **means})
    print(tabulate(rows, "keys", "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
