"""A visitor's own models as zips: downloading, exporting, uploading again, and deleting."""

import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from czsl_core.errors import UserError
from czsl_core.models.record import Record, read_record
from czsl_core.models.zips import unzipped_checkpoint, zip_checkpoint
from czsl_core.training.jobs.job import child_environment
from czsl_core.training.run import Run
from czsl_core.ui.state import datasets
from czsl_core.ui.state.models import OWN
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import Upload


def download(service: Service, token: str, name: str | None) -> tuple[str, bytes]:
    folder = service.own_folder(token, name)
    return f"{folder.name}.zip", zip_checkpoint(folder)


def export(service: Service, token: str, name: str | None, int8: bool) -> tuple[str, Path]:
    """A zip of the ONNX model, its labels and an example. Weights are not worth compressing."""
    model = service.own_folder(token, name)
    named = read_record(model).backbone
    flags = ["--model", str(model)]
    if (source := service.registry.source_of(named)) != named:
        flags += ["--backbone", source]
    if int8:
        flags.append("--int8")
    archive = service.scratch / f"{secrets.token_hex(16)}.zip"
    with tempfile.TemporaryDirectory(dir=service.scratch) as folder:
        _run_export([*flags, "--out", folder])
        with zipfile.ZipFile(archive, "w") as zipped:
            for file in sorted(Path(folder).iterdir()):
                zipped.write(file, file.name)
    return f"{model.name}-onnx.zip", archive


def _run_export(flags: list[str]) -> None:
    """In a process with no GPU: the exporter touches CUDA, which ZeroGPU forbids in the app's."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "czsl_core", "export", *flags],
        env=child_environment() | {"CZSL_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "-1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return
    if refusal := re.search(r"^czsl: (.+)", done.stderr, re.MULTILINE):
        raise UserError(refusal[1])
    raise RuntimeError(f"The export ended with status {done.returncode}: {done.stderr}")


def upload(service: Service, token: str, archive: Upload) -> str:
    """The model's name in the page. One that does not load is not kept."""
    archive.discard()
    workspace, limits = service.visitors.admit(token), service.limits
    with workspace.working():
        workspace.require_room(limits.models)
        name = workspace.free_name(Path(archive.name).stem)
        with unzipped_checkpoint(archive.path, name, limits.upload_bytes) as folder:
            if limits.public:
                _check_for_public(read_record(folder), service)
            service.registry.load(folder)
            workspace.runs.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, workspace.runs / name)
    return OWN + name


def delete(service: Service, token: str, name: str | None) -> None:
    """Only in public, where a visitor has few places. The owner's runs are theirs to delete."""
    if not service.limits.public:
        raise UserError("The app never deletes the owner's runs: remove the folder yourself.")
    workspace, run = service.visitors.admit(token), (name or "").removeprefix(OWN)
    with workspace.working():
        if run in workspace.jobs():
            job = workspace.job(run)
            job.stop()
            for folder in job.folders():
                if folder == job.out or not Run(folder).finished:
                    shutil.rmtree(folder, ignore_errors=True)
        else:
            shutil.rmtree(service.own_folder(token, name))
        datasets.remove_unused(workspace)
    service.registry.unload_own()


def _check_for_public(record: Record, service: Service) -> None:
    """A checkpoint names its backbone, which would let a visitor load any Hub repo."""
    offered, most = service.registry.backbone.name, service.limits.dataset_pairs
    if record.backbone != offered:
        raise UserError(
            f"That model needs the backbone {record.backbone}, and this app has only {offered}: "
            "run the app on your own machine."
        )
    if most and len(record.vocabulary) > most:
        raise UserError(
            f"That model has {len(record.vocabulary):,} pairs, past this app's limit of {most:,}: "
            "run the app on your own machine."
        )
