"""Compare: several models on the same photo."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.explain.disagreement import find_cause
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.answers import Tally
from czsl_core.models.model import Model
from czsl_core.prediction import Prediction
from czsl_core.ranking import Ranking
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    Tone,
    card,
    columns,
    join,
    lead,
    note,
    notice,
    percent,
    points,
    progress_bar,
    stack,
    table,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.typed_pairs import find_pair
from czsl_core.vocabulary import Pair

_LISTED = 3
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
        return self.prediction.pairs[0].new or not self.model.trained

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
    usual = [name for name in ("baseline", "cams") if name in registry.names]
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
        if name == ZERO_SHOT and everyone and everyone[0].ranking.vocabulary_name == "model":
            lender = everyone[0].ranking.grid
            ranking = asked.predictor.rank(asked.photo, vocabulary=lender.vocabulary)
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
            yield notice(f"{' and '.join(right)} {'are' if right[1:] else 'is'} right.", tone)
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
        tag("p.cause", _cause(answer, rival)) if rival else None,
        tag("p.truth", _true_rank(answer)) if answer.typed_truth else None,
        note(f"Among {answers.candidates(answer.prediction, answer.borrowed_words)}."),
    )


def _cause(answer: ModelAnswer, rival: ModelAnswer) -> Markup:
    cause, other = find_cause(answer.ranking, rival.best), " ".join(rival.best)
    if cause.kind == "branch":
        part = {"attribute": slice(1), "object": slice(1, 2)}.get(cause.branch, slice(2))
        ours, theirs = (" ".join(pair[part]) for pair in (answer.best, rival.best))
        untrained = cause.branch == ZERO_SHOT or not answer.model.trained
        who = "The frozen backbone" if untrained else f"The {cause.branch} branch"
        if cause.branch == "classifier":
            who = "The classifier of each pair’s mean photo"
        odds = f"{percent(cause.winner)} for “{ours}”, {percent(cause.rival)} for “{theirs}”"
        return join([tag("b", who), f" decided: {odds}."])
    reason = {
        "absent": ("The vocabulary", f"it has no “{other}”"),
        "filtered": ("The open-world filter", f"it dropped “{other}”"),
        "unlisted": ("The shortlist", f"“{other}” did not make it"),
        "prior": ("Plausibility", f"“{other}” is a less common thing to see"),
        "calibration": (
            "The seen/unseen balance",
            f"no branch prefers this to “{other}”, but training shifted the scores of all unseen "
            "pairs by the amount that did best on validation photos",
        ),
    }[cause.kind]
    return join([tag("b", reason[0]), f" decided: {reason[1]}."])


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


def _figures(everyone: list[ModelAnswer]) -> Markup:
    rows = []
    for answer in everyone:
        # Training measures zero-shot beside the model, on the same photos.
        measured, prefix = (answer, "") if answer.model.trained else (everyone[0], "zero-shot ")
        record = measured.model.record
        closed, open_ = (record.validation.get(prefix + world, {}) for world in ("closed", "open"))
        figures = [
            _accuracy(record.held_out, answer.model),
            *(closed.get(key) for key in answers.FIGURES),
            open_.get("auc"),
        ]
        name = join([answer.model.name, tag("small", record.dataset)])
        rows.append([name, *map(points, figures)])
    return card(
        "Measured on each model’s held-out photos",
        table(["Model", "Accuracy", *answers.FIGURES.values(), "Open AUC"], rows),
        note(
            "Accuracy is how often the first answer was right. ",
            answers.FIGURES_MEANING,
            " In the open world, every pair is a candidate.",
        ),
    )
