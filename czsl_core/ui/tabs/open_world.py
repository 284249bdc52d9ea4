"""Open world: the filter's thresholds, and what they keep."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import gradio as gr
import numpy as np
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.evaluation import plots
from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.scoring.filters import Filter, available_filters
from czsl_core.scoring.scorer import Ids
from czsl_core.ui.components import answers
from czsl_core.ui.components import pair_grid as grid
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    chart,
    columns,
    lead,
    meter,
    note,
    notice,
    stack,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.vocabulary import Vocabulary

_LISTED, _JUST_DROPPED, _SLIDER_STEPS = 5, 8, 100
_MEANINGS = {
    "similarity": "A pair stays if it is like the pairs seen in training. Raise it to drop more.",
    "specificity": "A pair goes if its attribute says too little about its object…",
}
_HIGH_MEANING = "…or too much."


@dataclass(frozen=True)
class FilterView:
    """One filter on the words of one question, and the span of its sliders."""

    question: Question
    asked: str

    @cached_property
    def kinds(self) -> tuple[FilterKind, ...]:
        return available_filters(self.question.predictor.model)

    @cached_property
    def kind(self) -> FilterKind:
        return next((kind for kind in self.kinds if kind == self.asked), self.kinds[-1])

    @cached_property
    def vocabulary(self) -> Vocabulary:
        question = self.question
        return question.predictor.choose_vocabulary(question.photo, **question.words)[1]

    @cached_property
    def filter(self) -> Filter:
        return self.question.predictor.filter(self.kind, self.vocabulary)

    @property
    def record(self) -> FilterRecord | None:
        return self.question.predictor.model.record.filters.get(self.kind)

    @cached_property
    def span(self) -> tuple[float, float, int]:
        """The sliders' ends, just outside every unseen pair's value, and their decimal places."""
        values = self.filter.values[~self.filter.seen]
        if np.isnan(values).all():
            raise UserError("These words make no unseen pair that a filter can judge: add some.")
        marks = [np.nanmin(values), np.nanmax(values), *self._chosen]
        least, most = (float(end(m for m in marks if m is not None)) for end in (min, max))
        places = math.ceil(-math.log10(max(most - least, 1e-3) / _SLIDER_STEPS))
        step = 10.0**-places
        return round(least - step, places), round(most + step, places), places

    @property
    def _chosen(self) -> tuple[float | None, float | None]:
        return (self.record.chosen.low, self.record.chosen.high) if self.record else (None, None)

    @property
    def start(self) -> list[float]:
        """Where the sliders stand for the validated thresholds."""
        *ends, places = self.span
        pairs = zip(self._chosen, ends, strict=True)
        return [end if chosen is None else round(chosen, places) for chosen, end in pairs]

    def thresholds(self, low: Any, high: Any) -> tuple[float, float]:
        """A slider at its start means the validated value itself, and not its rounding."""
        given = low, high if self.kind == "specificity" else None
        exact = (
            float(at) if at not in (None, start) else start if chosen is None else chosen
            for at, start, chosen in zip(given, self.start, self._chosen, strict=True)
        )
        low, high = exact
        return low, high if self.kind == "specificity" else math.inf


def build(panel: PhotoPanel) -> None:
    html(
        lead(
            "Any attribute may go with any object, so a filter drops the pairs that make no sense."
        )
    )
    with gr.Row():
        kind = gr.Radio(
            [("Specificity", "specificity"), ("Similarity", "similarity")],
            value="specificity",
            label="Filter",
            visible=False,
            elem_classes="segmented",
            min_width=600,
        )
        low = gr.Slider(label="Threshold", buttons=[], min_width=260, elem_id="low-threshold")
        high = gr.Slider(
            label="High threshold",
            info=_HIGH_MEANING,
            buttons=[],
            visible=False,
            min_width=260,
            elem_id="high-threshold",
        )
    result, curve = html(elem_id="filtered"), html(elem_id="threshold-curve")
    gr.Button("Back to the validated threshold")
    inputs = [kind, low, high]

    panel.show(result, _settle, inputs, also=[curve])


def _start(question: Question, kind: str) -> tuple:
    gauge = FilterView(question, kind)
    (least, most, places), (low, high) = gauge.span, gauge.start
    slider = partial(gr.update, minimum=least, maximum=most, step=10.0**-places)
    both = gauge.kind == "specificity"
    label = "Low threshold" if both else "Similarity threshold"
    return (
        *_settle(question, kind, low, high),
        gr.update(visible=len(gauge.kinds) > 1),
        slider(value=low, label=label, info=_MEANINGS[gauge.kind]),
        slider(value=high, visible=both),
    )


def _move(question: Question, kind: str, low: Any, high: Any) -> Markup:
    gauge = FilterView(question, kind)
    return _outcome(gauge, *gauge.thresholds(low, high), embed=False)


def _settle(question: Question, kind: str, low: Any, high: Any) -> tuple[Markup, Markup]:
    gauge = FilterView(question, kind)
    thresholds = gauge.thresholds(low, high)
    return _outcome(gauge, *thresholds, embed=True), _curve(gauge, *thresholds)


def _outcome(gauge: FilterView, low: float, high: float, *, embed: bool) -> Markup:
    vocabulary = gauge.vocabulary
    ranking = gauge.question.rank(filter=gauge.kind, low=low, high=high, embed=embed)
    prediction, kept, seen = ranking.top(_LISTED), ranking.kept, gauge.filter.seen
    latest = _just_dropped(gauge.filter, kept, low, high)
    states = np.where(seen, grid.SEEN, np.where(kept, grid.KEPT, grid.DROPPED)).astype(np.uint8)
    states[latest] = grid.JUST_DROPPED
    best = answers.pair_of(prediction.pairs[0])
    only_seen = "This keeps only the pairs seen in training, so no new one can be named: widen it."
    chips = [tag("span.chip", " ".join(pair)) for pair in vocabulary.pairs(latest)]
    return stack(
        None if (kept & ~seen).any() else notice(only_seen, "warning"),
        columns(
            card(
                "Answers among the kept pairs",
                answers.pair_bars(prediction.pairs),
                note("Rough scores, until the slider rests.") if ranking.provisional else None,
            ),
            card(
                "Pairs kept",
                tag("p.count", tag("strong", f"{kept.sum():,}"), f" of {len(kept):,}"),
                meter(float(kept.mean())),
                tag("h3", "Just dropped"),
                tag(".chips", *chips) if chips else note("Nothing yet."),
            ),
        ),
        card("Every attribute with every object", grid.pair_grid(vocabulary, states, best)),
    )


def _just_dropped(filter: Filter, kept: np.ndarray, low: float, high: float) -> Ids:
    """The last to go, which are the dropped pairs nearest a threshold."""
    dropped = np.flatnonzero(~kept)
    distance = np.maximum(low - filter.values[dropped], filter.values[dropped] - high)
    count = min(_JUST_DROPPED, len(dropped))
    nearest = np.argpartition(distance, count - 1)[:count] if count else dropped
    return dropped[nearest[distance[nearest].argsort()]]


def _curve(gauge: FilterView, low: float, high: float) -> Markup:
    if gauge.record is None:
        return note("This model was not validated with this filter, so there is no curve of AUC.")
    figure = plots.threshold_curve(gauge.record, low, high if math.isfinite(high) else None)
    return card(
        "What the threshold does to accuracy",
        chart(figure, "Validation AUC against the threshold"),
        note(
            "Measured on the model’s validation photos and its own words. AUC sums up the accuracy "
            "on seen and unseen pairs; higher is better."
        ),
    )
