"""Compare: several models on the same photo."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.answers import Tally
from czsl_core.models.lookup import SHOE_MODELS
from czsl_core.models.model import Model
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.ui.components import answers, reasons
from czsl_core.ui.components.events import html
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
from czsl_core.ui.state.typed_pairs import find_pair
from czsl_core.vocabulary import Pair

_LISTED = 3
_HEADINGS = ("Accuracy", "Trained pairs", "New pairs", "AUC", "Open AUC")
_SAME_BACKBONE = (
    "These cards all show the frozen backbone’s answer, since no model was trained on its words. "
    "Choose the model’s own words to compare what they learned."
)


@dataclass(frozen=True)
class ModelAnswer:
    ranking: Ranking
    typed_truth: str
    borrowed_words: str = ""
    """Whose words it chose among, if it has none of its own."""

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
    def truth(self) -> Pair | None:
        """The true pair, if it is one that this model could have named."""
        with suppress(UserError):
            return find_pair(self.typed_truth, self.ranking.grid.vocabulary)
        return None

    @property
    def is_right(self) -> bool:
        """A dog can be both black and wet, so its description counts too."""
        return self.truth in (self.best, *answers.described_pairs(self.prediction))


def build(panel: PhotoPanel) -> None:
    registry = panel.frame.service.registry
    rivals = SHOE_MODELS if registry.first in SHOE_MODELS else ("baseline", "cams")
    usual = [name for name in rivals if name in registry.names]
    html(lead("Several models answer for the same photo, and where they differ you see why."))
    with gr.Row():
        models = panel.frame.model_picker(
            gr.CheckboxGroup,
            value=list(dict.fromkeys([*usual, registry.first])),
            label="Models",
            scale=2,
            min_width=280,
        )
        truth = gr.Textbox(label="True pair (optional)", placeholder="sliced orange", max_lines=1)
    result = html(progress_bar("Asking the models"), elem_id="comparison")
    panel.show(result, _compare, [models, truth])


def _compare(question: Question, names: list[str], truth: str | None) -> Markup:
    everyone = _ask_each(question, names, (truth or "").strip())
    cards = (_card(answer, everyone) for answer in everyone)
    return stack(*_verdicts(everyone), columns(*cards), _figures(everyone))


def _ask_each(question: Question, names: list[str], truth: str) -> list[ModelAnswer]:
    """Zero-shot has no words of its own, so it chooses among the first trained model's."""
    if not names:
        raise UserError("No model is ticked: tick two to compare them.")
    everyone: list[ModelAnswer] = []
    for name in sorted(set(names), key=lambda name: (name == ZERO_SHOT, names.index(name))):
        asked = replace(question, model=name)
        if name == ZERO_SHOT and everyone and everyone[0].prediction.vocabulary == "model":
            lender = everyone[0]
            ranking = asked.predictor.rank(asked.photo, among=lender.ranking.candidates)
            everyone.append(ModelAnswer(ranking, truth, f"{lender.model.name}’s words"))
        else:
            everyone.append(ModelAnswer(asked.rank(), truth))
    return everyone


def _verdicts(everyone: list[ModelAnswer]) -> Iterator[Markup]:
    """Only right answers are green: models can agree on a wrong one."""
    if is_judged := any(answer.truth for answer in everyone):
        right = [answer.model.name for answer in everyone if answer.is_right]
        if not right:
            yield notice("No model is right.", "wrong")
        elif len(right) == len(everyone) > 1:
            yield notice("Every model is right.", "good")
        else:
            tone: Tone = "good" if len(everyone) == 1 else "warning"
            *others, last = right
            who = f"{', '.join(others)} and {last} are" if others else f"{last} is"
            yield notice(f"{who} right.", tone)
    if len(everyone) == 1:
        yield notice(f"Tick another model to compare with {everyone[0].model.name}.", "info")
    elif all(answer.is_backbones for answer in everyone):
        yield notice(_SAME_BACKBONE, "info")
    elif len({answer.best for answer in everyone}) > 1:
        yield notice("The models disagree. Each card says what decided its answer.", "info")
    elif not is_judged:
        yield notice(
            join(["The models agree: ", tag("b", " ".join(everyone[0].best)), "."]), "info"
        )


def _card(answer: ModelAnswer, everyone: list[ModelAnswer]) -> Markup:
    rival = next((other for other in everyone if other.best != answer.best), None)
    is_judged = any(other.truth for other in everyone)
    verdict = ("right" if answer.is_right else "wrong") if is_judged else ""
    return tag(
        f"section.card.model-answer.{verdict}",
        tag("h3", answer.model.name, tag(f"span.mark.{verdict}", verdict) if verdict else None),
        tag(".headline", tag("h2", answers.words(answer.best)), answers.doubt(answer.prediction)),
        answers.description(answer.prediction),
        answers.pair_bars(answer.prediction.pairs, answer.model),
        tag("p.cause", reasons.cause(answer.ranking, answer.best, rival.best)) if rival else None,
        tag("p.truth", _true_rank(answer)) if answer.typed_truth else None,
        note(f"Among {answers.candidates(answer.prediction, answer.borrowed_words)}."),
    )


def _true_rank(answer: ModelAnswer) -> Markup | str:
    ranking = answer.ranking
    try:
        pair = find_pair(answer.typed_truth, ranking.grid.vocabulary)
    except UserError as error:
        return str(error)
    name = " ".join(pair)
    if position := ranking.position(pair):
        return join(
            [f"“{name}” is ranked ", tag("b", f"{position:,}"), f" of {len(ranking.ids):,}."]
        )
    if ranking.kept[ranking.grid.vocabulary.ids([pair])[0]]:
        return f"“{name}” is not in the shortlist of {len(ranking.ids)}."
    return f"“{name}” was dropped by the filter."


def _accuracy(tally: Tally | None, model: Model) -> float | None:
    if not tally:
        return None
    right = tally.right if model.trained else tally.zero_shot_right
    return None if right is None else right / tally.photos


def _measured(answer: ModelAnswer, first: ModelAnswer) -> tuple[str, dict[str, float | None]]:
    """The method and the data, and each figure. Zero-shot's were measured beside the first's."""
    model = answer.model
    record, prefix = (model.record, "") if model.trained else (first.model.record, "zero-shot ")
    tallies = {"Accuracy": record.held_out}
    if record.first_answers:
        tallies = {
            "Trained pairs": record.first_answers.trained,
            "New pairs": record.first_answers.new,
        }
    figures = {heading: _accuracy(tally, model) for heading, tally in tallies.items()}
    for world, heading in (("closed", "AUC"), ("open", "Open AUC")):
        figures[heading] = record.validation.get(prefix + world, {}).get("auc")
    return f"{label(model.record.method)} on {record.dataset}", figures


def _figures(everyone: list[ModelAnswer]) -> Markup | None:
    measured = [_measured(answer, everyone[0]) for answer in everyone]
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
        note(
            "In percent. AUC is the papers’ figure, which sums up accuracy on pairs with and "
            "without training photos. The others say how often the first answer was right."
        ),
    )
