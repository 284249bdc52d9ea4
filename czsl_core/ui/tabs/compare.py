"""Compare: several models on the same photo."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.answers import Tally
from czsl_core.models.lookup import SHOE_MODELS
from czsl_core.models.model import Model
from czsl_core.photo import Photo
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.ui.components import answers, confidence, glossary, reasons
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.markup import (
    Tone,
    card,
    columns,
    join,
    lead,
    note,
    notice,
    points,
    progress_bar,
    stack,
    table,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.models import label
from czsl_core.ui.state.names import pair_name
from czsl_core.ui.state.verdicts import Verdict, judge
from czsl_core.vocabulary import Pair

_LISTED = 3
_HEADINGS = ("Accuracy", "Seen pairs", "Unseen pairs", "AUC", "Open AUC")
_SAME_BACKBONE = (
    "These cards all show the zero-shot prediction, since no model was trained on its words. "
    "Choose the models’ own vocabulary to compare what they learned."
)
_NONE_JUDGED = "No model is judged, because none has the words of the true pair."
_FIGURES_MEANING = (
    "All are percentages. Accuracy is how often the top-1 prediction was right, and is also given "
    "for pairs with training photos (seen) and without (unseen). AUC is the papers’ summary of "
    "both, among the dataset’s pairs. Open AUC, where it was measured, is the same among all pairs "
    "of its words. Only figures from the same data can be compared."
)
_TYPED_FOR = "(photo, box, text) => JSON.stringify({photo, box, text})"


@dataclass(frozen=True)
class ModelAnswer:
    ranking: Ranking
    typed_truth: str
    lender: Model | None = None
    """The model whose candidates it chose among, if it has no vocabulary of its own."""

    @property
    def model(self) -> Model:
        return self.ranking.grid.model

    @cached_property
    def prediction(self) -> Prediction:
        return self.ranking.top(_LISTED)

    @property
    def best(self) -> Pair:
        return answers.pair_of(self.prediction.pairs[0])

    @property
    def is_backbones(self) -> bool:
        grid = self.ranking.grid
        return not (self.model.trained and grid.is_learned(grid.vocabulary.ids([self.best]))[0])

    @cached_property
    def verdict(self) -> Verdict | None:
        return judge(self.ranking, self.typed_truth) if self.typed_truth else None


def build(panel: PhotoPanel) -> None:
    registry = panel.frame.service.registry
    siblings = SHOE_MODELS if registry.first in SHOE_MODELS else ("baseline", "cams")
    usual = [name for name in siblings if name in registry.names]
    html(lead("Compare several models on the same photo, and see why their predictions differ."))
    with gr.Row():
        models = panel.frame.model_picker(
            gr.CheckboxGroup,
            value=list(dict.fromkeys([*usual, registry.first])),
            label="Models",
            scale=2,
            min_width=280,
        )
        truth = gr.Textbox(label="True pair (optional)", placeholder="sliced orange", max_lines=1)
    glossary.explain_chosen_models(panel.frame, models)
    result, typed = html(progress_bar("Asking the models"), elem_id="comparison"), hidden_text()
    # A true pair belongs to the photo and the box that it was typed for.
    gr.on([truth.submit, truth.blur], None, [panel.key, panel.box, truth], typed, js=_TYPED_FOR)
    gr.on([panel.key.change, panel.box.change], None, None, [truth, typed], js="() => ['', '']")
    panel.show(result, _compare, [models, typed])


def _compare(question: Question, names: list[str], typed: str) -> Markup:
    truth = json.loads(typed or "{}")
    is_current = (truth.get("photo"), truth.get("box")) == (question.key, question.box)
    everyone = ask_each(question, names, (truth["text"] or "").strip() if is_current else "")
    cards = (_card(answer, everyone, question.photo) for answer in everyone)
    return stack(*_verdicts(everyone), columns(*cards), _figures(everyone))


def ask_each(question: Question, names: list[str], truth: str) -> list[ModelAnswer]:
    """The models answer in the order of the page's list, whichever was ticked first.

    Zero-shot has no vocabulary of its own. It borrows that of the last model that uses its own,
    since the list ends with the most specialised models and the visitor's.
    """
    if not names:
        raise UserError("No model is ticked: tick two to compare them.")
    place = {name: at for at, (_, name) in enumerate(question.service.choices(question.token))}
    everyone: list[ModelAnswer] = []
    for name in sorted(set(names), key=lambda name: (name == ZERO_SHOT, place.get(name, 0))):
        asked = replace(question, model=name)
        lenders = [each for each in everyone if each.prediction.vocabulary == "model"]
        if name == ZERO_SHOT and lenders:
            ranking = asked.predictor.rank(asked.photo, among=lenders[-1].ranking.candidates)
            everyone.append(ModelAnswer(ranking, truth, lenders[-1].model))
        else:
            everyone.append(ModelAnswer(asked.rank(), truth))
    return everyone


def _named(everyone: list[ModelAnswer], outcome: str) -> list[str]:
    return [
        each.model.name for each in everyone if each.verdict and each.verdict.outcome == outcome
    ]


def _are(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last} are" if others else f"{last} is"


def _verdicts(everyone: list[ModelAnswer]) -> Iterator[Markup]:
    """Only right answers are green: models can agree on a wrong one."""
    right, wrong, unjudged = (_named(everyone, each) for each in ("right", "wrong", "not judged"))
    tone: Tone = "warning" if right and wrong else "good" if right else "wrong"
    if is_judged := bool(right or wrong):
        outcomes = ((right, "right"), (wrong, "wrong"), (unjudged, "not judged"))
        yield notice(" ".join(f"{_are(who)} {outcome}." for who, outcome in outcomes if who), tone)
    elif unjudged:
        yield notice(_NONE_JUDGED, "warning")
    if len(everyone) == 1:
        yield notice(f"Tick another model to compare with {everyone[0].model.name}.", "info")
    elif all(answer.is_backbones for answer in everyone):
        yield notice(_SAME_BACKBONE, "info")
    elif len({answer.best for answer in everyone}) > 1:
        yield notice("The top-1 predictions differ. Each card gives the main reason.", "info")
    elif not is_judged:
        agreed = tag("b", pair_name(everyone[0].best))
        yield notice(join(["The models agree: ", agreed, "."]), "info")


def _card(answer: ModelAnswer, everyone: list[ModelAnswer], photo: Photo) -> Markup:
    other = next((each.best for each in everyone if each.best != answer.best), None)
    verdict, prediction = answer.verdict, answer.prediction
    kind = verdict.outcome.replace(" ", "-") if verdict else ""
    whose = f"{answer.lender.name}’s vocabulary" if answer.lender else ""
    return tag(
        f"section.card.model-answer.{kind}",
        tag("h3", answer.model.name, verdict and tag(f"span.mark.{kind}", verdict.outcome)),
        tag(".headline", tag("h2", answers.words(answer.best)), answers.doubt(prediction)),
        answers.description(prediction),
        tag("p.truth", verdict.reason) if verdict else None,
        answers.pair_bars(prediction.pairs, answer.model),
        tag("p.cause", reasons.cause(answer.ranking, answer.best, other)) if other else None,
        note(
            f"It chose among {answers.candidates(prediction, whose)}. ",
            confidence.explain(answer.ranking, photo),
        ),
    )


def _accuracy(tally: Tally | None, model: Model) -> float | None:
    if not tally:
        return None
    right = tally.right if model.trained else tally.zero_shot_right
    return None if right is None else right / tally.photos


def _measured(answer: ModelAnswer) -> tuple[str, dict[str, float | None]]:
    """The method and the data, and each figure. Zero-shot's were measured beside its lender's."""
    model = answer.model
    record, prefix = (
        (model.record, "") if model.trained else ((answer.lender or model).record, "zero-shot ")
    )
    tallies = {"Accuracy": record.held_out}
    if record.first_answers:
        tallies = {
            "Seen pairs": record.first_answers.trained,
            "Unseen pairs": record.first_answers.new,
        }
    figures = {heading: _accuracy(tally, model) for heading, tally in tallies.items()}
    for world, heading in (("closed", "AUC"), ("open", "Open AUC")):
        figures[heading] = record.validation.get(prefix + world, {}).get("auc")
    method = label(model.record.method)
    return f"{method} on {record.dataset}" if record.dataset else method, figures


def _figures(everyone: list[ModelAnswer]) -> Markup | None:
    measured = [_measured(answer) for answer in everyone]
    headings = [h for h in _HEADINGS if any(own.get(h) is not None for _, own in measured)]
    rows = [
        [join([answer.model.name, tag("small", dataset)]), *(points(own.get(h)) for h in headings)]
        for answer, (dataset, own) in zip(everyone, measured, strict=True)
    ]
    if not headings:
        return None
    return card(
        "Measured on each model’s held-out photos",
        table(["Model", *headings], rows),
        note(_FIGURES_MEANING),
    )
