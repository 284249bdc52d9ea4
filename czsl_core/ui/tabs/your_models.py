"""The part of Train where a visitor downloads, uploads and deletes their own models."""

from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.ui.components.events import html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import note, notice
from czsl_core.ui.state import own_models
from czsl_core.ui.state.models import OWN, label
from czsl_core.ui.state.uploads import Upload

_CONFIRM = f"""(token, name) =>
    [token, name && confirm(`Delete ${{name.slice({len(OWN)})}} for good?`) ? name : null]"""


def build(frame: Frame) -> None:
    service = frame.service
    chosen = frame.model_picker(gr.Dropdown, own=True, label="Your model", filterable=False)
    with gr.Row(elem_classes="buttons"):
        download = gr.Button("Download the model")
        upload = gr.UploadButton("Upload a model’s zip", elem_id="model-file")
        delete = gr.Button("Delete the model", visible=service.limits.public)
    message = html(elem_id="models-message")
    html(note("As ONNX, the model runs with onnxruntime alone. The zip has an example."))
    with gr.Row(elem_classes="buttons", equal_height=True):
        export, int8 = gr.Button("Download as ONNX"), gr.Checkbox(True, label="Smaller, in int8")

    def take(token: str, payload: Any) -> tuple[Markup, Any, str]:
        name = own_models.upload(service, token, Upload.of(payload))
        said = notice(f"{label(name)} is now among the models of every tab.", "good")
        return (
            said,
            gr.update(choices=service.own_choices(token), value=name),
            service.listing(token),
        )

    def drop(token: str, name: str | None) -> Any:
        if name is None:
            return gr.skip()
        own_models.delete(service, token, name)
        return notice(f"{label(name)} is deleted.", "good"), service.listing(token)

    inputs = [frame.visitor, chosen]
    frame.views.download(download, partial(own_models.download, service), inputs, html())
    frame.views.download(
        export, partial(own_models.export, service), [*inputs, int8], html(),
        slow="Exporting", concurrency_limit=1,
    )  # fmt: skip
    frame.wiring.on(
        [upload.upload], take, [frame.visitor, upload], [message, chosen, frame.models],
        waiting="Loading the model", concurrency_limit=1,
    )  # fmt: skip
    frame.wiring.on([delete.click], drop, inputs, [message, frame.models], js=_CONFIRM)
