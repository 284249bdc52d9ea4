"""How well the general models name any photo: `python -m benchmarks.general_models DATA`.

DATA holds `scenes.csv`, `states.csv` and `crowd-labels.csv`, which are not distributed.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from scipy.stats import binomtest
from tabulate import tabulate

from czsl_core.classifier import Classifier
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.lookup import load_model
from czsl_core.models.model import select_photos
from czsl_core.scoring.candidates import Request
from czsl_core.tasks.general import General
from czsl_core.vocabulary import Pair

WORDS, COLOURS = broad_vocabulary(), broad_words().attributes["colour"]
COMMONEST = {"standing", "sitting", "parked", "white", "black"}
PLAIN_COLOURS = {"white", "black", "brown"}
_MIN_PHOTOS_FOR_RECALL = 3


def read_photos(table: Path, split: str, under: str = "") -> Dataset:
    """One split of a table, in the built-in words, with each row's source."""
    with table.open() as file:
        samples = tuple(
            Sample(table.parent / under / r["image"], r["attribute"], r["object"], "test", source=s)
            for r in csv.DictReader(file)
            for s in [r.get("source", "crowd")]
            if r["split"] == split
        )
    return General().prepare(Dataset(table.name, samples))


def variants(models: Sequence[str], dataset: Dataset) -> Iterator[tuple[str, Evaluator]]:
    """Each model without object-focused scoring, and with it if it has that."""
    for name in models:
        evaluator = Evaluator(load_model(name), dataset)
        model = evaluator.model
        yield (
            f"{model.name}, no focus",
            evaluator.with_model(model.with_calibration(focus_weight=0)),
        )
        if model.has_focus:
            yield model.name, evaluator


def top_pairs(evaluator: Evaluator) -> list[Pair]:
    request = Request(vocabulary="broad")
    return [
        r.best_pair for r in Classifier(evaluator.model).rankings(evaluator.embeddings, request)
    ]


def colour_cases(evaluator: Evaluator) -> Iterator[tuple[Sample, set[str], str]]:
    """For each object with a labelled colour: its photo, its colours, and the predicted one."""
    classifier, rows_of = Classifier(evaluator.model), defaultdict(dict)
    for row, photo in enumerate(evaluator.samples):
        for attribute, object_ in photo.pairs:
            if attribute in COLOURS:
                rows_of[object_].setdefault(row, set()).add(attribute)
    for object_, rows in rows_of.items():
        photos = select_photos(evaluator.embeddings, list(rows))
        rankings = classifier.rankings(photos, Request(objects=[object_]))
        for (row, colours), ranking in zip(rows.items(), rankings, strict=True):
            columns = [ranking.column((colour, object_)) for colour in COLOURS]
            yield evaluator.samples[row], colours, COLOURS[ranking.probabilities[columns].argmax()]


def share(outcomes: Sequence[bool]) -> str:
    """A percentage with its 95% Wilson interval."""
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{100 * np.mean(outcomes):.1f} ({100 * low:.0f}–{100 * high:.0f}) of {len(outcomes)}"


def mean_recall(photos: Sequence[Sample], best: Sequence[Pair]) -> str:
    """How often a labelled attribute is the top-1 pair's, averaged over the attributes."""
    found = defaultdict(list)
    for photo, (predicted, _) in zip(photos, best, strict=True):
        for attribute in {attribute for attribute, _ in photo.pairs}:
            found[attribute].append(attribute == predicted)
    recalls = [np.mean(each) for each in found.values() if len(each) >= _MIN_PHOTOS_FOR_RECALL]
    return f"{100 * np.mean(recalls):.1f}"


def colour_figures(evaluator: Evaluator) -> dict[str, str]:
    cases = [(photo.source, true, said in true) for photo, true, said in colour_cases(evaluator)]
    return {
        **{
            f"colour, {source}": share([right for own, _, right in cases if own == source])
            for source in sorted({source for source, _, _ in cases})
        },
        "colour, all": share([right for _, _, right in cases]),
        "not white, black or brown": share([r for _, true, r in cases if not true & PLAIN_COLOURS]),
    }


def scene_figures(evaluator: Evaluator) -> dict[str, str]:
    photos, best = evaluator.samples, top_pairs(evaluator)
    figures = {}
    for source in sorted({photo.source for photo in photos}):
        own = [(p, pair) for p, pair in zip(photos, best, strict=True) if p.source == source]
        figures[f"top-1, {source}"] = share([pair in photo.pairs for photo, pair in own])
        figures[f"five commonest, {source}"] = share([pair[0] in COMMONEST for _, pair in own])
    return figures | {"mean attribute recall": mean_recall(photos, best)}


def state_figures(evaluator: Evaluator, seen: frozenset[Pair]) -> dict[str, str]:
    both = zip(evaluator.samples, top_pairs(evaluator), strict=True)
    cases = [(pair in photo.pairs, seen.isdisjoint(photo.pairs)) for photo, pair in both]
    return {
        "top-1": share([right for right, _ in cases]),
        "top-1, unseen pairs": share([right for right, is_unseen in cases if is_unseen]),
    }


def main(
    data: Path,
    /,
    split: Literal["val", "test"] = "test",
    models: tuple[str, ...] = ("zero-shot", "baseline", "cds", "cams"),
) -> None:
    """Print Markdown tables. The crowd's labels are all validation data, so only val has them."""
    scenes, states = (read_photos(data / name, split) for name in ("scenes.csv", "states.csv"))
    coloured = scenes
    if split == "val":
        crowd = read_photos(data / "crowd-labels.csv", split, under="images")
        coloured = replace(scenes, samples=scenes.samples + crowd.samples)
    seen = load_model(models[-1]).method.vocabulary.seen
    for dataset, figures in (
        (coloured, colour_figures),
        (scenes, scene_figures),
        (states, lambda evaluator: state_figures(evaluator, seen)),
    ):
        rows = [{"": name} | figures(each) for name, each in variants(models, dataset)]
        print(f"\n{dataset.name}\n\n{tabulate(rows, 'keys', 'github')}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
