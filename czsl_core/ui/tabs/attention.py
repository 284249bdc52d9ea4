"""Attention: where the model looked, and where the evidence for each word lies."""

import tempfile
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
from czsl_core.ui.components import answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import card, join, lead, meter, note, percent, picture, tag
from czsl_core.ui.components.photo_panel import PhotoPanel, Question

OPACITY = 0.6
_SIDE = 560
_GATE = " The gate decides how much of what they read they take in."
_explain = lru_cache(8)(heatmaps.explain)


def build(panel: PhotoPanel) -> None:
    html(lead("Where in the photo the model finds the attribute, and where the object."))
    evidence = html(elem_id="evidence")
    with gr.Row():
        typed = [
            gr.Textbox(label=kind, placeholder="Try another word", max_lines=1, min_width=130)
            for kind in ("Attribute to find", "Object to find")
        ]
        opacity = gr.Slider(0, 1, OPACITY, step=0.05, label="Opacity", buttons=[], min_width=200)
    latents = html(elem_id="latents")
    unit = gr.Slider(0, 1, 0, step=1, label="Latent unit (0 is all)", buttons=[], visible=False)
    download, message = gr.Button("Download the maps"), html()
    inputs = [*typed, opacity, unit]
    panel.show(evidence, _show_with_units, inputs, also=[latents, unit])
    panel.frame.views.download(download, panel.asking(_zip), [*panel.inputs, *inputs], message)


def _maps(question: Question, attribute: str | None, object_: str | None) -> Maps:
    """A word that is not typed is the one in the model's answer."""
    pair = list(answers.pair_of(question.rank().top(1).pairs[0]))
    for place, (kind, text) in enumerate((("attribute", attribute), ("object", object_))):
        if text and text.strip():
            pair[place], *others = question.service.typed(text, kind)[f"{kind}s"]
            if others:
                raise UserError(f"A map explains one {kind} at a time: type one.")
    return _explain(question.predictor, question.photo, (pair[0], pair[1]))


def _unit_count(maps: Maps) -> int:
    return 0 if maps.attention is None else maps.attention.shape[1]


def _unit_index(maps: Maps, unit: Any) -> int | None:
    return int(unit) - 1 if unit in range(1, _unit_count(maps) + 1) else None


def _fraction(opacity: Any) -> float:
    return OPACITY if opacity is None else min(1.0, max(0.0, float(opacity)))


def _show_with_units(question: Question, *controls: Any) -> tuple[Markup, Markup, Any]:
    count = _unit_count(_maps(question, *controls[:2]))
    slider = gr.update(maximum=max(count, 1), visible=count > 0, value=min(controls[3] or 0, count))
    return *_show(question, *controls), slider


def _show(
    question: Question, attribute: str, object_: str, opacity: Any, unit: Any
) -> tuple[Markup, Markup]:
    maps = _maps(question, attribute, object_)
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
        figure(grid, join(["Evidence for ", tag(f"b.{kind}", word)]))
        for kind, word, grid in (
            ("attribute", maps.pair[0], maps.attribute),
            ("object", maps.pair[1], maps.object),
        )
    ]
    if maps.attention is None:
        heading = "The whole pair"
        looks = [
            figure(maps.looked_at(), join(["Evidence for ", tag("b", answers.words(maps.pair))]))
        ]
    else:
        looking = "the latent units look" if index is None else f"latent unit {index + 1} looks"
        heading = f"Where {looking}, from the first block to the last"
        looks = [block(at) for at in range(len(maps.blocks))]
    return (
        card(None, tag(".figures.large", *evidence), _scale(), note(heatmaps.EVIDENCE)),
        card(
            heading,
            tag(".figures", *looks),
            note(maps.description, None if maps.gate is None else _GATE),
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
    maps = _maps(question, attribute, object_)
    with tempfile.TemporaryDirectory(dir=question.service.scratch) as folder:
        files = heatmaps.save_heatmaps(
            maps, question.photo.image, Path(folder), _fraction(opacity), _unit_index(maps, unit)
        )
        return "maps.zip", zip_files(files)
