"""A run's folder: the checkpoint at its top, and under run/ what only a resume needs."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.images import content_hash
from czsl_core.data.splits import record_split
from czsl_core.errors import UserError
from czsl_core.methods import StoredSettings
from czsl_core.methods.settings import Settings
from czsl_core.models.history import EpochResult
from czsl_core.models.record import (
    CARD_FILE,
    CONFIG_FILE,
    FORMAT_1_SPLIT_FILE,
    FORMAT_VERSION,
    RUN_FOLDER,
)
from czsl_core.runtime.files import write_atomically

START_AGAIN = "Add --overwrite to start again."


@dataclass(frozen=True)
class Plan:
    settings: StoredSettings
    data_digest: str
    format_version: int = FORMAT_VERSION
    split: dict[str, Split] | None = None
    """The split that was made for the run. The model in the folder may be an earlier run's."""


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.private = folder, folder / RUN_FOLDER
        self.state_file = self.private / "state.safetensors"
        self._plan_file = self.private / "plan.json"
        self._history_file, self._done_file = self.private / "history.json", self.private / "done"

    @property
    def finished(self) -> bool:
        return self._done_file.exists()

    def plan(self) -> Plan | None:
        return self._read(self._plan_file, Plan)

    def saved_split(self) -> dict[str, Split] | None:
        """The split that was made for this run, if its data came without one."""
        plan = self.plan()
        if plan and plan.format_version > 1:
            return plan.split
        return self._read(self.folder / FORMAT_1_SPLIT_FILE, dict[str, Split])

    def history(self) -> list[EpochResult]:
        return self._read(self._history_file, list[EpochResult]) or []

    def save_history(self, history: list[EpochResult]) -> None:
        write_atomically(self._history_file, json.dumps(list(map(asdict, history)), indent=1))

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to touch anyone's work unasked."""
        if resume and overwrite:
            raise UserError("Resuming a run and overwriting it contradict each other: ask for one.")
        if self.folder.is_file():
            raise UserError(f"'{self.folder}' is a file: give a folder for the model.")
        taken = any((self.folder / n).exists() for n in (CONFIG_FILE, CARD_FILE)) or self.plan()
        if taken and not overwrite and not (resume and self.plan()):
            remedy = "--resume to go on, " if self.plan() else ""
            raise UserError(
                f"'{self.folder}' already holds a run, or files that one would replace.",
                hint=f"Add {remedy}--overwrite to replace it, or choose another --out.",
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.private.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.private / "lock", timeout=0).acquire()
        except Timeout:
            raise UserError(
                f"Another process is training into '{self.folder}': wait, or use another folder."
            ) from None
        except OSError as error:
            raise UserError(
                f"'{self.folder}' cannot be written ({error.strerror}).",
                hint="Choose another --out.",
            ) from error
        with held:
            yield

    def begin(self, settings: Settings, dataset: Dataset, *, resume: bool) -> None:
        """Start afresh, or check that a resume continues the same job."""
        split = record_split(dataset) if dataset.split_was_made else None
        plan, earlier = Plan(settings, data_digest(dataset), split=split), self.plan()
        if resume and earlier:
            _check_same(plan, earlier)
            return
        for stale in (self._done_file, self.state_file, self._history_file):
            stale.unlink(missing_ok=True)
        write_atomically(self._plan_file, TypeAdapter(Plan).dump_json(plan, indent=1))

    def finish(self) -> None:
        write_atomically(self._done_file, "")
        self.state_file.unlink(missing_ok=True)

    def _read(self, path: Path, shape: type) -> Any:
        if not path.is_file():
            return None
        try:
            return TypeAdapter(shape).validate_json(path.read_bytes())
        except ValueError as error:
            raise UserError(
                f"'{path}' is damaged: delete it, and start the run again.", hint=START_AGAIN
            ) from error


def data_digest(dataset: Dataset) -> str:
    """Identifies the photos and labels that training reads, wherever they are kept."""
    used = [s for s in dataset.samples if s.split != "test"]
    rows = [(content_hash(s.path), s.pair, s.split) for s in used]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _check_same(plan: Plan, earlier: Plan) -> None:
    for name in (field.name for field in fields(plan.settings)):
        if (was := getattr(earlier.settings, name)) != getattr(plan.settings, name):
            raise UserError(
                f"This run was started with {name} {was}: resume it with that, or start again.",
                hint=START_AGAIN,
            )
    if plan.data_digest != earlier.data_digest:
        raise UserError(
            "The photos or labels have changed since this run started: restore them, or start "
            "again.",
            hint=START_AGAIN,
        )
