"""Predict: the best pairs for the photo, or for many photos at once."""

from collections.abc import Iterator
from itertools import chain

import gradio as gr
from markupsafe import Markup

from czsl_core.models.model import Model
from czsl_core.prediction import PairScore, Prediction
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import card, columns, lead, note, percent, stack, tag
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.service import MAX_TOP_K
from czsl_core.ui.tabs import many_photos

TOP_K = 5
_BRANCHES = (
    "A branch is a part of the model that judges the whole pair, the attribute or the object. "
    "The bar combines them."
)


def build(panel: PhotoPanel) -> None:
    html(lead("What the photo shows, as an attribute and an object, with the runners-up."))
    answer = html(_predict(panel.opening, TOP_K), elem_id="answer")
    top_k = gr.Slider(1, MAX_TOP_K, TOP_K, step=1, label="Answers to list", buttons=[])
    panel.show(answer, _predict, [top_k])
    with gr.Accordion("Many photos at once", open=False):
        many_photos.build(panel)


def _predict(question: Question, top_k: int) -> Markup:
    count, predictor = question.service.top_k(top_k), question.predictor
    prediction, model = predictor.predict(question.photo, count, **question.words), predictor.model
    return stack(
        tag(
            "div",
            _headline(prediction, model),
            answers.description(prediction),
            note(tag("b", model.name), f" chose among {answers.candidates(prediction)}."),
        ),
        card(
            None,
            _pairs(prediction.pairs, model),
            answers.legend() if model.trained else None,
            note(_BRANCHES),
        ),
        columns(
            card("Attributes", answers.word_bars(prediction.attributes, "attribute")),
            card("Objects", answers.word_bars(prediction.objects, "object")),
        ),
    )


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
