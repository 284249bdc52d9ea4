"""Open world: the filter's thresholds, and what they keep."""

import json
from functools import partial
from math import exp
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
from czsl_core.ui.state.names import pair_name
from czsl_core.ui.state.sliders import FilterSliders
from czsl_core.ui.state.typed_pairs import find_pair
from czsl_core.vocabulary import Pair

_LISTED, _JUST_DROPPED = 5, 6
_MEANINGS = {
    "plausibility": "The unseen pairs whose attribute is least likely for their object go first.",
    "similarity": "An unseen pair stays if the cosine similarity of its words to those of a "
    "seen pair reaches this.",
    "specificity": "Specificity is how much an attribute says about an object. An unseen pair is "
    "dropped below this.",
    "frequency": "An unseen pair stays if adapting estimated at least this many photos of it.",
}
_WITHOUT_THRESHOLDS = {"none": "no pair is dropped", "known": "only the seen pairs are kept"}
_RAREST = 1e-6
_LEAD = (
    "In the open world, any attribute may go with any object, so a filter can drop the pairs that "
    "make no sense. What you set here does not change the other tabs."
)
_NOTHING_TO_JUDGE = (
    "There is no threshold to move: each pair of these words was seen in training, or has a word "
    "that this filter cannot judge. Choose other words, or another filter."
)
_ONLY_SEEN = "This drops every unseen pair that the filter can judge, so none can be predicted."


def build(panel: PhotoPanel) -> None:
    html(lead(_LEAD))
    slider = partial(gr.Slider, buttons=[], visible=False, min_width=220, scale=3)
    kind = gr.Radio(label="Filter", visible=False, elem_classes="segmented")
    with gr.Row(elem_id="thresholds"):
        low = slider(label="Threshold", elem_id="low-threshold")
        high = slider(
            label="High threshold", info="It is also dropped above this.", elem_id="high-threshold"
        )
        reset = gr.Button("Reset", visible=False, min_width=70, scale=0)
    outcome = html(progress_bar("Scoring the pairs"), elem_id="filtered")
    looked_up = gr.Textbox(label="Look up a pair", placeholder="wet dog, then Enter", max_lines=1)
    grid, curve = html(elem_id="pair-grid"), html(elem_id="threshold-curve")

    # The views read what the visitor chose, and never the controls, which their replies set.
    chosen = hidden_text()
    choose = "(kind, low, high) => JSON.stringify({kind, low, high})"
    # Leaving the number box, which clamps its value to the slider's range, is a release.
    moves = [low.input, high.input, low.release, high.release]
    gr.on(moves, None, [kind, low, high], chosen, js=choose)
    kind.input(None, kind, chosen, js="(kind) => JSON.stringify({kind})")
    gr.on([reset.click, panel.model.change], None, None, chosen, js="() => ''")
    panel.show(outcome, _show, [chosen, looked_up], also=[grid, kind, low, high, reset])
    panel.show(curve, _curve, [chosen])  # On its own, so that no answer waits for a plot.


def _thresholds(question: Question, chosen: str) -> FilterSliders:
    return FilterSliders(question.predictor, question.rank(), json.loads(chosen or "{}"))


def _show(question: Question, chosen: str, looked_up: str | None) -> tuple:
    thresholds = _thresholds(question, chosen)
    ranking, (low, high) = thresholds.usual, thresholds.values
    if thresholds.chosen:
        ranking = question.rank(filter=thresholds.kind, low=low, high=high)
    unfiltered = ranking if ranking.kept.all() else question.rank(filter="none")
    return (
        _outcome(thresholds, ranking, unfiltered),
        _grid(thresholds, ranking, (looked_up or "").strip()),
        *_controls(thresholds),
    )


def _controls(thresholds: FilterSliders) -> list[Any]:
    (least, most, places), (low, high) = thresholds.span, thresholds.positions
    kind, kinds, movable = thresholds.kind, thresholds.kinds, bool(thresholds.judged.any())

    def slider(value: float, **more: Any) -> Any:
        shown: dict = {"minimum": min(least, value), "maximum": max(most, value)}
        if "low" not in thresholds.chosen:  # Otherwise the visitor may still be typing it.
            shown["value"] = value
        return gr.update(**shown, step=10.0**-places, visible=movable, **more)

    label = "Low threshold" if thresholds.is_two_sided else f"{kind.capitalize()} threshold"
    if thresholds.is_in_percent:
        label = "Implausible pairs to drop (%)"
    return [
        gr.update(choices=[(k.capitalize(), k) for k in kinds], value=kind, visible=len(kinds) > 1),
        slider(low, label=label, info=_MEANINGS[kind]),
        gr.update(visible=False) if high is None else slider(high),
        gr.update(visible=movable, interactive=bool(thresholds.chosen)),
    ]


def _readable(thresholds: FilterSliders, value: float) -> str:
    """Plausibility is stored as the logarithm of the attribute's probability for the object."""
    if not thresholds.is_in_percent:
        return f"{value:.{thresholds.span[2] + 1}f}"
    return f"{100 * exp(value):.2g}%" if exp(value) > _RAREST else f"under {_RAREST:.4%}"


def _applied(thresholds: FilterSliders, ranking: Ranking) -> str:
    (low, high), kind = thresholds.values, thresholds.kind
    if not thresholds.chosen and thresholds.usual_kind in _WITHOUT_THRESHOLDS:
        return f"As in Predict, {_WITHOUT_THRESHOLDS[thresholds.usual_kind]}."
    bounds = f"at least {low}" if high is None else f"between {low} and {high}"
    rule = f"an unseen pair is kept if its {kind} is {bounds}."
    if ranking.kept.all():
        rule = "every pair is kept."
    elif thresholds.is_in_percent:
        rule = (
            "an unseen pair is dropped if the estimated probability of its attribute, given its "
            f"object, is below the threshold, which is {_readable(thresholds, low)}."
        )
    if not thresholds.chosen:
        return f"As in Predict, {rule}"
    same = np.array_equal(ranking.kept, thresholds.usual.kept)
    predict = "the same pairs" if same else f"{thresholds.usual.kept.sum():,}"
    flags = f"--filter {kind} --low={low}" + ("" if high is None else f" --high={high}")
    return f"Here {rule} The Predict tab keeps {predict}. On the command line, this is {flags}."


def _outcome(thresholds: FilterSliders, ranking: Ranking, unfiltered: Ranking) -> Markup:
    model, vocabulary, kept = ranking.grid.model, ranking.grid.vocabulary, ranking.kept
    left = [
        f"{answers.name_of(pair)} {percent(pair.score)}"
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
                f"{model.name}’s predictions among the kept pairs",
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
                _chips([pair_name(pair) for pair in last], "just-dropped"),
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
            said = f"“{pair_name(pair)}” is {State(states[at]).label}."
            if thresholds.judged[at]:
                said += (
                    f" Its {thresholds.kind} is {_readable(thresholds, float(filter.values[at]))}."
                )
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
