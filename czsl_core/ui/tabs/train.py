"""Train: from a dataset to a model that every tab can use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.data.wording import counted
from czsl_core.evaluation import plots
from czsl_core.methods import TRAINABLE
from czsl_core.models.record import read_record
from czsl_core.training.jobs.estimate import estimate
from czsl_core.training.jobs.job import Status
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.dataset_view import describe_dataset
from czsl_core.ui.components.events import html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import (
    NOTHING,
    card,
    chart,
    lead,
    meter,
    note,
    notice,
    points,
    table,
    tag,
)
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.models import OWN, label
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.training_jobs import TrainingJobs
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Workspace

_POLL_SECONDS = 2
_TONES: dict[str, Any] = {"finished": "good", "stopped": "warning", "failed": "error"}
_NO_DATASET = notice("Start with a dataset: the sample takes one click.", "info")
_TO_PREDICT = "() => document.getElementById('predict-button').click()"


def build(panel: DatasetPanel, model: gr.Dropdown) -> None:
    frame, service = panel.frame, panel.frame.service
    html(lead("Teach a model your own attributes and objects, from labelled photos."))
    summary = html(_NO_DATASET, elem_id="dataset-summary")

    def summarise(token: str) -> Markup:
        if data := panel.data(token):
            return describe_dataset(data.inspection, service)
        return _NO_DATASET

    frame.wiring.on([panel.version.change], summarise, [frame.visitor], [summary])
    if service.limits.training:
        _build_job(panel, model)
    else:
        html(notice("Training is turned off here: run the app on your own machine.", "warning"))
    with gr.Accordion("Your models: download and upload", open=False):
        _build_models(frame)


def _build_job(panel: DatasetPanel, model: gr.Dropdown) -> None:
    frame, service = panel.frame, panel.frame.service
    jobs, limits, visitors = TrainingJobs(service), service.limits, service.visitors
    with gr.Row():
        choose = partial(gr.Dropdown, filterable=False, min_width=130)
        recipe = [
            choose([(label(m), m) for m in TRAINABLE], value="cams", label="Method"),
            choose(list(limits.presets), value="quick", label="Preset"),
            gr.Textbox(label="Epochs", placeholder="The preset’s", max_lines=1, min_width=130),
        ]
        name = gr.Textbox(label="Name", placeholder="my-cams", max_lines=1, min_width=130)
    forecast = html(elem_id="estimate")
    with gr.Row(elem_classes="buttons"):
        start = gr.Button("Start training", variant="primary")
        stop, resume = gr.Button("Stop", visible=False), gr.Button("Resume", visible=False)
        use = gr.Button("Predict with this model", visible=False)
    message, progress = html(elem_id="job-message"), html(elem_id="job")
    timer = gr.Timer(_POLL_SECONDS, active=False)

    def foretell(tab: str, token: str, skip_bad: bool, *choices: Any) -> Markup:
        settings, data = jobs.settings(*choices), panel.data(token)
        if tab != "train" or data is None or visitors.admit(token).is_training:
            return NOTHING
        if settings.backbone != service.registry.source_of(service.registry.backbone.name):
            return note(f"A paper’s recipe: it downloads {settings.backbone}, and needs a GPU.")
        time = estimate(datasets.usable(data, skip_bad), settings).describe()
        cap = (
            f" A job stops after {limits.job_seconds / 60:g} minutes here."
            if limits.job_seconds
            else ""
        )
        return tag(
            "p",
            f"Training for {counted(settings.epochs, 'epoch')} will take ",
            tag("b", time),
            ".",
            cap,
        )

    def poll(token: str) -> list[Any]:
        workspace = visitors.find(token)
        status = workspace.training.job.status() if workspace and workspace.training else None
        state = status and status.state
        return [
            _progress(workspace, status, service) if workspace and status else NOTHING,
            gr.update(visible=state != "running"),
            gr.update(visible=state == "running"),
            gr.update(visible=state in ("stopped", "failed")),
            gr.update(visible=state == "finished"),
            gr.Timer(active=state == "running"),
            service.listing(token),
        ]

    def begin(workspace: Workspace, wanted: str, skip_bad: bool, *choices: Any) -> None:
        jobs.start(workspace, jobs.settings(*choices), wanted, skip_bad)

    def act(action: Callable, token: str, *values: Any) -> list[Any]:
        action(visitors.admit(token), *values)
        return [NOTHING, *poll(token)]

    def finished(token: str) -> list[Any]:
        chosen = OWN + visitors.admit(token).require_training().name
        return [NOTHING, gr.update(choices=service.choices(token), value=chosen)]

    on, shown = frame.wiring.on, [progress, start, stop, resume, use, timer, frame.models]
    watched: list[Any] = [frame.tab, panel.version, panel.skip_bad, *recipe]
    changes = [control.change for control in watched]
    asked = [frame.tab, frame.visitor, panel.skip_bad, *recipe]
    on(changes, foretell, asked, [forecast], concurrency_limit=1)
    on([timer.tick], poll, [frame.visitor], shown)
    on(frame.arrived, poll, [frame.visitor], shown)
    for button, action, inputs, waiting in (
        (start, begin, [name, panel.skip_bad, *recipe], "Starting"),
        (stop, lambda workspace: workspace.require_training().job.stop(), [], "Stopping"),
        (resume, jobs.resume, [], "Resuming"),
    ):
        on(
            [button.click], partial(act, action), [frame.visitor, *inputs], [message, *shown],
            waiting=waiting, trigger_mode="once",
        )  # fmt: skip
    on([use.click], finished, [frame.visitor], [message, model]).then(None, js=_TO_PREDICT)


def _progress(workspace: Workspace, status: Status, service: Service) -> Markup:
    name, said = workspace.require_training().name, service.without_paths(status.message)
    running, curves = status.state == "running", status.history or status.losses
    return card(
        f"{name}: {status.state}",
        tag("p", said) if running else notice(said, _TONES[status.state]),
        meter(status.fraction or 0) if running else None,
        *(notice(service.without_paths(warning), "warning") for warning in status.warnings),
        chart(
            plots.training_curves(status.history, status.losses, status.epochs),
            "Loss and validation AUC by epoch",
        )
        if curves
        else None,
        _figures(workspace, name) if status.state == "finished" else None,
        note("You may close or reload this page: the job goes on.") if running else None,
    )


def _figures(workspace: Workspace, name: str) -> Markup | None:
    validation = read_record(workspace.runs / name).validation
    rows = [
        [
            title,
            *(
                points(validation.get(prefix + world, {}).get("auc"))
                for world in ("closed", "open")
            ),
        ]
        for title, prefix in ((name, ""), ("Zero-shot, with no training", "zero-shot "))
    ]
    return table(["Validation AUC", "Closed world", "Open world"], rows) if validation else None


def _build_models(frame: Frame) -> None:
    service, wiring = frame.service, frame.wiring
    chosen = frame.model_picker(gr.Dropdown, own=True, label="Your model", filterable=False)
    with gr.Row(elem_classes="buttons"):
        download = gr.Button("Download the model")
        upload = gr.UploadButton("Upload a model’s zip", elem_id="model-file")
        delete = gr.Button("Delete the model", visible=service.limits.public)
    message = html(elem_id="models-message")

    def take(token: str, payload: Any) -> tuple[Markup, str]:
        name = label(own_models.upload(service, token, Upload.of(payload)))
        return notice(f"{name} is now among the models of every tab.", "good"), service.listing(
            token
        )

    def drop(token: str, name: str) -> tuple[Markup, str]:
        own_models.delete(service, token, name)
        return notice(f"{label(name)} is deleted.", "good"), service.listing(token)

    outputs = [message, frame.models]
    frame.views.download(
        download, partial(own_models.download, service), [frame.visitor, chosen], message
    )
    wiring.on(
        [upload.upload],
        take,
        [frame.visitor, upload],
        outputs,
        waiting="Loading the model",
        concurrency_limit=1,
    )
    wiring.on([delete.click], drop, [frame.visitor, chosen], outputs)
