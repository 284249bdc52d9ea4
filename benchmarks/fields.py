"""Measure the default model of a catalogue, beside a logistic regression tuned for each field.

    python -m benchmarks.fields TABLE OBJECT_COLUMN FIELD,FIELD [--rows 300] [--seeds 3] [--time]

The table has train and test rows. Each seed draws the training rows, and deals the folds. Figures
are in percent, as means over the seeds. `--time` needs an empty CZSL_CACHE.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import czsl_core
from czsl_core.data.dataset import Dataset
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.field_figures import Judged
from czsl_core.models.model import TOWER, Model

INVERSE_PENALTIES = 3, 10, 30, 100, 300


def regression_is_right(train: list, test: list, inverse_penalty: float) -> list[bool]:
    """Each photo is an embedding and its set of values, of which any one is right."""
    rows = [(photo, value, 1 / len(own)) for photo, own in train for value in sorted(own)]
    fitted = LogisticRegression(C=inverse_penalty, max_iter=2_000).fit(*zip(*rows, strict=True))
    said = fitted.predict([photo for photo, _ in test])
    return [value in own for value, (_, own) in zip(said, test, strict=True)]


def tuned_regression_is_right(train: list, test: list) -> np.ndarray:
    parts = KFold(5, shuffle=True, random_state=0).split(train)
    folds = [[[train[at] for at in rows] for rows in fold] for fold in parts]
    best = max(INVERSE_PENALTIES, key=lambda c: sum(sum(regression_is_right(*f, c)) for f in folds))
    return np.array(regression_is_right(train, test, best))


def labelled(photos: Evaluator, field: str) -> list:
    judge, embeddings = photos.model.record.field_judge, photos.embeddings[TOWER].numpy()
    judged = (judge.judge(photo.labels, {}) for photo in photos.samples)
    return [
        (e, own[field].labels) for e, own in zip(embeddings, judged, strict=True) if field in own
    ]


def best_coverage(judged: Sequence[Judged]) -> float:
    """The most that any threshold would fill at 90% precision, chosen on these very photos."""
    ordered = sorted(judged, key=lambda each: -each.said.score)
    filled = np.arange(1, len(judged) + 1)
    is_enough = np.cumsum([each.is_right for each in ordered]) >= 0.9 * filled
    return filled[is_enough].max(initial=0) / len(judged)


def with_training_rows(data: Dataset, rows: int, seed: int) -> Dataset:
    photos = data.photos("train")
    kept = {photo.path for photo in random.Random(seed).sample(photos, min(rows, len(photos)))}
    samples = (s for s in data.samples if s.split == "test" or s.path in kept)
    return replace(data, samples=tuple(samples))


def train(data: Dataset, **settings: object) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        return czsl_core.train(data, folder, **settings).model


def first_field_alone(data: Dataset, seed: int) -> np.ndarray:
    """Whether a model of pairs, trained on the first field alone, is right on each test photo."""
    own = (s for s in data.split("train") if data.groups.get(s.attribute) == data.fields[0])
    pairs = Dataset(data.name, tuple(sample for sample in own if sample.object))
    test = Evaluator(train(pairs, method="few-shot", seed=seed), data, "test")
    said = (each.pairs[0].attribute for each in test.predictions(vocabulary="model"))
    labels = ({attribute for attribute, _ in photo.labels} for photo in test.samples)
    return np.array([word in own for word, own in zip(said, labels, strict=True)])


def measure(data: Dataset, seed: int) -> Iterator[dict]:
    model = train(data, seed=seed)
    training, test = (Evaluator(model, data, split) for split in ("train", "test"))
    judge, answers = model.record.field_judge, test.answers(with_zero_shot=False)
    judged = [judge.judge(answer.labels, answer.fields) for answer in answers]
    first_pairs = [
        {pair for pair in photo.pairs if data.groups[pair[0]] == data.fields[0]}
        for photo in test.samples
    ]
    seen = data.pairs("train")
    is_unseen = np.array([bool(own) and seen.isdisjoint(own) for own in first_pairs])
    for field, tally in judge.tallies(answers).items():
        rows = np.array([field in photo for photo in judged])
        own = [photo[field] for photo in judged if field in photo]
        regression = tuned_regression_is_right(labelled(training, field), labelled(test, field))
        figures = {
            "accuracy": tally.accuracy,
            "regression": regression.mean(),
            "reported": model.record.fields[field].accuracy,
            "precision": tally.precision,
            "coverage": tally.coverage,
            "best coverage": best_coverage(own),
            "unseen": np.array([each.is_right for each in own])[is_unseen[rows]].mean(),
            "unseen, regression": regression[is_unseen[rows]].mean(),
        }
        if field == data.fields[0]:
            figures["unseen, pairs"] = first_field_alone(data, seed)[is_unseen].mean()
        yield {"field": field, **figures}
    print(f"Seed {seed}: {is_unseen.sum()} test photos show an unseen combination.", flush=True)


def time_training(data: Dataset) -> None:
    """In processor time, with the libraries and the backbone loaded beforehand."""
    import czsl_core.training.trainer

    encoder = czsl_core.load("zero-shot")
    started = time.process_time()
    encoder.embed([photo.path for photo in data.photos("train")])
    encoded = time.process_time()
    train(data)
    trained = time.process_time()
    print(f"Encoding took {encoded - started:.1f} s, and training {trained - encoded:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "objects", "fields"):
        parser.add_argument(name)
    parser.add_argument("--photo-folder")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", action="store_true")
    given = parser.parse_args()
    columns = Columns(attribute=given.fields, object=given.objects, photo_folder=given.photo_folder)
    data = load_dataset(given.table, columns=columns, keep_whole=True)
    if given.time:
        drawn = with_training_rows(data, given.rows, 0)
        time_training(replace(drawn, samples=tuple(drawn.split("train"))))
    runs = (measure(with_training_rows(data, given.rows, s), s) for s in range(given.seeds))
    if rows := [row for run in runs for row in run]:
        table = 100 * pd.DataFrame(rows).groupby("field").mean()
        table.loc["mean"] = table.mean(skipna=False)
        print(table.to_markdown(floatfmt=".1f"))


if __name__ == "__main__":
    main()
