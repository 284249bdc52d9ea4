"""Adapting a model to a visitor's photos. The result is a new model of that visitor's alone."""

from czsl_core.errors import UserError
from czsl_core.models.record import Record
from czsl_core.predictor import Photos
from czsl_core.ui.state.models import OWN
from czsl_core.ui.state.service import Service

_SUFFIX = "-adapted"


def adapt(service: Service, token: str, name: str, photos: Photos) -> tuple[str, Record]:
    """The new model's name in the page, and its record."""
    if not service.limits.training:  # A visitor could otherwise download a copy of any model.
        raise UserError("This app makes no new models: run it on your own machine to adapt one.")
    predictor, workspace = service.predictor(token, name), service.visitors.admit(token)
    with workspace.working():
        workspace.require_room(service.limits.models)
        stem = name.removeprefix(OWN).partition(_SUFFIX)[0]
        new_name = workspace.free_name(stem + _SUFFIX)
        adapted = predictor.adapt(photos, workspace.runs / new_name)
    return OWN + new_name, adapted.model.record
