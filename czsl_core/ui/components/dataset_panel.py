"""The dataset that the last two tabs share."""

import secrets
from collections.abc import Callable
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.data.wording import counted
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import NOTHING, note, notice, tag
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import datasets
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, Workspace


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
            self.version = hidden_text()
            """Changes whenever the dataset has."""

        self.outputs = outputs = [message, self.skip_bad, self.version]
        """What `current` updates, after the dataset has changed."""

        def taking(use: Callable[..., None]) -> Callable:
            def take(token: str, *given: Any) -> tuple:
                use(frame.service.visitors.admit(token), limits, *given)
                return self.current(token)

            return take

        def use_files(workspace: Workspace, limits: Limits, payloads: Any) -> None:
            datasets.use_upload(workspace, limits, [Upload.of(p) for p in payloads or ()])

        for trigger, use, given in (
            (sample.click, datasets.use_sample, []),
            (upload.upload, use_files, [upload]),
            (path.submit, datasets.use_path, [path]),
        ):
            frame.wiring.on(
                [trigger], taking(use), [frame.visitor, *given], outputs,
                waiting="Reading the photos", concurrency_id="datasets", concurrency_limit=2,
            )  # fmt: skip
        frame.wiring.on(frame.arrived, self.current, [frame.visitor], outputs)

    def data(self, token: str | None) -> Data | None:
        workspace = self.frame.service.visitors.find(token)
        return workspace.data if workspace else None

    def current(self, token: str) -> tuple[Markup, Any, str]:
        if (data := self.data(token)) is None:
            return NOTHING, gr.update(visible=False), ""
        found = data.inspection
        broken = any(problem.kind == "unreadable" for problem in found.problems)
        loaded = tag("span", tag("b", found.name), f" is loaded: {counted(found.images, 'photo')}.")
        return notice(loaded, "good"), gr.update(visible=broken), secrets.token_hex(4)
