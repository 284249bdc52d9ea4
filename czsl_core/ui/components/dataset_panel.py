"""The dataset that Train and Evaluate share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr

from czsl_core.data.box_formats import BOX_FORMATS, describe_format
from czsl_core.data.loading import Columns
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import NOTHING, join, note, notice, tag
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import datasets
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, DatasetSource, Workspace

# Both are keyed by the fields of `Columns`.
_COLUMNS = {
    "attribute": "Columns of attributes",
    "object": "Column of objects",
    "label": "Or one column with both",
    "image": "Column of photos",
    "split": "Column of splits",
}
_TYPED = {
    "object_words": ("Which words are the objects?", "cap, flip flops"),
    "photo_folder": ("Folder of the table’s photos", "images"),
}
_AUTOMATIC = ("Found by its name", "")
_BOX_FORMATS = [
    ("Found from the headers", ""),
    *((f"{name}: {describe_format(name)}", name) for name in BOX_FORMATS),
]
_FORMS = (
    "A zip of folders named like ", tag("code", "sliced apple"), ", a table together with its "
    "photos, or just a few photos of one product. A corrected table may come alone.",
)  # fmt: skip


class DatasetPanel:
    def __init__(self, frame: Frame) -> None:
        self.frame, limits = frame, frame.service.limits
        size = f"{limits.upload_bytes // MB:,} MB"
        if limits.dataset_photos:
            size += f" and {limits.dataset_photos:,} photos"
        with gr.Column(elem_id="dataset-panel", min_width=0):
            html(tag("h3", "Dataset"))
            sample = gr.Button("Use the sample dataset")
            upload = gr.UploadButton(
                "Upload your own", file_count="multiple", elem_id="dataset-files"
            )
            html(note(*_FORMS, f" Up to {size}."))
            path = gr.Textbox(
                label="Or a path on this machine",
                placeholder="A folder, table or zip, then Enter",
                max_lines=1,
                visible=not limits.public,
            )
            self.message = html(elem_id="dataset-message")
            self.skip_bad = gr.Checkbox(label="Skip unreadable photos", visible=False)
            with gr.Column(visible=False, min_width=0) as self._naming:
                self.pair = pair = [
                    gr.Textbox(label=f"Their {role}", placeholder=example, max_lines=1)
                    for role, example in (("attribute", "peeled"), ("object", "onion"))
                ]
                name_them = gr.Button("Label the photos", variant="primary")
            with gr.Accordion("How to read it", open=False, visible=False) as self._reading:
                self._columns = [column_picker(field) for field in _COLUMNS]
                typed = [
                    gr.Textbox(label=label, placeholder=example, max_lines=1)
                    for label, example in _TYPED.values()
                ]
                self._box_format = gr.Dropdown(_BOX_FORMATS, value="", label="Box format")
                skip_rows = gr.Checkbox(label="Go on without rows that cannot be understood")
                again = gr.Button("Read it again")
            self.version = hidden_text()
            """The version of the workspace's dataset that this page shows."""

        self.outputs = [
            self.message, self.skip_bad, self.version, self._naming, self._reading, *self._columns,
            self._box_format, *pair,
        ]  # fmt: skip
        """What `current` updates."""
        commands: list[tuple[list, Callable, list]] = [
            ([sample.click], datasets.use_sample, []),
            ([upload.upload], _use_files, [upload]),
            ([path.submit], datasets.use_path, [path]),
            ([name_them.click, pair[1].submit], datasets.label_loose_photos, pair),
            ([again.click], _read_again, [skip_rows, *self._columns, *typed, self._box_format]),
        ]
        for triggers, use, given in commands:
            frame.wiring.on(
                triggers, partial(self._take, use), [frame.visitor, self.version, *given],
                self.outputs, waiting="Reading the photos",
                concurrency_id="datasets", concurrency_limit=2,
            )  # fmt: skip
        frame.wiring.on(frame.arrived, self._arrive, [frame.visitor], self.outputs)

    def data(self, token: str | None) -> Data | None:
        workspace = self.frame.service.visitors.find(token)
        return workspace.data if workspace else None

    def current(self, token: str) -> list[Any]:
        """A value for each of `outputs`."""
        return self._in_order(self._shown(token))

    def require_as_shown(self, workspace: Workspace, version: str, *typed_pair: str) -> None:
        """Make sure that the dataset is the page's, with the words that are typed there now."""
        datasets.require_version(workspace, version)
        if workspace.offered and workspace.offered.loose_photos:
            datasets.label_loose_photos(workspace, self.frame.service.limits, *typed_pair)

    def _shown(self, token: str) -> dict[Any, Any]:
        workspace = self.frame.service.visitors.find(token)
        updates = {self.message: NOTHING, self.version: workspace.version if workspace else ""}
        if workspace and workspace.offered:
            updates |= self._controls_for(workspace.offered)
        if workspace and workspace.data:
            found = workspace.data.inspection
            broken = any(problem.kind == "unreadable" for problem in found.problems)
            loaded = join([tag("b", found.name), f" is loaded: {counted(found.images, 'photo')}."])
            updates[self.message] = notice(loaded, "good")
            updates[self.skip_bad] = gr.update(visible=broken)
        return updates

    def _in_order(self, updates: dict[Any, Any]) -> list[Any]:
        return [updates.get(output, gr.skip()) for output in self.outputs]

    def _controls_for(self, source: DatasetSource, **reading: Any) -> dict[Any, Any]:
        """The ways to read this source again. A table's columns are offered by name."""
        updates = {
            self._naming: gr.update(visible=source.loose_photos),
            self._reading: gr.update(visible=not source.loose_photos, **reading),
            self._box_format: source.columns.box_format or "",
            **dict(zip(self.pair, source.typed_pair, strict=True)),
        }
        names = datasets.column_names(source)
        for field, picker in zip(_COLUMNS, self._columns, strict=True):
            updates[picker] = offer_columns(picker, names, getattr(source.columns, field) or "")
        return updates

    def _arrive(self, token: str) -> list[Any]:
        if workspace := self.frame.service.visitors.find(token):
            datasets.restore(workspace, self.frame.service.limits)
        return self.current(token)

    def _take(self, use: Callable[..., None], token: str, version: str, *given: Any) -> list[Any]:
        service = self.frame.service
        workspace = service.visitors.admit(token)
        before = workspace.offered
        try:
            if use in (datasets.label_loose_photos, _read_again):  # These change what is shown.
                datasets.require_version(workspace, version)
            use(workspace, service.limits, *given)
        except UserError as error:
            data, reason = workspace.data, service.describe(error)
            still = join(["\n", tag("b", data.dataset.name), " is still loaded."]) if data else None
            if isinstance(error, datasets.NoLabelsYet):
                updates = {self.message: notice(join([reason, still]), "info")}
            else:
                updates = {self.message: notice(join([f"Not loaded. {reason}", still]))}
            if workspace.version != version:
                updates = self._shown(token) | updates
            if workspace.offered and workspace.offered is not before:
                updates |= self._controls_for(workspace.offered, open=True)
            return self._in_order(updates)
        return self.current(token)


def column_picker(field: str) -> gr.Dropdown:
    """A name may also be typed, since a table inside a zip on this machine offers none."""
    picker = partial(gr.Dropdown, label=_COLUMNS[field], allow_custom_value=True)
    if field == "attribute":
        return picker(
            [],
            multiselect=True,
            info="Each is a field, such as colour. The first one names the pair.",
        )
    return picker([_AUTOMATIC], value="")


def offer_columns(picker: gr.Dropdown, names: list[str], chosen: str) -> Any:
    """The update for a `column_picker`. Several chosen names have commas between them."""
    choices = [(name, name) for name in names]
    if picker.multiselect:
        return gr.update(choices=choices, value=chosen.split(",") if chosen else [])
    return gr.update(choices=[_AUTOMATIC, *choices], value=chosen)


def _use_files(workspace: Workspace, limits: Limits, payloads: Any) -> None:
    datasets.use_upload(workspace, limits, [Upload.of(payload) for payload in payloads or ()])


def _read_again(workspace: Workspace, limits: Limits, skip_rows: bool, *given: Any) -> None:
    named: dict[str, Any] = {}
    for field, value in zip([*_COLUMNS, *_TYPED, "box_format"], given, strict=True):
        text = ",".join(value) if isinstance(value, list) else value
        if text and text.strip():
            named[field] = text.strip()
    datasets.read_again(workspace, limits, Columns(**named, skip_bad_rows=bool(skip_rows)))
