"""Train: from a dataset to a model that every tab can use."""

import secrets
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.data.wording import counted
from czsl_core.methods import TRAINABLE
from czsl_core.training.jobs.estimate import estimate
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.dataset_view import describe_dataset
from czsl_core.ui.components.events import BUTTON_CLICKS, hidden_text, html
from czsl_core.ui.components.job_card import job_card
from czsl_core.ui.components.markup import NOTHING, lead, note, notice, stack, tag
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.models import OWN, label
from czsl_core.ui.state.training_jobs import TrainingJobs
from czsl_core.ui.tabs import your_models

_POLL_SECONDS = 2
_NO_DATASET = notice("Start with a dataset: the sample takes one click.", "info")
_CROSS_VALIDATION = " If that helps, cross-validation then repeats it a few times."
_ADDING = (
    "The model learns the dataset’s pairs without its old photos, and is saved under a new name. "
    "Five photos of each product are enough."
)
_SHOW_FIELDS = """(goal) => ["new", "new", "new", "add"].map(
    (needed) => ({__type__: "update", visible: goal === needed}))"""
_OPEN_PREDICT = "() => document.getElementById('predict-button').click()"


def build(panel: DatasetPanel, model: gr.Dropdown) -> None:
    frame, service = panel.frame, panel.frame.service
    html(lead("Teach a model your own attributes and objects, from labelled photos."))

    def summarise(token: str, _version: str) -> Markup:
        data = panel.data(token)
        return describe_dataset(data.inspection, service) if data else _NO_DATASET

    summary = html(_NO_DATASET, elem_id="dataset-summary")
    frame.views.show(summary, summarise, [frame.visitor, panel.version])
    if service.limits.training:
        jobs, changed = TrainingJobs(service), hidden_text()
        _build_form(panel, jobs, changed)
        _build_jobs(panel, jobs, changed, model)
    else:
        html(notice("Training is turned off here: run the app on your own machine.", "warning"))
    with gr.Accordion("Your models: download and upload", open=False):
        your_models.build(frame)


def _build_form(panel: DatasetPanel, jobs: TrainingJobs, changed: gr.Textbox) -> None:
    """`changed` gets a new value after each command, so that the jobs are drawn again."""
    frame, service, limits = panel.frame, panel.frame.service, panel.frame.service.limits
    goal = gr.Radio(
        [("Train a new model", "new"), ("Add products to a model", "add")],
        value="new",
        show_label=False,
        elem_classes="segmented",
    )
    with gr.Row():
        choose = partial(gr.Dropdown, filterable=False, min_width=130)
        recipe = [
            choose([(label(m), m) for m in TRAINABLE], value="cams", label="Method"),
            choose(list(limits.presets), value="quick", label="Preset"),
            gr.Textbox(label="Epochs", placeholder="The preset’s", max_lines=1, min_width=130),
        ]
        base = frame.model_picker(
            choose, value=service.registry.first, label="Add to", visible=False
        )
        name = gr.Textbox(label="Name", placeholder="my-model", max_lines=1, min_width=130)
    goal.change(None, goal, [*recipe, base], js=_SHOW_FIELDS)
    forecast = html(elem_id="estimate")
    start, message = gr.Button("Start training", variant="primary"), html(elem_id="job-message")

    def forecast_time(
        token: str, _version: str, skip_bad: bool, goal: str, _base: str, *choices: Any
    ) -> Markup:
        if goal == "add":
            return note(_ADDING)
        settings, workspace = jobs.settings(*choices), service.visitors.find(token)
        if not workspace or not workspace.data or workspace.is_training:
            return NOTHING
        if settings.backbone != service.registry.source_of(service.registry.backbone.name):
            return note(f"A paper’s recipe: it downloads {settings.backbone}, and needs a GPU.")
        with workspace.reading() as data:
            time = estimate(datasets.for_training(data, skip_bad), settings).describe()
        cap = limits.job_seconds and f" A job stops after {limits.job_seconds / 60:g} minutes here."
        epochs = counted(settings.epochs, "epoch")
        again = None if data.dataset.split("val") else _CROSS_VALIDATION
        return tag("p", f"Training for {epochs} will take ", tag("b", time), ".", again, cap)

    def begin(
        token: str, wanted: str, _version: str, skip_bad: bool, goal: str, base: str, *choices: Any
    ) -> tuple:
        workspace = service.visitors.admit(token)
        if goal == "add":
            jobs.add_to(workspace, service.folder(token, base), wanted, skip_bad)
        else:
            jobs.start(workspace, jobs.settings(*choices), wanted, skip_bad)
        return NOTHING, secrets.token_hex(4)

    inputs = [panel.version, panel.skip_bad, goal, base, *recipe]
    frame.views.show(forecast, forecast_time, [frame.visitor, *inputs], concurrency_limit=1)
    frame.wiring.on(
        [start.click], begin, [frame.visitor, name, *inputs], [message, changed],
        waiting="Starting", trigger_mode="once",
    )  # fmt: skip
    frame.wiring.clear(message, [*inputs, changed, frame.models])


def _build_jobs(
    panel: DatasetPanel, jobs: TrainingJobs, changed: gr.Textbox, model: gr.Dropdown
) -> None:
    frame, service = panel.frame, panel.frame.service
    message, cards = html(), html(elem_id="job", js_on_load=BUTTON_CLICKS)
    timer, used = gr.Timer(_POLL_SECONDS, active=False), hidden_text()

    def show(token: str, tab: str, *_changes: str) -> tuple:
        """On other tabs it only watches for the model of a job that finishes."""
        workspace = service.visitors.find(token)
        statuses = workspace.jobs() if workspace else {}
        shown = (
            job_card(name, status, service, with_curves=at == 0)
            for at, (name, status) in enumerate(statuses.items())
            if at == 0 or status.state != "finished"
        )
        running = any(status.state == "running" for status in statuses.values())
        drawn = stack(*shown) if statuses and tab == "train" else NOTHING
        return drawn, gr.update(active=running), service.listing(token)

    def act(token: str, button: gr.EventData) -> tuple:
        workspace, name, done = service.visitors.admit(token), button.value, secrets.token_hex(4)
        if button.name == "use":
            chosen = gr.update(choices=service.choices(token), value=OWN + name)
            return NOTHING, gr.skip(), chosen, done
        if button.name == "stop":
            workspace.job(name).stop()
        elif button.name == "resume":
            jobs.resume(workspace, name)
        elif button.name == "delete":
            own_models.delete(service, token, OWN + name)
        return NOTHING, done, gr.skip(), gr.skip()

    frame.views.show(
        cards, show, [frame.visitor, frame.tab, changed, frame.models],
        also=[timer, frame.models], refresh=[timer.tick], on_any_tab=True,
    )  # fmt: skip
    frame.wiring.on([cards.click], act, [frame.visitor], [message, changed, model, used])
    frame.wiring.clear(message, [changed, frame.models])
    used.change(None, js=_OPEN_PREDICT)
