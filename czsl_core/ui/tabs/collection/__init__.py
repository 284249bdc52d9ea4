"""Collection: search a folder of photos, label it, review its labels and send them to Train."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.collection.download import label_table
from czsl_core.collection.origin import Origin
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.ui.components import adaptation, glossary
from czsl_core.ui.components.dataset_panel import DatasetPanel, column_picker, offer_columns
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.markup import NOTHING, lead, note, notice, stack, tag
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import adapting
from czsl_core.ui.state.models import label
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Workspace
from czsl_core.ui.tabs.collection import commands, intake, modes
from czsl_core.ui.tabs.collection.grid import Place
from czsl_core.ui.tabs.collection.shelf import Shelf
from czsl_core.ui.tabs.collection.state import Collection
from czsl_core.ui.tabs.collection.summary import summary

SEARCH, LABEL, REVIEW = "Search", "Label", "Review"
_TO_TRAIN = "(sent) => { if (sent) document.getElementById('train-button').click(); }"
# Each browser tab has its own session storage, so a reload finds what that tab was showing.
_REMEMBER = "(value) => {{ czsl.remember('{}', value); }}"
_RECALL_COLLECTION = "(token) => [token, czsl.recall('collection')]"
_RECALL_MODE = f"() => czsl.recall('collection-mode') ?? '{SEARCH}'"


def build(panel: DatasetPanel) -> None:
    CollectionTab(panel)


class CollectionTab:
    def __init__(self, panel: DatasetPanel) -> None:
        self.panel, self.frame, self.service = panel, panel.frame, panel.frame.service
        purpose = "Search a folder of photos, label it from nothing, and find its wrong labels."
        html(lead(purpose), elem_id="collection-lead")
        # `opened` and `ready` name the collection that this page shows, and that it has indexed.
        # With `edited`, they get a new value at each change, which makes the views ask again.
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
                min_width=280,
                elem_id="collection-path",
            )
            self.earlier = gr.Dropdown(
                [], label="Your collections", filterable=False, min_width=200
            )
            self.model = self.frame.model_picker(
                gr.Dropdown,
                value=self.service.registry.first,
                label="Model that reads the photos",
                filterable=False,
            )
        glossary.explain_chosen_models(self.frame, self.model, elem_id="collection-model")
        with gr.Row(elem_classes="collection-buttons", elem_id="collection-uploads"):
            self.upload = gr.UploadButton(
                "Upload a zip or photos", file_count="multiple", elem_id="collection-files"
            )
            self.new = gr.Button("New collection", elem_id="collection-new")
            self.folder_labels = gr.Checkbox(
                label="Folders named like “sliced apple” are labels", container=False
            )
        with gr.Accordion("A column for each field", open=False, elem_id="collection-columns"):
            with gr.Row():
                self.columns = [column_picker(role) for role in ("attribute", "object")]
            self.use_columns = gr.Button("Use these columns")
        if limits.public:
            most = f"{limits.upload_bytes // MB:,} MB and {intake.PUBLIC_PHOTOS:,} photos"
            terms = f"Up to {most}. Only you see them, and they go after an idle hour."
            html(note(terms), elem_id="collection-terms")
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
            self.adapt = gr.Button(adaptation.BUTTON, visible=self.service.limits.training)
        self.field = gr.Radio([], label="Field to label and review", visible=False)
        with gr.Row(elem_id="collection-search"):
            self.query = gr.Textbox(
                placeholder="rusty car, then Enter",
                label="Search for",
                container=False,
                max_lines=1,
                min_width=0,
                elem_id="collection-query",
            )
            self.example = gr.UploadButton("By a photo", scale=0, min_width=120)
        with gr.Row(elem_id="collection-words"):
            self.words = [
                gr.Textbox(label=f"Your {role}s (optional)", placeholder=example, max_lines=1)
                for role, example in (("attribute", "ripe, rotten"), ("object", "apple, banana"))
            ]
            self.use_words = gr.Button("Use these words", scale=0)
        self.download_message = html(elem_id="collection-download")
        self.adapted = html(elem_id="collection-adapted")
        self.message = html(elem_id="collection-message", js_on_load="czslReveal(element)")
        self.grid = html(elem_id="collection-grid", js_on_load="czslGrid(element, trigger)")

    def _wire_source(self) -> None:
        frame, limits = self.frame, self.service.limits
        outputs = [self.source_message, self.opened, self.place, self.folder_labels]
        outputs += [self.earlier, self.path, *self.columns, self.field, *self.words]

        def opening(open_it: Callable[..., Collection | None]) -> Callable:
            def handler(token: str, opened: str, *given: Any) -> list[Any]:
                workspace = self.service.visitors.admit(token)
                return self._opened(workspace, open_it(workspace, limits, _id_in(opened), *given))

            return handler

        for trigger, open_it, given in (
            (self.path.submit, intake.open_path, [self.path]),
            (self.upload.upload, _add_files, [self.upload]),
            (self.folder_labels.input, intake.reopen, []),
            (self.earlier.input, _switch, [self.earlier]),
            (self.use_columns.click, _use_columns, [self.path, *self.columns]),
            (self.field.input, _use_field, [self.field]),
        ):
            frame.wiring.on(
                [trigger], opening(open_it),
                [frame.visitor, self.opened, *given, self.folder_labels], outputs,
                waiting="Finding the photos", concurrency_id="collections", concurrency_limit=2,
            )  # fmt: skip
        frame.wiring.on(
            frame.arrived,
            self._resume,
            [frame.visitor, self.opened],
            outputs,
            js=_RECALL_COLLECTION,
        )
        frame.wiring.on([self.path.submit], self._offer_columns, [self.path], self.columns)
        frame.arrived.then(None, None, self.mode, js=_RECALL_MODE)
        self.opened.change(None, self.opened, js=_REMEMBER.format("collection"))
        self.mode.input(None, self.mode, js=_REMEMBER.format("collection-mode"))
        emptied = [self.opened, self.place, self.path, *self.words]
        empty = f"() => [null, ...Array({len(emptied)}).fill('')]"
        self.new.click(None, None, [self.earlier, *emptied], js=empty)
        frame.wiring.clear(
            self.source_message, [self.path, self.opened, self.mode, self.query, self.edited]
        )
        frame.views.show(
            self.summary, self._index, [frame.visitor, self.opened, self.model, self.mode],
            also=[self.ready], slow="Indexing",
        )  # fmt: skip

    def _wire_work(self) -> None:
        frame, whose = self.frame, [self.frame.visitor, self.opened]
        asked = [self.model, self.mode, self.query, self.place]
        frame.views.show(self.grid, self._show, [*whose, *asked, self.ready, self.edited])
        gr.on([self.mode.input, self.query.submit], None, None, self.place, js="() => ''")
        frame.wiring.on(
            [self.grid.click], self._click, [frame.visitor],
            [self.message, self.edited, self.place, self.query],
            trigger_mode="multiple", concurrency_limit=1,
        )  # fmt: skip
        frame.wiring.on(
            [self.example.upload], self._use_example, [frame.visitor, self.example],
            [self.message, self.place, self.query],
        )  # fmt: skip
        submitted = [self.use_words.click, *(box.submit for box in self.words)]
        frame.wiring.on(
            submitted, self._use_words, [*whose, *self.words], [self.message, self.edited]
        )
        frame.wiring.clear(self.message, [self.opened, *asked, *self.words])
        frame.views.download(
            self.download, self._table, [*whose, self.model, self.edited], self.download_message
        )
        frame.views.show(
            self.adapted, self._adapt, [*whose, self.model], also=[frame.models],
            start=self.adapt, slow="Adapting", concurrency_limit=1,
        )  # fmt: skip
        sent = hidden_text()
        outputs = [self.message, sent, *self.panel.outputs]
        frame.wiring.on(
            [self.train.click], self._to_train, whose, outputs, waiting="Reading the photos"
        )
        sent.change(None, sent, js=_TO_TRAIN)

    def _collection(self, token: str, opened: str) -> Collection:
        workspace = self.service.visitors.find(token)
        if workspace is None or not opened:
            raise UserError("No collection is open: give a folder or upload one.")
        return Shelf.of(workspace).get(_id_in(opened))

    def _resume(self, token: str, shown: str | None) -> list[Any]:
        """A reloaded page keeps its collection, and a new page gets the last that was opened."""
        if (workspace := self.service.visitors.find(token)) is None:
            return self._opened(None, None)
        shelf = Shelf.of(workspace)
        origin = None if shown == "" else shelf.origin(_id_in(shown)) or shelf.latest()
        if origin is None:
            return self._opened(workspace, None)
        try:
            return self._opened(workspace, shelf.get(origin.id))
        except UserError:  # It stays the page's collection, whose summary says what is wrong.
            return [*self._source(workspace, origin), "", ""]

    def _opened(self, workspace: Workspace | None, collection: Collection | None) -> list[Any]:
        if collection is None:
            return [*self._source(workspace, None), gr.skip(), gr.skip()]
        words = map(", ".join, collection.labels.words)
        return [*self._source(workspace, collection.origin), *words]

    def _source(self, workspace: Workspace | None, origin: Origin | None) -> list[Any]:
        """The outputs of opening a collection, apart from its words."""
        origins = Shelf.of(workspace).origins() if workspace else []
        # Format 2 made a record each time that a folder was opened, and one of those is enough.
        distinct: dict[object, Origin] = {}
        for each in filter(None, [origin, *origins]):
            distinct.setdefault((each.path, each.uploads), each)
        choices = [(_title(each), each.id) for each in distinct.values()]
        listed = gr.update(choices=choices, value=origin.id if origin else None)
        if origin is None or workspace is None:
            return [NOTHING, "", "", gr.skip(), listed, *[gr.skip()] * 4]
        opened, path = f"{origin.id}:{_new_version()}", origin.path or origin.archive or ""
        names, chosen = (
            intake.column_names(workspace, origin),
            (",".join(origin.fields), origin.object_column),
        )
        pickers = [offer_columns(p, names, c) for p, c in zip(self.columns, chosen, strict=True)]
        field = gr.update(
            choices=[(name, name) for name in origin.fields],
            value=origin.field or None,
            visible=len(origin.fields) > 1,
        )
        return [NOTHING, opened, "", origin.folder_labels, listed, path, *pickers, field]

    def _offer_columns(self, typed: str) -> list[Any]:
        """A table that cannot be opened without them still offers its columns."""
        names = intake.columns_at(typed, self.service.limits)
        updates = [offer_columns(picker, names, "") for picker in self.columns]
        return [gr.update(choices=update["choices"]) for update in updates]

    def _index(self, token: str, opened: str, model: str, mode: str) -> tuple[Markup, str]:
        if not opened:
            return notice("Start with some photos. They need no labels.", "info"), ""
        collection, loaded = self._collection(token, opened), self.service.predictor(token, model)
        analysis = collection.analyse(loaded.model, find_copies=mode == REVIEW)
        shown = summary(collection, analysis.searcher.index, self.service.without_paths)
        return shown, f"{opened}:{model}:{mode}:{_new_version()}"

    def _show(
        self,
        token: str,
        opened: str,
        model: str,
        mode: str,
        query: str | None,
        place: str,
        ready: str | None,
        _edited: str,
    ) -> Markup:
        if not opened:
            return NOTHING
        collection, loaded = self._collection(token, opened), self.service.predictor(token, model)
        # Once the page has seen the indexing end, the cache has it, even if the app has restarted.
        is_indexed = (ready or "").startswith(f"{opened}:{model}:{mode}:")
        find = collection.analyse if is_indexed else collection.analysed
        if (analysis := find(loaded.model, find_copies=mode == REVIEW)) is None:
            return NOTHING
        at = Place.parse(place)
        if mode == SEARCH:
            outside = intake.example(self.service.visitors.admit(token), at.like)
            body = modes.search(collection, analysis, at, query or "", outside)
        elif mode == LABEL:
            body = modes.label(collection, analysis, at)
        else:
            body = modes.review(collection, analysis, at)
        return tag(
            ".stack",
            body,
            data_collection=collection.id,
            data_field=collection.labels.field,
            data_drawn=hash(body),
        )

    def _click(self, token: str, event: gr.EventData) -> list[Any]:
        click = commands.Click.of(event._data)
        if click.name in ("go", "like"):
            return [NOTHING, gr.skip(), click.value, "" if click.name == "like" else gr.skip()]
        message = NOTHING
        try:
            commands.apply(self._collection(token, click.collection), click)
        except UserError as error:  # The page may be out of date, so it is drawn again even so.
            message = notice(self.service.describe(error))
        return [message, _new_version(), gr.skip(), gr.skip()]

    def _use_example(self, token: str, payload: Any) -> tuple[Markup, str, str]:
        workspace = self.service.visitors.admit(token)
        name = intake.keep_example(workspace, self.service.limits, Upload.of(payload))
        return NOTHING, str(Place(like=name)), ""

    def _use_words(self, token: str, opened: str, *typed: str | None) -> tuple[Markup, str]:
        attributes, objects = (
            self.service.typed(text, role)[f"{role}s"] if text and text.strip() else ()
            for text, role in zip(typed, ("attribute", "object"), strict=True)
        )
        self._collection(token, opened).labels.use_words(attributes, objects)
        return NOTHING, _new_version()

    def _table(self, token: str, opened: str, model: str, _edited: str) -> tuple[str, bytes]:
        collection = self._collection(token, opened)
        proposals = collection.analyse(self.service.predictor(token, model).model).proposals()
        name = f"{Path(collection.name).stem.removesuffix('-labels')}-labels.csv"
        fields = Shelf.of(self.service.visitors.admit(token)).every_field(collection)
        others = [labels for labels in fields if labels is not collection.labels]
        return name, label_table(collection.labels, proposals, collection.locations, others)

    def _adapt(self, token: str, opened: str, model: str) -> tuple[Markup, str]:
        photos = list(self._collection(token, opened).labels.photos)
        name, record = adapting.adapt(self.service, token, model, photos)
        saved = notice(f"{label(name)} is now among the models of every tab.", "good")
        return stack(saved, adaptation.findings(record)), self.service.listing(token)

    def _to_train(self, token: str, opened: str) -> list[Any]:
        workspace, collection = self.service.visitors.admit(token), self._collection(token, opened)
        intake.send_to_train(workspace, self.service.limits, collection)
        return [NOTHING, _new_version(), *self.panel.current(token)]


def _add_files(
    workspace: Workspace, limits: Limits, current: str, payloads: Any, folder_labels: bool
) -> Collection:
    uploads = [Upload.of(payload) for payload in payloads or ()]
    return intake.add_upload(workspace, limits, current, uploads, folder_labels)


def _switch(
    workspace: Workspace, limits: Limits, _current: str, chosen: str, _folder_labels: bool
) -> Collection:
    return intake.switch(workspace, limits, chosen)


def _use_columns(
    workspace: Workspace,
    limits: Limits,
    current: str,
    typed: str | None,
    fields: list[str] | None,
    object_column: str | None,
    folder_labels: bool,
) -> Collection:
    columns = [name.strip() for name in fields or () if name.strip()], (object_column or "").strip()
    return intake.use_columns(workspace, limits, current, typed, columns, folder_labels)


def _use_field(
    workspace: Workspace, limits: Limits, current: str, field: str, _folder_labels: bool
) -> Collection:
    return intake.use_field(workspace, limits, current, field)


def _title(origin: Origin) -> str:
    """Two collections may have one name, as when a new one was begun on the same folder."""
    added = len(origin.uploads) - (0 if origin.path else 1)
    return f"{origin.name} + {counted(added, 'upload')}" if added else origin.name


def _id_in(opened: str | None) -> str:
    return (opened or "").partition(":")[0]


def _new_version() -> str:
    return secrets.token_hex(4)
