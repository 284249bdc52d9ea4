"""Every handler runs as its visitor, whose workspace gets all that the handler leaves."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.ui.components.events import Wiring, hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import NOTHING, note
from czsl_core.ui.components.views import Download, Views
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import Upload

_KEPT = (
    "Only you see your photos, words, labels and models. They are deleted after an idle hour, "
    "with all that was computed from them."
)
_CONFIRM = """(token) =>
    confirm("Delete your photos, datasets, labels and models from this app?") ? token : null"""
_START_AFRESH = "() => { alert('Your data is deleted.'); location.reload(); }"


class VisitorViews(Views):
    def __init__(self, service: Service, arrived: Dependency, visitor: gr.BrowserState) -> None:
        super().__init__(service, arrived)
        self._visitor = visitor

    def show(self, view: gr.HTML, handler: Callable, inputs: Sequence[Any], **options: Any) -> None:
        def as_visitor(token: str, *values: Any) -> Any:
            with self._service.serving(token):
                result = handler(*values)
                if isinstance(result, Download):
                    Upload.at(result.path)  # So it is held, and deleted, as their uploads are.
                return result

        super().show(view, as_visitor, [self._visitor, *inputs], **options)


class VisitorWiring(Wiring):
    def __init__(self, service: Service, visitor: gr.BrowserState) -> None:
        super().__init__(service)
        self._visitor = visitor

    def on(
        self,
        triggers: Sequence[Callable] | Dependency,
        handler: Callable,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        **options: Any,
    ) -> Dependency:
        @wraps(handler)
        def as_visitor(*values: Any) -> Any:
            token = dict(zip(inputs, values, strict=False)).get(self._visitor)
            with self._service.serving(token):
                return handler(*values)

        return super().on(triggers, as_visitor, inputs, outputs, **options)


def offer_deletion(frame: Frame) -> None:
    """The foot of a public page."""
    if not frame.service.limits.public:
        return
    with gr.Row(elem_id="own-data"):
        with gr.Column(min_width=280):
            html(note(_KEPT))
        button = gr.Button("Delete my data", size="md", scale=0)
    message, deleted = html(), hidden_text()

    def delete(token: str | None) -> Any:
        if token is None:
            return gr.skip()
        frame.service.delete_visitor(token)
        return NOTHING, "deleted"

    frame.wiring.on([button.click], delete, [frame.visitor], [message, deleted], js=_CONFIRM)
    deleted.change(None, js=_START_AFRESH)
