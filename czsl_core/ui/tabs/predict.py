"""Predict: the best pairs for the photo, or for many photos at once."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.collection.csv_export import predictions_csv
from czsl_core.errors import UserError
from czsl_core.prediction import PairScore, Prediction
from czsl_core.ui import zero_gpu
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    columns,
    download_link,
    join,
    lead,
    note,
    percent,
    stack,
    table,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.options import MB
from czsl_core.ui.state.service import MAX_TOP_K
from czsl_core.ui.state.uploads import Upload

TOP_K = 5
_AT_ONCE = 8
_BRANCHES = (
    "A branch is a part of the model that judges the whole pair, the attribute or the object. "
    "The bar combines them."
)


def build(panel: PhotoPanel) -> None:
    limits = panel.frame.service.limits
    html(lead("What the photo shows, as an attribute and an object, with the runners-up."))
    # Straight to the predictor: ZeroGPU lends no GPU before the app has started.
    opening = panel.opening.predictor.predict(panel.opening.shown.photo, TOP_K)
    answer = html(_answer(opening), elem_id="answer")
    top_k = gr.Slider(1, MAX_TOP_K, TOP_K, step=1, label="Answers to list (top-k)", buttons=[])
    with gr.Accordion("Many photos at once", open=False):
        files = gr.File(file_count="multiple", label="Photos", height=150, elem_id="many-photos")
        html(note(f"Up to {limits.batch_photos:,} photos of {limits.photo_bytes // MB} MB each."))
        results = html(elem_id="many-answers")

    def predict_all(question: Question, count: int, payloads: Any) -> str:
        if not payloads:
            return ""
        if len(payloads) > limits.batch_photos:
            raise UserError(
                f"{len(payloads):,} photos is past the limit of {limits.batch_photos:,}: send "
                "fewer, or use 'czsl predict' on the folder."
            )
        uploads = [Upload.of(payload) for payload in payloads]
        rows = list(_predict_each(question, uploads, question.service.top_k(count)))
        link = download_link("Download the CSV", "predictions.csv", predictions_csv(rows))
        return stack(_many(rows), link)

    panel.show(answer, _predict, [top_k])
    panel.show(results, predict_all, [top_k, files], slow="Predicting", concurrency_limit=1)


def _predict(question: Question, top_k: int) -> Markup:
    return _answer(question.rank().top(question.service.top_k(top_k)))


def _predict_each(
    question: Question, uploads: list[Upload], top_k: int
) -> Iterator[tuple[str, Prediction | str]]:
    service, predictor, words = question.service, question.predictor, question.words
    for start in range(0, len(uploads), _AT_ONCE):
        batch, photos, faults = uploads[start : start + _AT_ONCE], {}, {}
        for upload in batch:
            try:
                photos[upload] = service.photos.open(upload)
            except UserError as error:
                faults[upload] = service.describe(error)
        zero_gpu.prepare(list(photos.values()), predictor.model.backbone)
        for upload in batch:
            yield (
                upload.name,
                faults.get(upload) or predictor.predict(photos[upload], top_k, **words),
            )


def _answer(prediction: Prediction) -> Markup:
    return stack(
        tag(
            "div",
            answers.headline(prediction.pairs[0]),
            note(f"Chosen among {answers.candidates(prediction)}."),
        ),
        card(None, _pairs(prediction.pairs), answers.legend(), note(_BRANCHES)),
        columns(
            card("Attributes", answers.word_bars(prediction.attributes, "attribute")),
            card("Objects", answers.word_bars(prediction.objects, "object")),
        ),
    )


def _pairs(pairs: list[PairScore]) -> Markup:
    """A bar for each pair and, beside it or on a phone below it, each branch's own score."""
    branches = list(dict.fromkeys(chain(*(pair.branches for pair in pairs))))

    def scores(pair: PairScore) -> Iterator[Markup]:
        for branch in branches:
            score = pair.branches.get(branch)
            shade = f"--shade:{score or 0:.2f}"
            yield tag(
                "span", "–" if score is None else percent(score), data_branch=branch, style=shade
            )

    heading = tag(".branches", *(tag("span", branch) for branch in branches))
    rows = (tag(".pair", answers.pair_bars([p]), tag(".branches", *scores(p))) for p in pairs)
    return tag(
        ".pairs",
        tag(
            ".pair.heading", tag("h3", "Pairs"), tag("div", tag("h3", "Each branch alone"), heading)
        ),
        *rows,
    )


def _many(rows: list[tuple[str, Prediction | str]]) -> Markup:
    def cells(name: str, answer: Prediction | str) -> list[object]:
        if isinstance(answer, str):
            return [name, tag("span.fault", answer), ""]
        best = answer.pairs[0]
        named = join([answers.words(answers.pair_of(best)), " ", answers.mark_of(best)])
        return [name, named, percent(best.score)]

    return table(["Photo", "Best pair", "Score"], (cells(*row) for row in rows), "words")
