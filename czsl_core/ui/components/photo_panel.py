"""The photo, the model and the words that the first four tabs share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.data.images import load_photo
from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor
from czsl_core.ranking import Ranking
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import image_uri, tag
from czsl_core.ui.state.photos import UNREADABLE, Shown
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import Upload

_VOCABULARIES = [("Auto", "auto"), ("Model’s", "model"), ("Broad", "broad"), ("Typed", "typed")]
_PICK = """element.addEventListener("click", (event) => {
    const example = event.target.closest("button");
    if (example) trigger("click", {name: example.value});
});"""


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

    @cached_property
    def shown(self) -> Shown:
        return self.service.photos.get(self.key)

    @cached_property
    def predictor(self) -> Predictor:
        return self.service.predictor(self.token, self.model)

    @cached_property
    def photo(self) -> Photo:
        return self.service.encode(self.shown.photo, self.predictor)

    @cached_property
    def words(self) -> dict[str, Any]:
        return self.service.words(self.vocabulary, self.attributes, self.objects)

    def rank(self, **options: Any) -> Ranking:
        return self.predictor.rank(self.photo, **self.words | options)


class PhotoPanel:
    def __init__(self, frame: Frame) -> None:
        self.frame, service = frame, frame.service
        first = next(iter(service.photos.examples))
        self.opening = Question(service, None, first, service.shelf.first)
        with gr.Column(elem_id="photo-panel", min_width=0):
            self._lay_out_photo()
        with gr.Column(elem_id="options-panel", min_width=0):
            self._lay_out_options()
        self.inputs = [frame.visitor, self.key, self.model, self.vocabulary, *self.typed]
        self.changes = [
            *(control.change for control in (frame.tab, self.key, self.model, self.vocabulary)),
            *(event for box in self.typed for event in (box.submit, box.blur)),
        ]

    def asking(self, handler: Callable) -> Callable:
        """From a handler of (question, more…) to one of (the panel's inputs, more…)."""
        count = len(self.inputs)
        return lambda *values: handler(
            Question(self.frame.service, *values[:count]), *values[count:]
        )

    def follow(
        self,
        tab: str,
        triggers: Sequence[Callable] | Dependency,
        handler: Callable,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        **options: Any,
    ) -> Dependency:
        """Call the handler with the question and the inputs, but only while its tab is open."""
        answer = self.asking(handler)
        return self.frame.wiring.on(
            triggers,
            lambda open_tab, *values: answer(*values) if open_tab == tab else gr.skip(),
            [self.frame.tab, *self.inputs, *inputs],
            outputs,
            **{"show_progress": "minimal", "show_progress_on": outputs[0]} | options,
        )

    def _lay_out_photo(self) -> None:
        photos, wiring = self.frame.service.photos, self.frame.wiring
        image = gr.Image(
            self.opening.shown.preview,
            sources=["upload", "clipboard", "webcam"],
            label="Photo",
            show_label=False,
            buttons=[],
            interactive=True,
            webcam_options=gr.WebcamOptions(mirror=False),
            placeholder="# Drop a photo here\nor click to upload",
            elem_id="photo",
        )
        examples = html(self._examples(), js_on_load=_PICK)
        self.key = hidden_text(self.opening.key)

        def take(payload: Any) -> tuple[str, Any]:
            """The preview replaces the upload, which a browser may not be able to show."""
            try:
                key = Upload.of(payload).key
                return key, photos.get(key).preview
            except UserError as error:
                return UNREADABLE + str(error), None

        def pick(example: gr.EventData) -> tuple[str, Any]:
            return example.name, photos.get(example.name).preview

        # Not `input`, which on clearing sends the photo that was just removed.
        wiring.on([image.upload], take, [image], [self.key, image])
        image.clear(None, outputs=self.key, js="() => ''")
        wiring.on([examples.click], pick, [], [self.key, image])

    def _examples(self) -> str:
        buttons = []
        for name, path in self.frame.service.photos.examples.items():
            thumbnail, title = load_photo(path, min_side=112), path.stem.replace("-", " ")
            thumbnail.thumbnail((144, 144))
            picture = tag("img", src=image_uri(thumbnail), alt=title)
            buttons.append(tag("button", picture, value=name, title=title, type="button"))
        return tag(".examples", *buttons, role="group", aria_label="Examples")

    def _lay_out_options(self) -> None:
        self.model = self.frame.model_picker(
            gr.Dropdown, value=self.opening.model, label="Model", filterable=False, elem_id="model"
        )
        self.vocabulary = gr.Radio(
            _VOCABULARIES,
            value="auto",
            label="Vocabulary",
            info="Auto takes the model’s words if it knows the object, and a broad list if not.",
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
        self.vocabulary.change(
            None,
            self.vocabulary,
            self.typed,
            js='(choice) => Array(2).fill({__type__: "update", visible: choice === "typed"})',
        )
