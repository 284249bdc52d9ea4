"""Attention: where the model looked, and where the evidence for each word lies."""

import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from markupsafe import Markup
from PIL import Image

from czsl_core import heatmaps
from czsl_core.errors import UserError
from czsl_core.heatmaps import Maps
from czsl_core.models.zips import zip_files
from czsl_core.prediction import Prediction
from czsl_core.scoring.confidence import OUTSIDE_THE_VOCABULARY
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    join,
    lead,
    meter,
    note,
    notice,
    percent,
    picture,
    progress_bar,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.state.names import object_name
from czsl_core.vocabulary import Pair

OPACITY = 0.6
_SIDE = 560
_ALL_UNITS = "All"
_BARELY_SEEN = 0.05
_SPOT = "Every map has a brightest spot, so do not rely on this one."
_GATE = (
    " A latent unit is a learned query that attends to the photo’s patches, and its gate sets how "
    "much of the result is kept."
)
_explain = lru_cache(8)(heatmaps.explain)


def build(panel: PhotoPanel) -> None:
    html(lead("Where in the photo the model finds the attribute, and where the object."))
    evidence = html(progress_bar("Drawing the maps"), elem_id="evidence")
    with gr.Row():
        typed = [
            gr.Textbox(label=kind, placeholder="Try another word", max_lines=1, min_width=130)
            for kind in ("Attribute to find", "Object to find")
        ]
        opacity = gr.Slider(0, 1, OPACITY, step=0.05, label="Opacity", buttons=[], min_width=200)
    latents = html(elem_id="latents")
    unit = gr.Dropdown(
        [_ALL_UNITS], value=_ALL_UNITS, label="Latent unit", filterable=False, visible=False
    )
    download, message = gr.Button("Download the maps"), html()
    inputs = [*typed, opacity, unit]
    panel.show(evidence, _show, inputs, also=[latents, unit])
    panel.frame.views.download(download, panel.asking(_zip), [*panel.inputs, *inputs], message)


def _maps(
    question: Question, attribute: str | None, object_: str | None
) -> tuple[Maps, Prediction]:
    """The maps, and the model's own answer, which supplies any word that is not typed."""
    answer = question.rank().top(1)
    pair = list(answers.pair_of(answer.pairs[0]))
    for place, (kind, text) in enumerate((("attribute", attribute), ("object", object_))):
        if text and text.strip():
            pair[place], *others = question.service.typed(text, kind)[f"{kind}s"]
            if others:
                raise UserError(f"A map explains one {kind} at a time: type one.")
    stored = {object_name(word): word for word in question.predictor.model.record.objects}
    pair[1] = stored.get(pair[1], pair[1])
    if question.predictor.model.has_focus and object_ and object_.strip():
        answer = question.rank(objects=[pair[1]], filter="none").top(1)
        pair[0] = pair[0] if attribute and attribute.strip() else answer.pairs[0].attribute
    return _explain(question.predictor, question.photo, (pair[0], pair[1])), answer


def _unseen_words(question: Question, pair: Pair, answer: Prediction) -> Iterator[Markup]:
    """A map has a brightest spot whatever the photo shows, so doubtful words get a warning."""
    predictor, best = question.predictor, answers.pair_of(answer.pairs[0])
    if predictor.model.has_focus and answer.doubt == OUTSIDE_THE_VOCABULARY:
        yield notice(
            f"{predictor.name} does not see “{object_name(pair[1])}” here. {_SPOT}", "warning"
        )
    for kind, word, rival in zip(("attributes", "objects"), pair, best, strict=True):
        if word in (rival, *(each.name for each in answer.description)):
            continue
        words: dict[str, Any] = {"attributes": best[:1], "objects": best[1:], kind: [word, rival]}
        scores = getattr(predictor.predict(question.photo, 2, **words), kind)
        if (score := next((s.score for s in scores if s.name == word), 1)) < _BARELY_SEEN:
            yield notice(
                f"{predictor.name} does not see “{object_name(word)}” here: it gets "
                f"{percent(score)} against “{object_name(rival)}”. {_SPOT}",
                "warning",
            )


def _units(maps: Maps) -> list[str]:
    """Numbered from 0, as in `Maps.attention` and maps.json."""
    return [] if maps.attention is None else [str(at) for at in range(maps.attention.shape[1])]


def _unit_index(maps: Maps, unit: Any) -> int | None:
    return int(unit) if unit in _units(maps) else None


def _fraction(opacity: Any) -> float:
    return OPACITY if opacity is None else min(1.0, max(0.0, float(opacity)))


def _show(
    question: Question, attribute: str, object_: str, opacity: Any, unit: Any
) -> tuple[Markup, Markup, Any]:
    maps, answer = _maps(question, attribute, object_)
    index = _unit_index(maps, unit)

    def figure(grid: np.ndarray, title: object, *more: object) -> Markup:
        drawn = heatmaps.overlay(question.photo.image, grid, maps.box, _fraction(opacity))
        drawn.thumbnail((_SIDE, _SIDE))
        return tag("figure", picture(drawn, "A heatmap"), tag("figcaption", title, *more))

    def block(at: int) -> Markup:
        title = tag("b", f"Block {maps.blocks[at]}")
        if maps.gate is None:
            return figure(maps.looked_at(at, index), title)
        gate = float(maps.gate[at].mean() if index is None else maps.gate[at, index])
        opening = tag("span", f"gate {percent(gate)} open")
        return figure(maps.looked_at(at, index), title, opening, meter(gate))

    evidence = [
        figure(grid, join(["Evidence for ", tag(f"b.{kind}", object_name(word))]))
        for kind, word, grid in (
            ("attribute", maps.pair[0], maps.attribute),
            ("object", maps.pair[1], maps.object),
        )
    ]
    notes = [note(heatmaps.EVIDENCE)]
    if maps.focus is not None:
        named = tag("b.object", object_name(maps.pair[1]))
        evidence.append(figure(maps.focus, join(["Focus on ", named])))
        notes.append(note(heatmaps.FOCUS))

    def field(name: str) -> Markup:
        said = answer.fields.get(name)
        guess = said and tag("span", f"{', '.join(said.guesses)} {percent(said.score)}")
        return figure(maps.fields[name], tag("b", name), guess)

    description = heatmaps.FIELD_ATTENTION if maps.fields else maps.description
    if maps.fields:
        heading, looks = "Where each field looks", [field(name) for name in maps.fields]
    elif maps.attention is None:
        heading = "The whole pair"
        looks = [
            figure(maps.looked_at(), join(["Evidence for ", tag("b", answers.words(maps.pair))]))
        ]
    else:
        looking = "the latent units look" if index is None else f"latent unit {index} looks"
        heading = f"Where {looking}, from the first block to the last"
        looks = [block(at) for at in range(len(maps.blocks))]
    return (
        card(
            f"The evidence that {question.predictor.name} finds",
            *_unseen_words(question, maps.pair, answer),
            tag(".figures.large", *evidence),
            _scale(),
            *notes,
        ),
        card(
            heading,
            tag(".figures", *looks),
            note(description, None if maps.gate is None else _GATE),
        ),
        gr.update(
            choices=[(name, name) for name in (_ALL_UNITS, *_units(maps))],
            value=_ALL_UNITS if index is None else unit,
            visible=maps.attention is not None,
        ),
    )


def _scale() -> Markup:
    """Drawn as the maps are, so that it has their colours."""
    strip, ramp = Image.new("RGB", (160, 8)), np.linspace(0, 1, 32, dtype=np.float32)[None]
    colours = heatmaps.overlay(strip, ramp, (0, 0, *strip.size), opacity=1)
    return tag(".scale", "less", picture(colours, "The colour scale"), "more")


def _zip(
    question: Question, attribute: str, object_: str, opacity: Any, unit: Any
) -> tuple[str, bytes]:
    maps, _ = _maps(question, attribute, object_)
    with tempfile.TemporaryDirectory(dir=question.service.scratch) as folder:
        files = heatmaps.save_heatmaps(
            maps, question.photo.image, Path(folder), _fraction(opacity), _unit_index(maps, unit)
        )
        return "maps.zip", zip_files(files)
