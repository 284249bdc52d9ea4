"""A model against zero-shot in a dataset's words: `python -m perf.typed_words --data D`."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

import tyro

import czsl_core
from czsl_core.data.loading import load_dataset
from perf.answers import encoded


def main(data: Path, model: str = "cams") -> None:
    """Type every word of the dataset, and score its test photos among all their pairs.

    Photos are grouped by whether the model trained on both of their words, so a model trained on
    another dataset, or on a part of this one, shows what becomes of new words.

    Args:
        data: labelled photos.
        model: as for `czsl predict`.
    """
    dataset = load_dataset(data)
    predictors = {name: czsl_core.load(name) for name in (model, "zero-shot")}
    own, words = predictors[model].model.method.vocabulary, dataset.vocabulary
    hits: dict[tuple[str, str], list[tuple[bool, bool, bool]]] = defaultdict(list)
    for sample, photo in encoded(predictors[model], dataset.split("test")):
        for name, predictor in predictors.items():
            best = predictor.predict(photo, 1, vocabulary=words, exhaustive=True).pairs[0]
            attribute, object_ = best.attribute == sample.attribute, best.object == sample.object
            group = "trained words" if sample.pair in own else "a new word"
            hits[group, name].append((attribute and object_, attribute, object_))
    print("| photos of | model | photos | pair % | attribute % | object % |")
    print("|---|---|---|---|---|---|")
    for (group, name), rows in sorted(hits.items()):
        shares = " | ".join(f"{100 * mean(column):.1f}" for column in zip(*rows, strict=True))
        print(f"| {group} | {name} | {len(rows)} | {shares} |")


if __name__ == "__main__":
    tyro.cli(main)
