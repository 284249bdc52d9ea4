"""Starting and resuming visitors' training jobs, one at a time and within the limits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.errors import UserError
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import DEFAULT_BACKBONE, Settings
from czsl_core.models.record import read_record
from czsl_core.runtime import caches
from czsl_core.runtime.files import write_atomically
from czsl_core.training.jobs.job import Job, Rival
from czsl_core.ui.state import datasets
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.workspace import DatasetSource, Workspace

_SOURCE_FILE = "source.json"
# A name is cut to 40 letters, which must leave room for the method.
_LONGEST_STEM = 30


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
        count = int(typed) if typed else min(settings.epochs, limits.epochs)
        return replace(settings, backbone=registry.source_of(backbone), epochs=count)

    def start(
        self,
        workspace: Workspace,
        settings: Settings,
        name: str,
        skip_bad: bool,
        rival: Settings | None = None,
    ) -> None:
        """With `rival`, the job trains two models, and each one's name ends in its method."""
        if rival is None:
            self._start(workspace, settings, name or f"my-{settings.method}", skip_bad)
            return
        stem = (name or "my")[:_LONGEST_STEM]
        named = Rival(workspace.free_name(f"{stem}-{rival.method}"), rival)
        self._start(workspace, settings, f"{stem}-{settings.method}", skip_bad, rival=named)

    def add_to(self, workspace: Workspace, model: Path, name: str, skip_bad: bool) -> None:
        """Start a job that adds the dataset's photos to a copy of the model."""
        self._require_training()
        record = read_record(model)
        backbone = self._service.registry.source_of(record.backbone)
        settings = replace(record.settings, backbone=backbone)
        self._start(workspace, settings, name or model.name, skip_bad, model.absolute())

    def resume(self, workspace: Workspace, name: str) -> None:
        with workspace.working(), self._turn(workspace):
            job = workspace.job(name)
            _require_same_labels(job)
            job.resume(max_seconds=self._limits.job_seconds)

    def dismiss(self, workspace: Workspace, name: str) -> None:
        with workspace.working():
            workspace.job(name).dismiss()
            datasets.remove_unused(workspace)

    def _start(
        self,
        workspace: Workspace,
        settings: Settings,
        name: str,
        skip_bad: bool,
        start_from: Path | None = None,
        rival: Rival | None = None,
    ) -> None:
        limits, is_new = self._limits, start_from is None
        needs_split = is_new and (settings.as_published or settings.vocabulary == "broad")
        datasets.refresh(workspace, limits)
        with workspace.working(), workspace.reading() as data, self._turn(workspace):
            workspace.require_room(limits.models, wanted=2 if rival else 1)
            job = Job.start(
                datasets.for_training(data, skip_bad, needs_split=needs_split),
                settings,
                workspace.runs / workspace.free_name(name),
                start_from=start_from,
                rival=rival,
                fast=self._service.registry.fast,
                max_seconds=limits.job_seconds,
            )
            if data.source.folder is None:
                source = replace(data.source, path=data.source.path.expanduser().absolute())
                write_atomically(
                    job.folder / _SOURCE_FILE, TypeAdapter(DatasetSource).dump_json(source)
                )

    def _require_training(self) -> None:
        if not self._limits.training:
            raise UserError("Training is turned off here: run the app on your own machine.")

    @contextmanager
    def _turn(self, workspace: Workspace) -> Iterator[None]:
        """A job that starts inside uses the workspace's caches."""
        with self._starting, caches.private(workspace.cache):
            if any(each.is_training for each in self._service.visitors.all()):
                raise UserError(
                    "A model is being trained, and one runs at a time: try again later."
                )
            yield


def _require_same_labels(job: Job) -> None:
    """A job keeps the labels that it started with, and a table on disk may be mended since."""
    if not (file := job.folder / _SOURCE_FILE).is_file():
        return
    source, dataset = (
        TypeAdapter(DatasetSource).validate_json(file.read_bytes()),
        job.request().dataset,
    )
    if not datasets.still_says(source, dataset):
        raise UserError(
            f"The labels of {dataset.name} have changed since this job started: press Start "
            "training to train on the new ones."
        )
