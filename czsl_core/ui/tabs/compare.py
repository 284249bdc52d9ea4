"""Compare: several models on the same photo."""

from dataclasses import dataclass, replace

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.explain.disagreement import find_cause
from czsl_core.models.record import Record
from czsl_core.ranking import Ranking
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    columns,
    join,
    lead,
    note,
    notice,
    percent,
    points,
    stack,
    table,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.models import ZERO_SHOT, label
from czsl_core.vocabulary import Pair, Vocabulary, normalise

_LISTED = 3


@dataclass(frozen=True)
class Entrant:
    label: str
    ranking: Ranking

    @property
    def best(self) -> Pair:
        return answers.pair_of(self.ranking.top(1).pairs[0])

    @property
    def record(self) -> Record:
        return self.ranking.grid.model.record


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
    result = html(elem_id="comparison")
    panel.show(result, _compare, [models, truth])


def _compare(question: Question, names: list[str], truth: str | None) -> Markup:
    entrants = _entrants(question, names)
    differ = len({entrant.best for entrant in entrants}) > 1
    if differ:
        verdict = notice("The models disagree.", "warning")
    else:
        subject = "The models agree:" if len(entrants) > 1 else "Tick another model to compare with"
        verdict = notice(join([subject, " ", tag("b", " ".join(entrants[0].best)), "."]), "good")
    cards = (_card(entrant, entrants, normalise(truth or "")) for entrant in entrants)
    return stack(verdict, columns(*cards), _figures(entrants))


def _entrants(question: Question, names: list[str]) -> list[Entrant]:
    """zero-shot has no words of its own, so it chooses among the first trained model's."""
    if not names:
        raise UserError("No model is ticked: tick two to compare them.")
    rankings: dict[str, Ranking] = {}
    for name in sorted(set(names), key=lambda name: (name == ZERO_SHOT, names.index(name))):
        asked = replace(question, model=name)
        if name == ZERO_SHOT and rankings:
            lender = next(iter(rankings.values()))
            borrowed = asked.predictor.rank(asked.photo, vocabulary=lender.grid.vocabulary)
            rankings[name] = replace(borrowed, vocabulary_name=lender.vocabulary_name)
        else:
            rankings[name] = asked.rank()
    return [Entrant(label(name), ranking) for name, ranking in rankings.items()]


def _card(entrant: Entrant, everyone: list[Entrant], truth: str) -> Markup:
    prediction = entrant.ranking.top(_LISTED)
    rival = next((other for other in everyone if other.best != entrant.best), None)
    return tag(
        "section.card.entrant" + ".differs" * bool(rival),
        tag("h3", entrant.label),
        tag("h2", answers.words(entrant.best)),
        answers.pair_bars(prediction.pairs, marked=entrant.ranking.grid.model.trained),
        tag("p.cause", _cause(entrant, rival)) if rival else None,
        tag("p.truth", _true_rank(entrant.ranking, truth)) if truth else None,
        note(f"Among {answers.candidates(prediction)}."),
    )


def _cause(entrant: Entrant, rival: Entrant) -> Markup:
    cause, other = find_cause(entrant.ranking, rival.best), " ".join(rival.best)
    if cause.kind == "branch":
        part = {"attribute": slice(1), "object": slice(1, 2)}.get(cause.branch, slice(2))
        ours, theirs = (" ".join(pair[part]) for pair in (entrant.best, rival.best))
        untrained = cause.branch == ZERO_SHOT or not entrant.ranking.grid.model.trained
        who = "The frozen backbone" if untrained else f"The {cause.branch} branch"
        odds = f"{percent(cause.winner)} for “{ours}”, {percent(cause.rival)} for “{theirs}”"
        return join([tag("b", who), f" decided: {odds}."])
    reason = {
        "absent": ("The vocabulary", f"it has no “{other}”"),
        "filtered": ("The open-world filter", f"it dropped “{other}”"),
        "unlisted": ("The shortlist", f"“{other}” did not make it"),
        "prior": ("Plausibility", f"“{other}” is a less common thing to see"),
        "calibration": ("Calibration", f"no branch put this above “{other}”"),
    }[cause.kind]
    return join([tag("b", reason[0]), f" decided: {reason[1]}."])


def _true_rank(ranking: Ranking, truth: str) -> Markup | str:
    pair = _parse_pair(truth, ranking.grid.vocabulary)
    if pair is None:
        return f"“{truth[:60]}” is not a pair of this vocabulary."
    name = " ".join(pair)
    if position := ranking.position(pair):
        return join(
            [f"“{name}” is ranked ", tag("b", f"{position:,}"), f" of {len(ranking.ids):,}."]
        )
    if ranking.kept[ranking.grid.vocabulary.ids([pair])[0]]:
        return f"“{name}” is not in the shortlist of {len(ranking.ids)}."
    return f"“{name}” was dropped by the filter."


def _parse_pair(text: str, vocabulary: Vocabulary) -> Pair | None:
    """Either half may have several words, so the vocabulary says where the cut is."""
    parts = text.replace(",", " ").split()[:20]
    cuts = ((" ".join(parts[:at]), " ".join(parts[at:])) for at in range(1, len(parts)))
    return next((pair for pair in cuts if pair in vocabulary), None)


def _figures(entrants: list[Entrant]) -> Markup:
    rows = []
    for entrant in entrants:
        # Training measures zero-shot beside the model, on the same photos.
        untrained = entrant.record.method == ZERO_SHOT
        record, prefix = (entrants[0].record, "zero-shot ") if untrained else (entrant.record, "")
        closed, open_ = (record.validation.get(prefix + world, {}) for world in ("closed", "open"))
        figures = [*(closed.get(key) for key in answers.FIGURES), open_.get("auc")]
        name = join([entrant.label, tag("small", record.dataset)])
        rows.append([name, *map(points, figures)])
    return card(
        "Measured on each model’s validation photos",
        table(["Model", *answers.FIGURES.values(), "Open AUC"], rows),
        note(answers.FIGURES_MEANING, " In the open world, every pair is a candidate."),
    )
