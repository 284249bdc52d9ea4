"""An evaluation as pictures, a page and JSON. The app shows the same pictures."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tabulate import tabulate

from czsl_core.data.wording import counted, printable_lines
from czsl_core.evaluation import plots
from czsl_core.evaluation.comparison import Change, Comparison
from czsl_core.evaluation.field_tables import FIELDS_MEANING
from czsl_core.evaluation.pictures import photo_rows, tsne_panels
from czsl_core.evaluation.report_folder import PAGE_FILE, REPORT_FILE, check_report_folder
from czsl_core.evaluation.result import Result
from czsl_core.methods.base import kind_of
from czsl_core.metrics import Metrics
from czsl_core.models.answers import PairResult
from czsl_core.runtime.files import write_atomically

CAPTIONS = {
    "curve": (
        "Accuracy on seen pairs against accuracy on unseen pairs, as a bias that is added to the "
        "unseen pairs' scores goes from low to high. The area under the curve is the AUC."
    ),
    "accuracy": (
        "The top-1 accuracy on each pair's photos. Both the attribute and the object must be right."
    ),
    "confusions": (
        "The commonest mistakes, each with the photos that the model was most confident about."
    ),
    "fixed": "Photos that this model gets right and the other model gets wrong.",
    "broken": "Photos that the other model gets right and this model gets wrong.",
    "tsne": "t-SNE of each branch's photo embeddings, coloured by the true label.",
}
_TABLES_MEANING = (
    "The first table and the pictures count the top-1 predictions that czsl predict gives. "
    "The second table has the standard CZSL metrics, which use uncalibrated scores over the "
    "candidate pairs of the closed or open world. Seen pairs have training photos, and unseen "
    "pairs have none."
)
_CONFUSIONS, _CONFUSED_PHOTOS = 6, 4
_TSNE_PHOTOS = range(5, 601)


@dataclass(frozen=True)
class Confusion:
    truth: tuple[str, ...]
    answer: tuple[str, ...]
    """Two pairs, or two cells of one field."""
    count: int
    photos: list[Path]
    """A few of them, the most confident first."""
    field: str = ""


@dataclass(frozen=True)
class Report:
    """`pairs` and `confusions` count the top-1 predictions of `predict`, the worst first."""

    metrics: Metrics
    calibration_error: float | None
    pairs: list[PairResult]
    confusions: list[Confusion]
    pictures: dict[str, Path]
    """Keyed as `CAPTIONS` is. One with nothing to show is left out."""


def write_report(result: Result, folder: Path, *, title: str = "") -> Report:
    """Write index.html, report.json and the pictures. The curve also shows the other models."""
    check_report_folder(folder)
    pairs, confusions = result.by_pair(), _confusions(result)
    curves = {each.model: each for each in (result, *result.rivals)}
    figures = dict(_figures(result, curves, pairs, confusions))
    pictures = {key: folder / f"{key}.png" for key in figures}
    report = Report(result, result.ece, pairs, confusions, pictures)
    content = result.to_dict(name_photo=lambda path: path.name) | {
        "curve": result.curve,
        "pairs": list(map(asdict, pairs)),
        "confusions": [asdict(c) | {"photos": [p.name for p in c.photos]} for c in confusions],
    }
    page = _page(result, report, title or f"{result.model}: {result.title}")
    # It is written first, since it marks the other files as a report's.
    write_atomically(folder / REPORT_FILE, json.dumps(content, indent=1))
    for key, figure in figures.items():
        plots.to_image(figure).save(pictures[key])
    write_atomically(folder / PAGE_FILE, printable_lines(page))
    return report


def _confusions(result: Result) -> list[Confusion]:
    mistakes = defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], list](list)
    for answer in result.answers:
        if answer.path and answer.fields is None and not answer.is_right:
            mistakes["", answer.labels[0], answer.pair].append((-answer.score, answer.path))
        for name, each in result.judge.judge(answer.labels, answer.fields).items():
            if answer.path and not each.is_right:
                cells = (";".join(sorted(each.labels)),), (each.said.value or "nothing",)
                mistakes[name, *cells].append((-each.said.score, answer.path))
    commonest = sorted(mistakes.items(), key=lambda item: (-len(item[1]), item[0]))[:_CONFUSIONS]
    return [
        Confusion(truth, said, len(photos), [p for _, p in sorted(photos)[:_CONFUSED_PHOTOS]], name)
        for (name, truth, said), photos in commonest
    ]


def _figures(
    result: Result,
    curves: Mapping[str, Metrics],
    pairs: list[PairResult],
    confusions: list[Confusion],
) -> Iterator[tuple[str, Figure]]:
    curves = {name: metrics for name, metrics in curves.items() if metrics.curve}
    if curves and not result.fields:
        yield "curve", plots.seen_unseen_curves(curves)
    if pairs:
        ids = result.vocabulary.ids(each.pair for each in pairs).tolist()
        accuracy = dict(zip(ids, (each.accuracy for each in pairs), strict=True))
        yield "accuracy", plots.accuracy_grid(result.vocabulary, accuracy)
    if confusions:
        yield "confusions", photo_rows([(_caption(c), c.photos) for c in confusions])
    if each := result.main_comparison:
        for key, changes in (("fixed", each.fixed), ("broken", each.broken)):
            if changes:
                yield key, photo_rows(_commonest_changes(each, changes))
    if result.embeddings and not result.fields and result.images >= _TSNE_PHOTOS[0]:
        yield "tsne", tsne_panels(_spaces(result))


def _caption(confusion: Confusion) -> str:
    truth, answer = (plots.short(" ".join(pair)) for pair in (confusion.truth, confusion.answer))
    if confusion.field:
        truth = f"{plots.short(confusion.field)}:\n{truth}"
    return f"{truth}\npredicted as {answer}\n{counted(confusion.count, 'time')}"


def _commonest_changes(
    comparison: Comparison, changes: Sequence[Change]
) -> list[tuple[str, list[Path]]]:
    """The CAMS paper's Figure 6: what each of two models says of the same photos."""
    photos = defaultdict(list)
    for change in changes:
        answers = (comparison.model, change.after), (comparison.rival, change.before)
        caption = "\n".join(
            f"{plots.short(name)}:\n  {plots.short(said)}" for name, said in answers
        )
        photos[caption].append(change.path)
    commonest = sorted(photos.items(), key=lambda item: -len(item[1]))[:_CONFUSIONS]
    return [(caption, paths[:_CONFUSED_PHOTOS]) for caption, paths in commonest]


def _spaces(result: Result) -> dict[str, tuple[NDArray, list[str]]]:
    """The CAMS paper's Figure 3: each branch, and all of them side by side in one vector."""
    rows = np.random.default_rng(0).permutation(result.images)[: _TSNE_PHOTOS[-1]]
    pairs = [result.answers[row].labels[0] for row in rows]
    labels = {
        "pair": [" ".join(pair) for pair in pairs],
        "attribute": [attribute for attribute, _ in pairs],
        "object": [object_ for _, object_ in pairs],
    }
    spaces = {
        f"{name} branch": (embeddings[rows], labels[kind_of(name)])
        for name, embeddings in result.embeddings.items()
    }
    if len(spaces) > 1:
        spaces["all branches"] = np.hstack([each for each, _ in spaces.values()]), labels["pair"]
    return spaces


def _page(result: Result, report: Report, title: str) -> str:
    pairs = [
        [
            " ".join(r.pair),
            "seen" if r.seen else "unseen",
            r.photos,
            f"{100 * r.accuracy:.0f}",
            " ".join(r.confused_with or ()),
        ]
        for r in report.pairs
    ]
    meaning = FIELDS_MEANING if result.fields else _TABLES_MEANING
    headings = ["pair", "kind", "photos", "accuracy (%)", "most often confused with"]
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
            *(f"<p>{escape(sentence)}</p>" for sentence in (*result.summary(), *result.notes)),
            *result.tables("html"),
            f"<p>{meaning} The expected calibration error is {result.ece:.3f}.</p>",
            *pictures,
            tabulate(pairs, headings, "html", disable_numparse=True),
        ]
    )
