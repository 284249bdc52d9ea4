"""Starting and resuming visitors' training jobs, one at a time and within the limits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from czsl_core.errors import UserError
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import DEFAULT_BACKBONE, Settings
from czsl_core.models.record import read_record
from czsl_core.training.jobs.job import Job
from czsl_core.ui.state import datasets
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.workspace import Workspace


class TrainingJobs:
    def __init__(self, service: Service) -> None:
        self._service, self._limits, self._starting = service, service.limits, threading.Lock()

    def settings(self, method: str, preset: str, epochs: str | None) -> Settings:
        """With no `epochs`, the preset's. The presets for a CPU use the app's own backbone."""
        limits, registry = self._limits, self._service.registry
        self._require_training()
        if preset not in limits.presets:
            raise UserError(f"There is no preset '{preset}' here: use {', '.join(limits.presets)}.")
        typed = (epochs or "").strip()[:20]
        if typed and not (typed.isdecimal() and 1 <= int(typed) <= limits.epochs):
            raise UserError(
                f"The epochs are '{typed}': use a whole number, 1 to {limits.epochs:,}."
            )
        settings = make_settings(method, preset)
        backbone = (
            registry.backbone.name if settings.backbone == DEFAULT_BACKBONE else settings.backbone
        )
        count = int(typed or min(settings.epochs, limits.epochs))
        return replace(settings, backbone=registry.source_of(backbone), epochs=count)

    def start(self, workspace: Workspace, settings: Settings, name: str, skip_bad: bool) -> None:
        self._start(workspace, settings, name or f"my-{settings.method}", skip_bad)

    def add_to(self, workspace: Workspace, model: Path, name: str, skip_bad: bool) -> None:
        """Start a job that adds the dataset's photos to a copy of the model."""
        self._require_training()
        record = read_record(model)
        backbone = self._service.registry.source_of(record.backbone)
        settings = replace(record.settings, backbone=backbone)
        self._start(workspace, settings, name or model.name, skip_bad, model.absolute())

    def resume(self, workspace: Workspace, name: str) -> None:
        with workspace.working(), self._turn():
            workspace.job(name).resume(max_seconds=self._limits.job_seconds)

    def _start(
        self,
        workspace: Workspace,
        settings: Settings,
        name: str,
        skip_bad: bool,
        start_from: Path | None = None,
    ) -> None:
        limits, is_new = self._limits, start_from is None
        needs_split = is_new and (settings.as_published or settings.vocabulary == "broad")
        with workspace.working(), workspace.reading() as data, self._turn():
            workspace.require_room(limits.models)
            out = workspace.runs / workspace.free_name(name)
            dataset = datasets.for_training(data, skip_bad, needs_split=needs_split)
            Job.start(dataset, settings, out, start_from=start_from, max_seconds=limits.job_seconds)

    def _require_training(self) -> None:
        if not self._limits.training:
            raise UserError("Training is turned off here: run the app on your own machine.")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._starting:
            if any(workspace.is_training for workspace in self._service.visitors.all()):
                raise UserError(
                    "A model is being trained, and one runs at a time: try again later."
                )
            yield
