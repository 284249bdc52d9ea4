"""An evaluation as pictures, a page and JSON. The app shows the same pictures."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from czsl_core.data.wording import counted
from czsl_core.evaluation import plots
from czsl_core.evaluation.evaluator import Evaluation
from czsl_core.evaluation.pictures import photo_rows, tsne_panels
from czsl_core.methods.base import kind_of
from czsl_core.metrics import HEADINGS, Metrics
from czsl_core.runtime.files import write_atomically
from czsl_core.vocabulary import Pair

CAPTIONS = {
    "curve": "Seen against unseen accuracy as the bias between them is swept. Its area is the AUC.",
    "accuracy": "How often each pair's photos were named exactly.",
    "confusions": "The commonest mistakes, each with the photos that the model was surest of.",
    "tsne": "t-SNE of each branch's photo embeddings, coloured by the true label.",
}
_CONFUSIONS, _CONFUSED_PHOTOS = 6, 4
_TSNE_PHOTOS = range(5, 601)


@dataclass(frozen=True)
class PairResult:
    pair: Pair
    seen: bool
    photos: int
    correct: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.photos


@dataclass(frozen=True)
class Confusion:
    truth: Pair
    answer: Pair
    count: int
    photos: list[Path]
    """A few of them, the most confident first."""


@dataclass(frozen=True)
class Report:
    """`pairs` and `confusions` count the answers that `predict` gives, the worst first."""

    metrics: Metrics
    calibration_error: float
    pairs: list[PairResult]
    confusions: list[Confusion]
    pictures: dict[str, Path]
    """Keyed as `CAPTIONS` is. One with nothing to show is left out."""


def write_report(
    evaluation: Evaluation,
    folder: Path,
    *,
    title: str = "",
    others: Mapping[str, Metrics] | None = None,
) -> Report:
    """Write index.html, report.json and the pictures. `others` join the model's own curve."""
    folder.mkdir(parents=True, exist_ok=True)
    name = evaluation.scorer.grid.model.name
    pairs, confusions = _pair_results(evaluation), _confusions(evaluation)
    curves = {name: evaluation.metrics, **(others or {})}
    pictures = {}
    for key, figure in _figures(evaluation, curves, pairs, confusions):
        pictures[key] = folder / f"{key}.png"
        plots.to_image(figure).save(pictures[key])
    report = Report(evaluation.metrics, evaluation.calibration_error, pairs, confusions, pictures)
    content = report.metrics.figures() | {
        "ece": report.calibration_error,
        "curve": report.metrics.curve,
        "pairs": list(map(asdict, pairs)),
        "confusions": [asdict(c) | {"photos": [p.name for p in c.photos]} for c in confusions],
    }
    write_atomically(folder / "report.json", json.dumps(content, indent=1))
    write_atomically(folder / "index.html", _page(report, title or name).encode(errors="replace"))
    return report


def _pair_results(evaluation: Evaluation) -> list[PairResult]:
    truths = [sample.pair for sample in evaluation.samples]
    right = Counter(t for t, (a, _) in zip(truths, evaluation.answers, strict=True) if t == a)
    results = [
        PairResult(pair, pair in evaluation.vocabulary.seen, photos, right[pair])
        for pair, photos in Counter(truths).items()
    ]
    return sorted(results, key=lambda result: (result.accuracy, -result.photos, result.pair))


def _confusions(evaluation: Evaluation) -> list[Confusion]:
    mistakes = defaultdict(list)
    for sample, (answer, probability) in zip(evaluation.samples, evaluation.answers, strict=True):
        if answer != sample.pair:
            mistakes[sample.pair, answer].append((-probability, sample.path))
    commonest = sorted(mistakes.items(), key=lambda item: (-len(item[1]), item[0]))[:_CONFUSIONS]
    return [
        Confusion(*pairs, len(photos), [path for _, path in sorted(photos)[:_CONFUSED_PHOTOS]])
        for pairs, photos in commonest
    ]


def _figures(
    evaluation: Evaluation,
    curves: Mapping[str, Metrics],
    pairs: list[PairResult],
    confusions: list[Confusion],
) -> Iterator[tuple[str, Figure]]:
    if any(metrics.auc is not None for metrics in curves.values()):
        yield "curve", plots.seen_unseen_curves(curves)
    ids = evaluation.vocabulary.ids(result.pair for result in pairs).tolist()
    accuracy = dict(zip(ids, (result.accuracy for result in pairs), strict=True))
    yield "accuracy", plots.accuracy_grid(evaluation.vocabulary, accuracy)
    if confusions:
        yield "confusions", photo_rows([(_caption(c), c.photos) for c in confusions])
    if len(evaluation.samples) >= _TSNE_PHOTOS[0]:
        yield "tsne", tsne_panels(_spaces(evaluation))


def _caption(confusion: Confusion) -> str:
    truth, answer = (plots.short(" ".join(pair)) for pair in (confusion.truth, confusion.answer))
    return f"{truth}\ntaken for {answer}\n{counted(confusion.count, 'time')}"


def _spaces(evaluation: Evaluation) -> dict[str, tuple[NDArray, list[str]]]:
    """The CAMS paper's Figure 3: each branch, and all of them side by side in one vector."""
    rows = np.random.default_rng(0).permutation(len(evaluation.samples))[: _TSNE_PHOTOS[-1]]
    samples = [evaluation.samples[row] for row in rows]
    labels = {
        "pair": [" ".join(sample.pair) for sample in samples],
        "attribute": [sample.attribute for sample in samples],
        "object": [sample.object for sample in samples],
    }
    branches = evaluation.scorer.method.branches
    spaces = {
        f"{name} branch": (evaluation.embeddings[name].cpu().numpy()[rows], labels[kind_of(name)])
        for name in branches
    }
    if len(branches) > 1:
        spaces["all branches"] = np.hstack([each for each, _ in spaces.values()]), labels["pair"]
    return spaces


def _page(report: Report, title: str) -> str:
    figures = report.metrics.figures() | {"ece": report.calibration_error}
    summary = [["n/a" if value is None else f"{100 * value:.1f}" for value in figures.values()]]
    headings = [*HEADINGS.values(), "calibration error"]
    pairs = [
        [" ".join(r.pair), "seen" if r.seen else "unseen", str(r.photos), f"{100 * r.accuracy:.0f}"]
        for r in report.pairs
    ]
    pictures = [
        f'<p>{CAPTIONS[key]}</p><img src="{path.name}" alt="{key}">'
        for key, path in report.pictures.items()
    ]
    return "\n".join(
        [
            f'<!doctype html><meta charset="utf-8"><title>{escape(title)}</title>',
            "<style>body{font-family:sans-serif;max-width:70rem;margin:2rem auto;padding:0 1rem}",
            "img{max-width:100%}td,th{padding:.2rem .8rem;text-align:left}</style>",
            f"<h1>{escape(title)}</h1>",
            _table([f"{heading} (%)" for heading in headings], summary),
            *pictures,
            _table(["pair", "kind", "photos", "accuracy (%)"], pairs),
        ]
    )


def _table(headings: list[str], rows: list[list[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in body)}</table>"
