"""The photo, the model and the words that the first four tabs share."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor
from czsl_core.ranking import Ranking
from czsl_core.ui.components import boxes, glossary, photo_input
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import NOTHING, tag
from czsl_core.ui.state.photos import OpenPhoto
from czsl_core.ui.state.service import Service

_VOCABULARIES = {
    "auto": (
        "Auto",
        "The model’s own vocabulary is used if the photo suits it, and the built-in one if not.",
    ),
    "model": ("Model’s", "Any of the model’s attributes may go with any of its objects."),
    "known": ("Known", "The candidates are only the seen pairs, which had training photos."),
    "broad": ("Built-in", "The candidates come from a long list of everyday words."),
    "typed": ("Typed", "Any attribute that you type below may go with any object that you type."),
}


@dataclass
class Question:
    """What the panel says at one moment. Each part is looked up, and checked, when it is read."""

    service: Service
    token: str | None
    key: str
    model: str
    vocabulary: str = "auto"
    attributes: str = ""
    objects: str = ""
    box: str = ""
    """The text of a `Mark`, if the question is about a part of the photo."""

    @cached_property
    def shown(self) -> OpenPhoto:
        return self.service.photos.get(self.key, self.box)

    @cached_property
    def predictor(self) -> Predictor:
        return self.service.predictor(self.token, self.model)

    @cached_property
    def photo(self) -> Photo:
        return self.shown.encode(self.predictor)

    @cached_property
    def words(self) -> dict[str, Any]:
        return self.service.words(self.vocabulary, self.attributes, self.objects)

    def rank(self, **options: Any) -> Ranking:
        return self.predictor.rank(self.photo, **self.words | options)


def redundant_vocabularies(predictor: Predictor) -> list[str]:
    """The choices that this model lacks, or that give it the same candidates as another choice."""
    model = predictor.model
    if not model.trained:
        return ["model", "known", "broad"]
    own = model.method.vocabulary
    if own.same_words(model.broad_vocabulary):
        return ["model", "broad"]
    return ["model"] if model.record.filter == "known" or own.seen_mask.all() else []


class PhotoPanel:
    def __init__(self, frame: Frame) -> None:
        self.frame, service = frame, frame.service
        first = next(iter(service.photos.examples))
        self.opening = Question(service, None, first, service.registry.first)
        with gr.Column(elem_id="photo-panel", min_width=0):
            self._lay_out_photo()
        with gr.Column(elem_id="options-panel", min_width=0):
            self._lay_out_options()
        whole_photo = [frame.visitor, self.key, self.model, self.vocabulary, *self.typed]
        self.inputs = [*whole_photo, self.box]
        frame.views.show(
            self._finding, self._find, [self._find_things, *whole_photo], also=[self._things],
            slow="Finding objects", concurrency_limit=2,
        )  # fmt: skip

    def asking(self, handler: Callable) -> Callable:
        """From a handler of (question, more…) to one of (the panel's inputs, more…)."""
        count = len(self.inputs)
        return lambda *values: handler(
            Question(self.frame.service, *values[:count]), *values[count:]
        )

    def show(
        self, view: gr.HTML, handler: Callable, inputs: Sequence[Any] = (), **options: Any
    ) -> None:
        """`Views.show`, for a handler of the panel's question and then the inputs."""
        self.frame.views.show(view, self.asking(handler), [*self.inputs, *inputs], **options)

    def _lay_out_photo(self) -> None:
        with gr.Column(elem_id="stage", min_width=0):
            with gr.Column(elem_id="photo", min_width=0):
                picture = html(self._preview(self.opening.key), elem_id="picture")
                sources = html(
                    photo_input.CONTROLS, js_on_load='czsl.offerPhotos(() => trigger("click"))'
                )
            html(boxes.MARKED, elem_id="marked", elem_classes=["view", "over-photo"])
            self._things = html(elem_id="things", elem_classes=["view", "over-photo"])
        with gr.Row(elem_id="box-controls"):
            self._find_things = gr.Checkbox(label="Find objects", elem_id="find-things")
            hint = html(
                boxes.HINT, elem_id="box-hint", js_on_load='czsl.offerBoxes(() => trigger("click"))'
            )
        self._finding = html(elem_id="finding")
        html(photo_input.examples(self.frame.service.photos.examples))
        self.key, self.box = hidden_text(self.opening.key), hidden_text()

        # The browser sets the key itself, so the photo that was chosen last is the one asked about.
        sources.click(None, outputs=self.key, js="() => czsl.photo")
        self.key.change(None, outputs=self.box, js="() => czsl.forgetBox()")
        hint.click(None, outputs=self.box, js="() => czsl.box")
        self.frame.views.show(picture, self._preview, [self.key])

    def _find(self, is_on: bool, *values: Any) -> tuple[str, str]:
        question = Question(self.frame.service, *values)
        if not is_on or not question.key:
            return "", ""
        photos = self.frame.service.photos
        return boxes.things(photos.things(question.key, question.predictor, **question.words))

    def _preview(self, key: str) -> Markup:
        return photo_input.preview(self.frame.service.photos, key)

    def _about_model(self, token: str | None, name: str) -> Markup:
        """style.css hides the vocabularies that this note calls redundant."""
        try:
            predictor = self.frame.service.predictor(token, name)
        except UserError:  # The open tab says why.
            return NOTHING
        about = glossary.about_model(name, predictor.model)
        return tag("p.note", about, data_redundant=" ".join(redundant_vocabularies(predictor)))

    def _lay_out_options(self) -> None:
        self.model = self.frame.model_picker(
            gr.Dropdown, value=self.opening.model, label="Model", filterable=False, elem_id="model"
        )
        about = html(self._about_model(None, self.opening.model), elem_id="about-model")
        self.frame.views.show(about, self._about_model, [self.frame.visitor, self.model])
        self.vocabulary = gr.Radio(
            [(title, name) for name, (title, _) in _VOCABULARIES.items()],
            value="auto",
            label="Vocabulary",
            info=_VOCABULARIES["auto"][1],
            elem_id="vocabulary",
            elem_classes="segmented",
        )
        hint = "Separate with commas, then press Enter."
        self.typed = [
            gr.Textbox(words, label=label, info=info, visible=False, max_lines=1)
            for label, words, info in (
                ("Attributes", "sliced, whole, peeled, rotten", hint),
                ("Objects", "orange, lemon, tomato", None),
            )
        ]
        explain = f"""(choice) => [
            {{__type__: "update", info: {json.dumps(_VOCABULARIES)}[choice][1]}},
            ...Array(2).fill({{__type__: "update", visible: choice === "typed"}}),
        ]"""
        self.vocabulary.change(None, self.vocabulary, [self.vocabulary, *self.typed], js=explain)
