"""How every control is wired, so that a failure is a message and the page goes on working."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import gradio as gr
from gradio.events import Dependency
from gradio.processing_utils import save_bytes_to_cache

from czsl_core.ui.components.markup import notice
from czsl_core.ui.state.service import Service

_SAVE = """(file) => {
    const link = document.createElement("a");
    if (file) Object.assign(link, {href: file.url, download: file.orig_name}).click();
}"""


class Wiring:
    def __init__(self, service: Service) -> None:
        self._service = service

    def on(
        self,
        triggers: Sequence[Callable] | Dependency,
        handler: Callable,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        *,
        blank: Sequence[Any] = (),
        waiting: str = "",
        **options: Any,
    ) -> Dependency:
        """Listen to some events, or follow a listener. The first output shows any failure.

        After a failure the outputs in `blank` are emptied, and the others stay as they were.
        Until the handler ends, the first output says `waiting`, if that is given.
        """

        @wraps(handler)
        def guarded(*values: Any) -> Any:
            try:
                return handler(*values)
            except Exception as error:
                message = notice(self._service.describe(error))
                return {outputs[0]: message} | dict.fromkeys(blank, "")

        # Gradio's own preprocessing would decode photos before our loader does, and check
        # choices against a session that may have been dropped. So handlers check their inputs.
        settings: dict[str, Any] = {
            "preprocess": False,
            "api_visibility": "private",
            "trigger_mode": "always_last",
            "show_progress": "hidden",
        } | options
        if waiting and not isinstance(triggers, Dependency):
            shown = json.dumps(notice(waiting, "waiting"))
            triggers = gr.on(list(triggers), None, None, outputs[0], js=f"() => {shown}")
        if isinstance(triggers, Dependency):
            return triggers.then(guarded, list(inputs), list(outputs), **settings)
        return gr.on(list(triggers), guarded, list(inputs), list(outputs), **settings)

    def download(
        self,
        button: gr.Button,
        make: Callable[..., tuple[str, bytes]],
        inputs: Sequence[Any],
        message: gr.HTML,
    ) -> None:
        """A download that is made on the click. `make` gives the file's name and content."""
        file = gr.File(visible="hidden", elem_classes="unseen-field")

        def store(*values: Any) -> tuple[str, str]:
            name, content = make(*values)
            return "", save_bytes_to_cache(content, name, file.GRADIO_CACHE)

        cleared = button.click(None, outputs=file, js="() => null")
        self.on(cleared, store, inputs, [message, file]).then(None, file, js=_SAVE)


def hidden_text(value: str = "") -> gr.Textbox:
    """State that the page holds, so that the server need not."""
    return gr.Textbox(value, visible="hidden", container=False, elem_classes="unseen-field")


def html(value: object = "", **options: Any) -> gr.HTML:
    defaults: dict[str, Any] = {
        "apply_default_css": False,
        "js_on_load": None,
        "elem_classes": "view",
    }
    return gr.HTML(str(value), **defaults | options)
