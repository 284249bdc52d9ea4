"""Print each field's figures for the default model of a catalogue, beside a tuned regression's.

    python -m benchmarks.fields TABLE OBJECT_COLUMN FIELD,FIELD

The table has train and test photos. Both models read the same int8 embeddings.
"""

import sys
import tempfile

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from tabulate import tabulate

import czsl_core
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.models.model import TOWER

INVERSE_PENALTIES = 3, 10, 30, 100


def regression_accuracy(train: list, test: list, inverse_penalty: float) -> float:
    """Each photo is an embedding and its set of values, of which any one is right."""
    rows = [(photo, value, 1 / len(own)) for photo, own in train for value in sorted(own)]
    fitted = LogisticRegression(C=inverse_penalty, max_iter=2_000).fit(*zip(*rows, strict=True))
    said = fitted.predict([photo for photo, _ in test])
    return np.mean([value in own for value, (_, own) in zip(said, test, strict=True)])


def tuned_accuracy(train: list, test: list) -> float:
    parts = KFold(5, shuffle=True, random_state=0).split(train)
    folds = [[[train[at] for at in rows] for rows in fold] for fold in parts]
    best = max(INVERSE_PENALTIES, key=lambda c: sum(regression_accuracy(*f, c) for f in folds))
    return regression_accuracy(train, test, best)


def labelled(photos: Evaluator, field: str) -> list:
    judge, embeddings = photos.model.record.field_judge, photos.embeddings[TOWER].numpy()
    judged = (judge.judge(photo.pairs, {}) for photo in photos.samples)
    return [
        (e, own[field].labels) for e, own in zip(embeddings, judged, strict=True) if field in own
    ]


def main(table: str, objects: str, fields: str) -> None:
    data = load_dataset(table, columns=Columns(attribute=fields, object=objects), keep_whole=True)
    with tempfile.TemporaryDirectory() as folder:
        model = czsl_core.train(data, folder, fast=True)
    train, test = (Evaluator(model.model, data, split) for split in ("train", "test"))
    rows = []
    for field, tally in czsl_core.evaluate(model, data).fields.items():
        regression = tuned_accuracy(labelled(train, field), labelled(test, field))
        rows.append({"field": field, **tally.to_dict(), "regression": regression})
    print(tabulate(rows, "keys", "pipe", floatfmt=".3f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
