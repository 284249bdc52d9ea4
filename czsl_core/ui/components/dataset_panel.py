"""The dataset that Train and Evaluate share."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.data.loading import Columns
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import NOTHING, join, note, notice, tag
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import datasets
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, Workspace

_READING = {
    "object_words": ("Which words are the objects?", "cap, flip flops"),
    "image": ("Column of photos", "image"),
    "attribute": ("Column of attributes", "attribute"),
    "object": ("Column of objects", "object"),
    "label": ("Or one column with both", "label"),
    "split": ("Column of splits", "split"),
    "photo_folder": ("Folder of the table’s photos", "images"),
}


class DatasetPanel:
    def __init__(self, frame: Frame) -> None:
        self.frame, limits = frame, frame.service.limits
        size = f"{limits.upload_bytes // MB:,} MB"
        size += f" and {limits.dataset_photos:,} photos" if limits.dataset_photos else ""
        with gr.Column(elem_id="dataset-panel", min_width=0):
            html(tag("h3", "Dataset"))
            sample = gr.Button("Use the sample dataset")
            upload = gr.UploadButton(
                "Upload your own", file_count="multiple", elem_id="dataset-files"
            )
            html(
                note(
                    "A zip of folders named like ", tag("code", "sliced apple"), ", or a table "
                    "with the columns ", tag("code", "image, attribute, object"), " together with "
                    f"its photos. Up to {size}.",
                )
            )  # fmt: skip
            path = gr.Textbox(
                label="Or a path on this machine",
                placeholder="A folder, table or zip, then Enter",
                max_lines=1,
                visible=not limits.public,
            )
            message = html(elem_id="dataset-message")
            self.skip_bad = gr.Checkbox(label="Skip unreadable photos", visible=False)
            with gr.Accordion("How to read it", open=False, visible=False) as reading:
                skip_rows = gr.Checkbox(label="Go on without rows that cannot be understood")
                boxes = [
                    gr.Textbox(label=label, placeholder=example, max_lines=1)
                    for label, example in _READING.values()
                ]
                again = gr.Button("Read it again")
            self.version = hidden_text()
            """Changes whenever the dataset has."""

        self.outputs = [message, self.skip_bad, reading, self.version]
        """What `current` updates."""
        commands: list[tuple[Any, Callable, list]] = [
            (sample.click, datasets.use_sample, []),
            (upload.upload, _use_files, [upload]),
            (path.submit, datasets.use_path, [path]),
            (again.click, _read_again, [skip_rows, *boxes]),
        ]
        for trigger, use, given in commands:
            frame.wiring.on(
                [trigger], partial(self._take, use), [frame.visitor, *given], self.outputs,
                waiting="Reading the photos", concurrency_id="datasets", concurrency_limit=2,
            )  # fmt: skip
        frame.wiring.on(frame.arrived, self._arrive, [frame.visitor], self.outputs)

    def data(self, token: str | None) -> Data | None:
        workspace = self.frame.service.visitors.find(token)
        return workspace.data if workspace else None

    def current(self, token: str) -> tuple[Markup, Any, Any, Any]:
        if (data := self.data(token)) is None:
            return NOTHING, gr.skip(), gr.skip(), gr.skip()
        found = data.inspection
        broken = any(problem.kind == "unreadable" for problem in found.problems)
        loaded = tag("span", tag("b", found.name), f" is loaded: {counted(found.images, 'photo')}.")
        shown = gr.update(visible=broken), gr.update(visible=True)
        return notice(loaded, "good"), *shown, secrets.token_hex(4)

    def _arrive(self, token: str) -> tuple:
        if workspace := self.frame.service.visitors.find(token):
            datasets.restore(workspace, self.frame.service.limits)
        return self.current(token)

    def _take(self, use: Callable[..., None], token: str, *given: Any) -> tuple:
        service = self.frame.service
        workspace = service.visitors.admit(token)
        before = workspace.offered
        try:
            use(workspace, service.limits, *given)
        except UserError as error:
            data, reason = workspace.data, service.describe(error)
            still = join(["\n", tag("b", data.dataset.name), " is still loaded."]) if data else None
            is_kept = workspace.offered is not before
            reading = gr.update(visible=True, open=True) if is_kept else gr.skip()
            return notice(join([f"Not loaded. {reason}", still])), gr.skip(), reading, gr.skip()
        return self.current(token)


def _use_files(workspace: Workspace, limits: Limits, payloads: Any) -> None:
    datasets.use_upload(workspace, limits, [Upload.of(payload) for payload in payloads or ()])


def _read_again(workspace: Workspace, limits: Limits, skip_rows: bool, *typed: str | None) -> None:
    named: dict[str, Any] = {
        field: (text or "").strip() or None for field, text in zip(_READING, typed, strict=True)
    }
    datasets.read_again(workspace, limits, Columns(**named, skip_bad_rows=bool(skip_rows)))
