"""Commands: controls that change something on the server. Answers are shown by `views`."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.runtime.device import exclusive
from czsl_core.ui.components.markup import notice, progress_bar
from czsl_core.ui.state.service import Service

# Gradio's own preprocessing would decode photos before our loader does, and check choices against
# a session that may have been dropped. So handlers check their inputs.
QUIET: dict[str, Any] = {
    "preprocess": False,
    "api_visibility": "private",
    "trigger_mode": "always_last",
    "show_progress": "hidden",
}
# A button in HTML, such as <button name="stop" value="my-cams">, is a click with those two fields.
# One with data-confirm asks that question first.
BUTTON_CLICKS = """element.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
    trigger("click", {name: button.name, value: button.value});
});"""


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
        waiting: str = "",
        **options: Any,
    ) -> Dependency:
        """Listen to some events, or follow a listener.

        The first output says `waiting` until the handler ends, and shows any failure.
        """

        @wraps(handler)
        def guarded(*values: Any) -> Any:
            try:
                with exclusive():
                    return handler(*values)
            except Exception as error:
                return {outputs[0]: notice(self._service.describe(error))}

        if isinstance(triggers, Dependency):
            return triggers.then(guarded, list(inputs), list(outputs), **QUIET | options)
        if waiting:
            shown = json.dumps(progress_bar(waiting))
            gr.on(list(triggers), None, None, outputs[0], js=f"() => {shown}")
        return gr.on(list(triggers), guarded, list(inputs), list(outputs), **QUIET | options)

    @staticmethod
    def clear(message: gr.HTML, causes: Sequence[Any]) -> None:
        """Empty a command's message when something that could have caused it changes."""
        gr.on([cause.change for cause in causes], None, None, message, js="() => ''")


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
