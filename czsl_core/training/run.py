"""A run's folder: the checkpoint at its top, and under run/ what only a resume needs."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from czsl_core.backbones import local_source
from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.images import content_hash
from czsl_core.data.splits import record_split
from czsl_core.errors import UserError
from czsl_core.methods import StoredSettings
from czsl_core.methods.settings import Settings
from czsl_core.models.history import EpochResult
from czsl_core.models.protocol import choose_protocol
from czsl_core.models.record import (
    CARD_FILE,
    CONFIG_FILE,
    FORMAT_VERSION,
    LOCAL_BACKBONE_FILE,
    RUN_FOLDER,
    read_record,
)
from czsl_core.older_formats.upgrade import state_is_of_a_trial, upgrade_history, upgrade_plan
from czsl_core.runtime.files import write_atomically

START_AGAIN = "Add --overwrite to start again."
_TRAINING = "training"


@dataclass(frozen=True)
class RunPlan:
    settings: StoredSettings
    data_digest: str
    format_version: int = FORMAT_VERSION
    split: dict[str, Split] | None = None
    """The split that was made for the run. The model in the folder may be an earlier run's."""
    start_from: str | None = None
    """The model that the run adds its photos to."""
    fast: bool | None = None
    """Whether the photos are encoded in int8. None if the run did not record it."""


class Run:
    def __init__(self, folder: Path, name: str = _TRAINING) -> None:
        self.folder, self.private, self.name = folder, folder / RUN_FOLDER, name
        self._successor, self._folds = self.private / "next", self.private / "folds"
        self.state_file = self.private / "state.safetensors"
        self._plan_file = self.private / "plan.json"
        self._history_file, self._done_file = self.private / "history.json", self.private / "done"

    @property
    def finished(self) -> bool:
        return self._done_file.exists()

    @property
    def is_a_fold(self) -> bool:
        return self.name != _TRAINING

    @property
    def draft_folder(self) -> Path:
        """Where the best epoch so far goes. A finished model stays until its successor is whole."""
        return self._successor if self._successor.is_dir() else self.folder

    def fold(self, number: int) -> "Run":
        """A run inside this one, which trains without that fold."""
        return Run(self._folds / str(number), f"training without fold {number}")

    def plan(self) -> RunPlan | None:
        return self._read(self._plan_file, RunPlan, lambda old: upgrade_plan(old, self.folder))

    def history(self) -> list[EpochResult]:
        return self._read(self._history_file, list[EpochResult], upgrade_history) or []

    def backbone_fingerprint(self) -> str | None:
        """The fingerprint of the backbone that the saved epochs were trained on."""
        has_draft = self.history() and (self.draft_folder / CONFIG_FILE).exists()
        return read_record(self.draft_folder).backbone_fingerprint if has_draft else None

    def note_backbone(self, source: str, folder: Path) -> None:
        """A checkpoint names no local path, so that of a local backbone is kept beside it."""
        if local := local_source(source):
            (folder / RUN_FOLDER).mkdir(exist_ok=True)
            write_atomically(folder / LOCAL_BACKBONE_FILE, json.dumps(local))

    def save_history(self, history: list[EpochResult]) -> None:
        write_atomically(self._history_file, json.dumps(list(map(asdict, history)), indent=1))

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to replace existing files unless that was requested."""
        if resume and overwrite:
            raise UserError("Resuming a run and overwriting it contradict each other: ask for one.")
        if self.folder.is_file():
            raise UserError(f"'{self.folder}' is a file: give a folder for the model.")
        replaced = (
            *(self.folder / name for name in (CONFIG_FILE, CARD_FILE, LOCAL_BACKBONE_FILE)),
            *(self._plan_file, self._history_file, self._done_file, self.state_file),
            *(self._successor, self._folds),
        )
        taken = any(path.exists() for path in replaced)
        if taken and not overwrite and not (resume and self.plan()):
            remedy = "--resume to continue, " if self.plan() else ""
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

    def resumed_runtime(self, fast: bool | None) -> bool:
        """Whether to encode in int8. A run goes on as it started, to give the same weights."""
        plan = self.plan()
        if plan is None or plan.fast is None:
            return bool(fast)
        if fast not in (None, plan.fast) and not self.finished:
            raise UserError(
                f"This run was started in {'int8' if plan.fast else 'floating point'}: resume it "
                "in that, or start again.",
                hint="Leave out --fast and --no-fast.",
            )
        return plan.fast

    def begin(
        self,
        settings: Settings,
        dataset: Dataset,
        *,
        resume: bool,
        start_from: str | None = None,
        fast: bool = False,
    ) -> None:
        """Start afresh, or check that a resume continues the same job."""
        if resume and (earlier := self.plan()):
            self.check_same(settings, dataset, start_from)
            protocol = choose_protocol(dataset, settings)
            if self.finished or not state_is_of_a_trial(earlier.format_version, protocol):
                return
        self._discard_work()
        for stale in (self._done_file, self._history_file, self._plan_file):
            stale.unlink(missing_ok=True)
        if (self.folder / CONFIG_FILE).exists():
            self._successor.mkdir()
        split = record_split(dataset) if dataset.split_was_made else None
        plan = RunPlan(
            settings, data_digest(dataset), split=split, start_from=start_from, fast=fast
        )
        write_atomically(self._plan_file, TypeAdapter(RunPlan).dump_json(plan, indent=1))

    def check_same(self, settings: Settings, dataset: Dataset, start_from: str | None) -> None:
        """Refuse to resume as another job than the one that was started."""
        earlier = self.plan()
        assert earlier is not None
        if start_from != earlier.start_from:
            job = (
                f"adds photos to {earlier.start_from}"
                if earlier.start_from
                else "trains a new model"
            )
            raise UserError(
                f"The run in '{self.folder}' {job}, and cannot be resumed as another job.",
                hint="Add --overwrite in place of --resume, or choose another --out.",
            )
        for name in (field.name for field in fields(settings)):
            if (was := getattr(earlier.settings, name)) != getattr(settings, name):
                raise UserError(
                    f"This run was started with {name} {was}: resume it with that, or start again.",
                    hint=START_AGAIN,
                )
        if data_digest(dataset) != earlier.data_digest:
            raise UserError(
                "The photos or labels have changed since this run started: restore them, or start "
                "again.",
                hint=START_AGAIN,
            )

    def finish(self) -> None:
        write_atomically(self._done_file, "")
        self._discard_work()

    def _discard_work(self) -> None:
        self.state_file.unlink(missing_ok=True)
        for folder in (self._successor, self._folds):
            shutil.rmtree(folder, ignore_errors=True)

    def _read(self, path: Path, shape: type, upgrade: Callable[[Any], Any]) -> Any:
        if not path.is_file():
            return None
        try:
            return TypeAdapter(shape).validate_python(upgrade(json.loads(path.read_bytes())))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"'{path}' is damaged: delete it, and start the run again.", hint=START_AGAIN
            ) from error


def data_digest(dataset: Dataset) -> str:
    """Identifies the photos and labels that training reads, wherever they are kept."""
    used = [s for s in dataset.samples if s.split != "test"]
    rows = [(content_hash(s.path), s.pair, s.split) for s in used]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
