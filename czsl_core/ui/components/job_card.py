"""How a training job looks: its progress, its curves, and the buttons that apply to it."""

from markupsafe import Markup

from czsl_core.evaluation import plots
from czsl_core.training.jobs.job import Status
from czsl_core.ui.components.markup import Tone, card, chart, meter, note, notice, tag
from czsl_core.ui.state.service import Service

_TONES: dict[str, Tone] = {"finished": "good", "stopped": "warning", "failed": "error"}
_BUTTONS = {
    "stop": "Stop",
    "resume": "Resume",
    "compare": "Compare the two",
    "use": "Predict with this model",
    "dismiss": "Dismiss",
    "delete": "Delete",
}


def job_card(name: str, status: Status, service: Service, *, with_curves: bool) -> Markup:
    running, said = status.state == "running", service.without_paths(status.message)
    curves = None
    if with_curves and (status.history or status.losses):
        figure = plots.training_curves(status.history, status.losses, status.epochs)
        curves = chart(figure, "Loss and validation AUC by epoch")
    title = f"{status.rival} and {name}" if status.rival else name
    actions = _actions(status, public=service.limits.public)
    return card(
        f"{title}: {status.state}",
        tag("p", said) if running else notice(said, _TONES[status.state]),
        meter(status.fraction or 0) if running else None,
        *(tag("p.summary", sentence) for sentence in status.summary),
        *(notice(service.without_paths(warning), "warning") for warning in status.warnings),
        tag(".actions", *(_button(action, name, status) for action in actions)),
        curves,
        note("You may close or reload this page: the job goes on.") if running else None,
    )


def _actions(status: Status, *, public: bool) -> list[str]:
    """In public an unfinished job is deleted, since nobody could reach its folder again."""
    if status.state == "running":
        return ["stop"]
    if status.state != "finished":
        return ["resume", "delete" if public else "dismiss"]
    actions = ["compare" if status.rival else "use", "dismiss"]
    return [*actions, "delete"] if public else actions


def _button(action: str, job: str, status: Status) -> Markup:
    question = None
    if action == "delete":
        question = f"Delete {job} for good?"
    elif action == "dismiss" and status.state != "finished":
        question = f"Dismiss {job}? Its folder stays, but this page can then not resume it."
    return tag("button.button", _BUTTONS[action], name=action, value=job, data_confirm=question)
