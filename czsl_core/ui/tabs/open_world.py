"""Open world: the filter's thresholds, and what they keep."""

import json
from functools import partial
from math import inf
from typing import Any

import gradio as gr
import numpy as np
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.evaluation import plots
from czsl_core.ranking import Ranking
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.markup import (
    NOTHING,
    card,
    chart,
    columns,
    lead,
    meter,
    note,
    notice,
    percent,
    progress_bar,
    stack,
    tag,
)
from czsl_core.ui.components.pair_grid import State, pair_grid
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.sliders import FilterSliders
from czsl_core.ui.state.typed_pairs import find_pair
from czsl_core.vocabulary import Pair

_LISTED, _JUST_DROPPED = 5, 6
_MEANINGS = {
    "plausibility": "How common the attribute is for the object. Raise this to drop absurd pairs.",
    "similarity": "A pair stays if it is like those seen in training. Raise this to drop more.",
    "specificity": "A pair goes if its attribute says too little about its object…",
    "frequency": "An unseen pair stays if adapting estimated at least this many photos of it.",
}
_LEAD = "Any attribute may go with any object, so a filter drops the pairs that make no sense."
_NOTHING_TO_JUDGE = (
    "There is no threshold to move: each pair of these words was seen in training, or has a word "
    "that this filter cannot judge. Choose other words, or another filter."
)
_ONLY_SEEN = "This drops every unseen pair that the filter can judge, so it cannot name those."


def build(panel: PhotoPanel) -> None:
    html(lead(_LEAD))
    slider = partial(gr.Slider, buttons=[], visible=False, min_width=220, scale=3)
    kind = gr.Radio(label="Filter", visible=False, elem_classes="segmented")
    with gr.Row(elem_id="thresholds"):
        low = slider(label="Threshold", elem_id="low-threshold")
        high = slider(label="High threshold", info="…or too much.", elem_id="high-threshold")
        reset = gr.Button("Reset", visible=False, min_width=70, scale=0)
    outcome = html(progress_bar("Scoring the pairs"), elem_id="filtered")
    looked_up = gr.Textbox(label="Look up a pair", placeholder="wet dog, then Enter", max_lines=1)
    grid, curve = html(elem_id="pair-grid"), html(elem_id="threshold-curve")

    # The views read what the visitor chose, and never the controls, which their replies set.
    chosen = hidden_text()
    choose = "(model, kind, low, high) => JSON.stringify({model, kind, low, high})"
    # Leaving the number box, which clamps its value to the slider's range, is a release.
    moves = [low.input, high.input, low.release, high.release]
    gr.on(moves, None, [panel.model, kind, low, high], chosen, js=choose)
    kind.input(
        None, [panel.model, kind], chosen, js="(model, kind) => JSON.stringify({model, kind})"
    )
    reset.click(None, None, chosen, js="() => ''")
    panel.show(outcome, _show, [chosen, looked_up], also=[grid, kind, low, high, reset])
    panel.show(curve, _curve, [chosen])  # On its own, so that no answer waits for a plot.


def _thresholds(question: Question, chosen: str) -> FilterSliders:
    """What was chosen for another model does not apply to this one."""
    choice = json.loads(chosen or "{}")
    own = choice if choice.get("model") == question.model else {}
    return FilterSliders(question.predictor, question.rank(), own)


def _show(question: Question, chosen: str, looked_up: str | None) -> tuple:
    thresholds = _thresholds(question, chosen)
    ranking, (low, high) = thresholds.usual, thresholds.applied
    if thresholds.chosen:
        ranking = question.rank(filter=thresholds.kind, low=-inf if low is None else low, high=high)
    unfiltered = ranking if ranking.kept.all() else question.rank(filter="none")
    return (
        _outcome(thresholds, ranking, unfiltered),
        _grid(thresholds, ranking, (looked_up or "").strip()),
        *_controls(thresholds),
    )


def _controls(thresholds: FilterSliders) -> list[Any]:
    (least, most, places), (low, high) = thresholds.span, thresholds.values
    kind, kinds, movable = thresholds.kind, thresholds.kinds, bool(thresholds.judged.any())

    def slider(value: float, **more: Any) -> Any:
        shown: dict = {"minimum": min(least, value), "maximum": max(most, value)}
        if "low" not in thresholds.chosen:  # Otherwise the visitor may still be typing it.
            shown["value"] = value
        return gr.update(**shown, step=10.0**-places, visible=movable, **more)

    label = "Low threshold" if thresholds.is_two_sided else f"{kind.capitalize()} threshold"
    return [
        gr.update(choices=[(k.capitalize(), k) for k in kinds], value=kind, visible=len(kinds) > 1),
        slider(low, label=label, info=_MEANINGS[kind]),
        gr.update(visible=False) if high is None else slider(high),
        gr.update(visible=movable, interactive=bool(thresholds.chosen)),
    ]


def _applied(thresholds: FilterSliders, ranking: Ranking) -> str:
    low, high = thresholds.applied
    bounds = "at its lowest" if low is None else f"at {low}"
    bounds += "" if high is None else f", and at most {high}"
    setting = f"the {thresholds.kind} filter {bounds}"
    if thresholds.chosen:
        same = np.array_equal(ranking.kept, thresholds.usual.kept)
        predict = "the same pairs" if same else f"{thresholds.usual.kept.sum():,}"
        return f"With {setting}. Predict keeps {predict}."
    usual = {"none": "no pair is dropped", "known": "only the pairs seen in training"}
    return f"As in Predict: {usual.get(thresholds.usual_kind, setting)}."


def _outcome(thresholds: FilterSliders, ranking: Ranking, unfiltered: Ranking) -> Markup:
    model, vocabulary, kept = ranking.grid.model, ranking.grid.vocabulary, ranking.kept
    left = [
        f"{pair.name} {percent(pair.score)}"
        for pair in unfiltered.top(_LISTED).pairs
        if not kept[vocabulary.ids([answers.pair_of(pair)])[0]]
    ]
    last = vocabulary.pairs(thresholds.last_dropped(kept, _JUST_DROPPED))
    caution = None
    if not thresholds.judged.any():
        caution = notice(_NOTHING_TO_JUDGE, "info")
    elif thresholds.chosen and not kept[thresholds.judged].any():
        caution = notice(_ONLY_SEEN, "warning")
    return stack(
        caution,
        columns(
            card(
                f"{model.name}’s answers among the kept pairs",
                answers.pair_bars(ranking.top(_LISTED).pairs, model),
            ),
            card(
                "Pairs kept",
                tag("p.count", tag("strong", f"{kept.sum():,}"), f" of {len(kept):,}"),
                meter(float(kept.mean())),
                note(_applied(thresholds, ranking)),
                tag("h3", f"Dropped from this photo’s top {_LISTED}"),
                _chips(left, "left-the-top"),
                tag("h3", "Dropped by the narrowest margin"),
                _chips([" ".join(pair) for pair in last], "just-dropped"),
            ),
        ),
    )


def _chips(names: list[str], kind: str) -> Markup:
    chips = [tag("span.chip", name) for name in names]
    return tag(f".chips.{kind}", *chips) if chips else note("None.")


def _grid(thresholds: FilterSliders, ranking: Ranking, looked_up: str) -> Markup:
    vocabulary, filter = ranking.grid.vocabulary, thresholds.filter
    states = np.select(
        [~ranking.kept, filter.seen, ~thresholds.judged],
        [State.DROPPED, State.SEEN, State.NOT_JUDGED],
        State.KEPT,
    )
    marked: dict[str, Pair] = {"answer": answers.pair_of(ranking.top(1).pairs[0])}
    found = None
    if looked_up:
        try:
            marked["looked-up"] = pair = find_pair(looked_up, vocabulary)
        except UserError as error:
            found = notice(str(error), "warning")
        else:
            (at,), rank = vocabulary.ids([pair]), ranking.position(pair)
            said = f"“{' '.join(pair)}” is {State(states[at]).label}."
            if thresholds.judged[at]:
                said += f" Its {thresholds.kind} is {filter.values[at]:.{thresholds.span[2] + 1}f}."
            found = notice(said + (f" It ranks {rank:,} for this photo." if rank else ""), "info")
    return stack(
        found, card("Every attribute with every object", pair_grid(vocabulary, states, marked))
    )


def _curve(question: Question, chosen: str) -> Markup:
    try:
        thresholds = _thresholds(question, chosen)
        if thresholds.record is None or not thresholds.judged.any():
            return NOTHING
    except UserError:  # The view above says why.
        return NOTHING
    return card(
        "What the threshold does to accuracy",
        chart(plots.threshold_curve(thresholds.record, *thresholds.values), "AUC by threshold"),
        note(
            "Measured on the model’s validation photos and its own words. AUC sums up the accuracy "
            "on seen and unseen pairs; higher is better."
        ),
    )
