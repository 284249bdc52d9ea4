"""Collection: search a folder of photos, label it, review its labels and send them to Train."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.data.wording import as_lines, counted
from czsl_core.errors import UserError
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.markup import NOTHING, lead, note, notice, stack, tag
from czsl_core.ui.options import MB
from czsl_core.ui.state import datasets
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.tabs.collection import commands, modes, state
from czsl_core.ui.tabs.collection.grid import Place
from czsl_core.ui.tabs.collection.state import Collection

SEARCH, LABEL, REVIEW = "Search", "Label", "Review"
_TO_TRAIN = "(sent) => { if (sent) document.getElementById('train-button').click(); }"


def build(panel: DatasetPanel) -> None:
    CollectionTab(panel)


class CollectionTab:
    def __init__(self, panel: DatasetPanel) -> None:
        self.panel, self.frame, self.service = panel, panel.frame, panel.frame.service
        html(lead("Search a folder of photos, label it from nothing, and find its wrong labels."))
        # `opened`, `ready` and `edited` get a new value when the collection, its index or its
        # labels change, which makes the views ask again.
        self.opened, self.ready, self.edited, self.place = (hidden_text() for _ in range(4))
        self._lay_out_source()
        with gr.Column(elem_id="collection-work"):
            self._lay_out_work()
        self._wire_source()
        self._wire_work()

    def _lay_out_source(self) -> None:
        limits = self.service.limits
        with gr.Row(elem_id="collection-source"):
            self.path = gr.Textbox(
                label="A folder, table or zip on this machine",
                placeholder="Its path, then Enter",
                max_lines=1,
                visible=not limits.public,
                scale=3,
                elem_id="collection-path",
            )
            self.model = self.frame.model_picker(
                gr.Dropdown,
                value=self.service.registry.first,
                label="Model that reads the photos",
                filterable=False,
            )
        with gr.Row(elem_classes="collection-buttons"):
            self.upload = gr.UploadButton(
                "Upload a zip or photos", file_count="multiple", elem_id="collection-files"
            )
            self.folder_labels = gr.Checkbox(
                label="Folders named like “sliced apple” are labels", container=False
            )
        if limits.public:
            most = f"{limits.upload_bytes // MB:,} MB and {state.PUBLIC_PHOTOS:,} photos"
            html(note(f"Up to {most}. Only you see them, and they go after an idle hour."))
        self.source_message = html(elem_id="collection-source-message")
        self.summary = html(elem_id="collection-summary")

    def _lay_out_work(self) -> None:
        with gr.Row(elem_classes="collection-buttons"):
            self.mode = gr.Radio(
                [SEARCH, LABEL, REVIEW],
                value=SEARCH,
                container=False,
                elem_classes="segmented",
                elem_id="collection-mode",
            )
            self.download = gr.Button("Download the labels")
            self.train = gr.Button("Train on them", visible=self.service.limits.training)
        self.query = gr.Textbox(
            placeholder="rusty car, then Enter",
            label="Search for",
            container=False,
            max_lines=1,
            elem_id="collection-query",
        )
        with gr.Row(elem_id="collection-words"):
            self.words = [
                gr.Textbox(label=f"Your {role}s (optional)", placeholder=example, max_lines=1)
                for role, example in (("attribute", "ripe, rotten"), ("object", "apple, banana"))
            ]
            self.use_words = gr.Button("Use these words", scale=0)
        self.download_message = html(elem_id="collection-download")
        self.grid = html(elem_id="collection-grid", js_on_load="czslGrid(element, trigger)")
        self.message = html(elem_id="collection-message")

    def _wire_source(self) -> None:
        frame, limits = self.frame, self.service.limits
        outputs = [self.source_message, self.opened, self.place, self.folder_labels, *self.words]

        def opening(open_it: Callable[..., None]) -> Callable:
            def handler(token: str, *given: Any) -> list[Any]:
                open_it(self.service.visitors.admit(token), limits, *given)
                return self._opened(token)

            return handler

        def open_files(workspace: Any, limits: Any, payloads: Any, folder_labels: bool) -> None:
            uploads = [Upload.of(payload) for payload in payloads or ()]
            state.open_upload(workspace, limits, uploads, folder_labels)

        for trigger, open_it, given in (
            (self.path.submit, state.open_path, [self.path]),
            (self.upload.upload, open_files, [self.upload]),
            (self.folder_labels.input, state.reopen, []),
        ):
            frame.wiring.on(
                [trigger], opening(open_it), [frame.visitor, *given, self.folder_labels], outputs,
                waiting="Finding the photos", concurrency_id="collections", concurrency_limit=2,
            )  # fmt: skip
        frame.wiring.on(frame.arrived, self._opened, [frame.visitor], outputs)
        frame.views.show(
            self.summary, self._index, [frame.visitor, self.model, self.mode, self.opened],
            also=[self.ready], slow="Indexing",
        )  # fmt: skip

    def _wire_work(self) -> None:
        frame, visitor = self.frame, self.frame.visitor
        versions = [self.opened, self.ready, self.edited]
        asked = [self.model, self.mode, self.query, self.place, *versions]
        frame.views.show(self.grid, self._show, [visitor, *asked])
        gr.on([self.mode.input, self.query.submit], None, None, self.place, js="() => ''")
        frame.wiring.on(
            [self.grid.click], self._click, [visitor],
            [self.message, self.edited, self.place, self.query],
            trigger_mode="multiple", concurrency_limit=1,
        )  # fmt: skip
        submitted = [self.use_words.click, *(box.submit for box in self.words)]
        frame.wiring.on(
            submitted, self._use_words, [visitor, *self.words], [self.message, self.edited]
        )
        frame.views.download(
            self.download, self._table, [visitor, self.edited], self.download_message
        )
        sent = hidden_text()
        outputs = [self.message, sent, *self.panel.outputs]
        frame.wiring.on(
            [self.train.click], self._to_train, [visitor], outputs, waiting="Reading the photos"
        )
        sent.change(None, sent, js=_TO_TRAIN)

    def _current(self, token: str) -> Collection | None:
        return state.current(self.service.visitors.find(token))

    def _required(self, token: str) -> Collection:
        if (collection := self._current(token)) is None:
            raise UserError("No collection is open: give a folder or upload one.")
        return collection

    def _opened(self, token: str) -> list[Any]:
        if (collection := self._current(token)) is None:
            return [NOTHING, "", "", gr.skip(), gr.skip(), gr.skip()]
        words = map(", ".join, collection.labels.words)
        return [NOTHING, _new_version(), "", collection.origin.folder_labels, *words]

    def _index(self, token: str, model: str, mode: str, opened: str) -> tuple[Markup, str]:
        if not opened or (collection := self._current(token)) is None:
            return notice("Start with some photos. They need no labels.", "info"), ""
        loaded, labels = self.service.predictor(token, model).model, collection.labels
        index = collection.analyse(loaded, find_copies=mode == REVIEW).searcher.index
        said = f": {counted(len(index), 'photo')}"
        said += f", of which {len(labels.given):,} came with a label." if labels.given else "."
        remarks = list(labels.notes)
        if index.unreadable:
            lines = [f"{labels.name_of(photo)}: {why}" for photo, why in index.unreadable.items()]
            remarks.append(f"{counted(len(lines), 'photo')} cannot be read:{as_lines(lines, 5)}")
        summary = stack(
            tag("p.indexed", tag("b", collection.origin.name), said),
            *(notice(self.service.without_paths(text), "warning") for text in remarks),
        )
        return summary, _new_version()

    def _show(self, token: str, model: str, mode: str, query: str, place: str, *_: str) -> Markup:
        collection = self._current(token)
        analysis = collection and collection.analysis
        if not collection or not analysis or (mode == REVIEW and collection.copies is None):
            return NOTHING
        if analysis.searcher.index.model is not self.service.predictor(token, model).model:
            return NOTHING
        if mode == SEARCH:
            body = modes.search(collection, analysis, Place.parse(place), query or "")
        else:
            show = modes.label if mode == LABEL else modes.review
            body = show(collection, analysis, Place.parse(place))
        return tag(".stack", body, data_collection=collection.key, data_drawn=hash(body))

    def _click(self, token: str, event: gr.EventData) -> list[Any]:
        click = commands.Click.of(event._data)
        if click.name in ("go", "like"):
            return [NOTHING, gr.skip(), click.value, "" if click.name == "like" else gr.skip()]
        commands.apply(self._required(token), click)
        return [NOTHING, _new_version(), gr.skip(), gr.skip()]

    def _use_words(self, token: str, *typed: str | None) -> tuple[Markup, str]:
        attributes, objects = (
            self.service.typed(text, role)[f"{role}s"] if text and text.strip() else ()
            for text, role in zip(typed, ("attribute", "object"), strict=True)
        )
        self._required(token).labels.use_words(attributes, objects)
        return NOTHING, _new_version()

    def _table(self, token: str, _edited: str) -> tuple[str, bytes]:
        collection = self._required(token)
        name = f"{Path(collection.origin.name).stem}-labels.csv"
        return name, collection.table(relative=collection.origin.unpacked)

    def _to_train(self, token: str) -> list[Any]:
        workspace, collection = self.service.visitors.admit(token), self._required(token)
        table = state.write_training_table(workspace, collection)
        datasets.use_table(workspace, self.service.limits, table, collection.origin.name)
        return [NOTHING, _new_version(), *self.panel.current(token)]


def _new_version() -> str:
    return secrets.token_hex(4)
