"""Predict: the best pairs for the photo, or for many photos at once."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.models.model import Model
from czsl_core.prediction import PairScore, Prediction
from czsl_core.ui.components import answers, confidence, glossary, reasons
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    columns,
    join,
    lead,
    note,
    notice,
    percent,
    stack,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.service import MAX_TOP_K
from czsl_core.ui.tabs import many_photos

TOP_K = 5


def build(panel: PhotoPanel) -> None:
    html(lead("The model names the object in the photo and its attribute."))
    headline, details = _predict(panel.opening, TOP_K, None)
    answer = html(headline, elem_id="answer")
    # The controls stand above the lists, so that they stay in place when the lists grow.
    with gr.Row():
        top_k = gr.Slider(
            1, MAX_TOP_K, TOP_K, step=1, label="Predictions to list", buttons=[], scale=2
        )
        min_score = gr.Textbox(
            label="Confidence threshold (%)", placeholder="The model’s own", max_lines=1
        )
    panel.show(answer, _predict, [top_k, min_score], also=[html(details, elem_id="ranking")])
    with gr.Accordion("Many photos at once", open=False):
        many_photos.build(panel, min_score)


def _predict(question: Question, top_k: Any, min_percent: Any) -> tuple[Markup, Markup]:
    service, predictor, model = question.service, question.predictor, question.predictor.model
    count, min_score = service.top_k(top_k), service.min_score(min_percent)
    ranking = question.rank(min_score=min_score)
    prediction = ranking.top(count)
    trade_off = prediction.vocabulary == "model" and predictor.trade_off(min_score)
    verdict = tag("b", "Confident. " if prediction.sure else "Not confident. ")
    headline = stack(
        tag(
            "div",
            _headline(prediction, model),
            answers.description(prediction),
            note(
                tag("b", model.name),
                f" chose among {answers.candidates(prediction)}.",
                f" On held-out photos, {trade_off[0].lower()}{trade_off[1:]}"
                if trade_off
                else None,
            ),
        ),
        notice(
            join([verdict, confidence.explain(ranking, question.photo)]),
            "info" if prediction.sure else "warning",
        ),
    )
    return headline, stack(
        card(
            None,
            _pairs(prediction.pairs, model),
            answers.legend() if model.trained else None,
            glossary.about_branches(prediction.pairs[0].branches),
        ),
        _fields(prediction, predictor.task.field_names(model)[1]),
        reasons.breakdown(ranking, prediction.pairs),
        columns(
            card("Attributes", answers.word_bars(prediction.attributes, "attribute")),
            card("Objects", answers.word_bars(prediction.objects, "object")),
        ),
    )


def _fields(prediction: Prediction, names: list[str]) -> Markup | None:
    def bar(name: str) -> Markup:
        said = prediction.fields[name]
        doubt = None if said.sure else tag("span.mark.unsure", "not confident")
        return answers.bar(join([f"{name}: {', '.join(said.guesses)} ", doubt]), said.score)

    bars = [bar(name) for name in names if name in prediction.fields]
    return card("Fields", *bars) if bars else None


def _headline(prediction: Prediction, model: Model) -> Markup:
    best = prediction.pairs[0]
    return tag(
        ".headline",
        tag("h2", answers.words(answers.pair_of(best))),
        tag("span.confidence", percent(best.score)),
        answers.mark_of(best, model),
    )


def _pairs(pairs: list[PairScore], model: Model) -> Markup:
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
    rows = (
        tag(".pair", answers.pair_bars([p], model), tag(".branches", *scores(p))) for p in pairs
    )
    return tag(
        ".pairs",
        tag(
            ".pair.heading", tag("h3", "Pairs"), tag("div", tag("h3", "Each branch alone"), heading)
        ),
        *rows,
    )
