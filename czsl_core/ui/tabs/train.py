"""Train: from a dataset to a model that every tab can use."""

import json
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.methods import AUTO, FEW_SHOT, FIELD_QUERIES, PROBE, TRAINABLE
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.protocol import choose_protocol
from czsl_core.training.auto import contenders
from czsl_core.training.jobs.estimate import Estimate, estimate
from czsl_core.training.jobs.job import Job
from czsl_core.ui.components import glossary
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.dataset_view import describe_dataset
from czsl_core.ui.components.events import BUTTON_CLICKS, QUIET, hidden_text, html
from czsl_core.ui.components.job_card import job_card
from czsl_core.ui.components.markup import NOTHING, lead, note, notice, stack, tag
from czsl_core.ui.components.photo_panel import PhotoPanel
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.models import OWN, label
from czsl_core.ui.state.training_jobs import TrainingJobs
from czsl_core.ui.state.uploads import copy_among_uploads
from czsl_core.ui.tabs import your_models

_POLL_SECONDS = 2
_NO_DATASET = notice(
    "There is no labelled dataset yet. Upload your own, or use the sample.", "info"
)
_GOALS = {
    "new": "Train a new model",
    "both": "Train the baseline and CAMS",
    "add": "Add products to a model",
}
_ADDING = (
    "The model learns the dataset’s pairs without its old photos, and is saved under a new name. "
    "Five photos of each product are enough. A catalogue’s new value changes only its own field."
)
# For the method, the preset, the epochs and the model to add to. It offers only what has an effect.
_SHOW_FIELDS = """(goal, method, preset) => {{
    const presets = {presets}[goal === "new" ? method : "cams"];
    const choices = presets.map((name) => [name, name]);
    const value = presets.includes(preset) ? preset : presets[0];
    return [
        {{visible: goal === "new"}},
        {{visible: goal !== "add" && presets.length > 1, choices, value}},
        {{visible: goal === "both" || (goal === "new" && !{closed_form}.includes(method))}},
        {{visible: goal === "add"}},
    ].map((update) => ({{__type__: "update", ...update}}));
}}"""
_OPEN_TAB = "(asked) => document.getElementById(`${asked.split(' ')[0]}-button`).click()"
_COMPARE_WHEN_FINISHED = """let watched;
new MutationObserver(() => {
    const compare = element.querySelector("button[name=compare]");
    if (compare && compare.value === watched) compare.click();
    watched = element.querySelector("button[name=stop]")?.value;
}).observe(element, {childList: true, subtree: true, attributes: true});"""


def build(panel: DatasetPanel, photos: PhotoPanel) -> None:
    frame, service = panel.frame, panel.frame.service
    html(lead("Teach a model your own attributes and objects, from labelled photos."))
    summary = html(_NO_DATASET, elem_id="dataset-summary")
    goal = gr.Radio(
        [(title, name) for name, title in _GOALS.items()],
        value="new",
        show_label=False,
        elem_classes="segmented",
        visible=service.limits.training,
    )

    def summarise(token: str, _version: str, goal: str) -> Markup:
        if (data := panel.data(token)) is None:
            return _NO_DATASET
        return describe_dataset(data.inspection, service, adding=goal == "add")

    def suggest_goal(token: str) -> Any:
        """One pair cannot make a model."""
        data, workspace = panel.data(token), service.visitors.find(token)
        is_one_product = workspace and workspace.offered and workspace.offered.loose_photos
        return "add" if is_one_product or (data and data.inspection.pairs == 1) else gr.skip()

    frame.views.show(summary, summarise, [frame.visitor, panel.version, goal])
    panel.version.change(suggest_goal, frame.visitor, goal, **QUIET)
    if service.limits.training:
        jobs, changed = TrainingJobs(service), hidden_text()
        _build_form(panel, jobs, changed, goal)
        _build_jobs(panel, jobs, changed, photos)
    else:
        html(notice("Training is turned off here: run the app on your own machine.", "warning"))
    with gr.Accordion("Your models: download and upload", open=False):
        your_models.build(frame)


def _build_form(
    panel: DatasetPanel, jobs: TrainingJobs, changed: gr.Textbox, goal: gr.Radio
) -> None:
    """`changed` gets a new value after each command, so that the jobs are drawn again."""
    frame, service, limits = panel.frame, panel.frame.service, panel.frame.service.limits
    with gr.Row():
        choose = partial(gr.Dropdown, filterable=False, min_width=130)
        methods = [(label(method), method) for method in TRAINABLE]
        recipe = [
            choose(methods, value=AUTO, label="Method"),
            choose(
                list(limits.presets), value="quick", label="Preset", visible=len(limits.presets) > 1
            ),
            gr.Textbox(label="Epochs", placeholder="The preset’s", max_lines=1, min_width=130),
        ]
        base = frame.model_picker(
            choose, newest=True, value=service.registry.first, label="Add to", visible=False
        )
        name = gr.Textbox(label="Name", placeholder="my-model", max_lines=1, min_width=130)
    presets = {method: distinct_presets(method, limits.presets) for method in TRAINABLE}
    show_fields = _SHOW_FIELDS.format(
        presets=json.dumps(presets), closed_form=json.dumps([FEW_SHOT, PROBE, FIELD_QUERIES])
    )
    gr.on(
        [goal.change, recipe[0].change], None, [goal, *recipe[:2]], [*recipe, base], js=show_fields
    )
    frame.views.show(html(elem_id="recipe"), _explain_recipe, [goal, *recipe[:2]])
    forecast = html(elem_id="estimate")
    start, message = gr.Button("Start training", variant="primary"), html(elem_id="job-message")

    def to_train(goal: str, method: str, preset: str, epochs: str) -> list[Settings]:
        methods = ["baseline", "cams"] if goal == "both" else [method]
        return [jobs.settings(each, preset, epochs) for each in methods]

    def forecast_time(
        token: str, _version: str, skip_bad: bool, goal: str, _base: str, *choices: Any
    ) -> Markup:
        if goal == "add":
            return note(_ADDING)
        runs, workspace = to_train(goal, *choices), service.visitors.find(token)
        if not workspace or not workspace.data or workspace.is_training:
            return NOTHING
        if runs[0].backbone != service.registry.source_of(service.registry.backbone.name):
            return note(f"This preset downloads {runs[0].backbone}, and needs a GPU.")
        with workspace.reading() as data:
            dataset = datasets.for_training(data, skip_bad)
            time = Estimate.of_several(
                [estimate(dataset, settings, service.registry.fast) for settings in runs]
            )
        remarks = [f"It is measured {choose_protocol(dataset, runs[0]).description}."]
        if limits.job_seconds:
            remarks.append(f"A job stops after {limits.job_seconds / 60:g} minutes here.")
        what = " and ".join(label(each.method) for run in runs for each in contenders(run, dataset))
        duration = tag("b", time.describe())
        return tag("p", f"Training {what} will take ", duration, ". ", " ".join(remarks))

    def launch(
        token: str, wanted: str, skip_bad: bool, goal: str, base: str, *choices: Any
    ) -> None:
        workspace = service.visitors.admit(token)
        if goal == "add":
            jobs.add_to(workspace, service.folder(token, base), wanted, skip_bad)
        elif goal == "both":
            baseline, cams = to_train(goal, *choices)
            jobs.start(workspace, cams, wanted, skip_bad, rival=baseline)
        else:
            jobs.start(workspace, jobs.settings(*choices), wanted, skip_bad)

    def begin(
        token: str, attribute: str, object_: str, wanted: str, version: str, *form: Any
    ) -> dict[Any, Any]:
        """Starting reads a dataset on disk again, so the panel may have news too."""
        workspace, refusal = service.visitors.admit(token), None
        try:
            panel.require_as_shown(workspace, version, attribute, object_)
            launch(token, wanted, *form)
        except UserError as error:
            refusal = notice(service.describe(error))
        updates: dict[Any, Any] = {message: refusal or NOTHING}
        if refusal is None:
            updates[changed] = _new_version()
        if workspace.version != version:
            updates.update(zip(panel.outputs, panel.current(token), strict=True))
            if refusal:  # The form's own message is cleared whenever the dataset changes.
                updates[panel.message] = refusal
        return updates

    inputs = [panel.version, panel.skip_bad, goal, base, *recipe]
    frame.views.show(forecast, forecast_time, [frame.visitor, *inputs], concurrency_limit=1)
    frame.wiring.on(
        [start.click], begin, [frame.visitor, *panel.pair, name, *inputs],
        [message, changed, *panel.outputs], waiting="Starting", trigger_mode="once",
    )  # fmt: skip
    frame.wiring.clear(message, [*inputs, changed, frame.models])


def distinct_presets(method: str, presets: tuple[str, ...]) -> list[str]:
    """Leave out each preset that gives the method the same settings as an earlier one."""
    first_with: dict[Settings, str] = {}
    for preset in presets:
        with suppress(UserError):  # The preset does not suit this method.
            # `least_steps` only shrinks the batches of a tiny dataset, so it is not a choice.
            settings = replace(make_settings(method, preset), preset="quick", least_steps=0)
            first_with.setdefault(settings, preset)
    return list(first_with.values())


def _explain_recipe(goal: str, method: str, preset: str) -> Markup:
    if goal == "add":
        return NOTHING
    methods = ["baseline", "cams"] if goal == "both" else [method]
    sentences = [glossary.METHODS[each] for each in methods if each in glossary.METHODS]
    if preset in glossary.PRESETS:
        sentences.append(f"The {preset} preset {glossary.PRESETS[preset]}")
    return note(" ".join(sentences))


def _build_jobs(
    panel: DatasetPanel, jobs: TrainingJobs, changed: gr.Textbox, photos: PhotoPanel
) -> None:
    frame, service = panel.frame, panel.frame.service
    message, cards = html(), html(elem_id="job", js_on_load=BUTTON_CLICKS + _COMPARE_WHEN_FINISHED)
    timer, next_tab = gr.Timer(_POLL_SECONDS, active=False), hidden_text()
    compared = frame.picker_in("compare")

    def show(token: str, tab: str, *_changes: str) -> tuple:
        """On other tabs it only watches for the model of a job that finishes."""
        workspace = service.visitors.find(token)
        statuses = workspace.jobs() if workspace else {}
        shown = (
            job_card(name, status, service, with_curves=at == 0)
            for at, (name, status) in enumerate(statuses.items())
        )
        running = any(status.state == "running" for status in statuses.values())
        drawn = stack(*shown) if statuses and tab == "train" else NOTHING
        return drawn, gr.update(active=running), service.listing(token)

    def go_to(tab: str, picker: Any, token: str, chosen: str | list[str]) -> dict[Any, Any]:
        offered = gr.update(choices=service.choices(token), value=chosen)
        return {message: NOTHING, picker: offered, next_tab: f"{tab} {_new_version()}"}

    def act(token: str, photo_key: str, button: gr.EventData) -> dict[Any, Any]:
        workspace, name = service.visitors.admit(token), button.value
        if button.name == "use":
            return go_to("predict", photos.model, token, OWN + name)
        if button.name == "compare":
            job = workspace.job(name)
            updates = go_to("compare", compared, token, [OWN + f.name for f in job.folders()])
            if not photo_key or photo_key in service.photos.examples:
                updates[photos.key] = _key_of_a_photo(job) or photo_key
            return updates
        if button.name == "stop":
            workspace.job(name).stop()
        elif button.name == "resume":
            jobs.resume(workspace, name)
        elif button.name == "dismiss":
            jobs.dismiss(workspace, name)
        elif button.name == "delete":
            own_models.delete(service, token, OWN + name)
        return {message: NOTHING, changed: _new_version()}

    frame.views.show(
        cards, show, [frame.visitor, frame.tab, changed, frame.models],
        also=[timer, frame.models], refresh=[timer.tick], on_any_tab=True,
    )  # fmt: skip
    outputs = [message, changed, photos.model, photos.key, compared, next_tab]
    frame.wiring.on([cards.click], act, [frame.visitor, photos.key], outputs)
    frame.wiring.clear(message, [changed, frame.models])
    next_tab.change(None, next_tab, js=_OPEN_TAB)


def _key_of_a_photo(job: Job) -> str | None:
    """The models know nothing of the page's examples. A test photo shows them best."""
    dataset = job.request().dataset
    for sample in (*dataset.split("test"), *dataset.samples):
        if sample.path.is_file():
            return str(copy_among_uploads(sample.path).path)
    return None


def _new_version() -> str:
    return secrets.token_hex(4)
