"""Training in a process of its own. All that is known of a job is on disk, beside its run."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

import psutil
from filelock import FileLock
from pydantic import TypeAdapter

from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.methods import StoredSettings
from czsl_core.methods.settings import Settings
from czsl_core.models.history import EpochResult
from czsl_core.runtime.files import write_atomically
from czsl_core.training.run import Run

State = Literal["running", "finished", "stopped", "failed"]
T = TypeVar("T")


@dataclass(frozen=True)
class JobRequest:
    dataset: Dataset
    settings: StoredSettings
    start_from: Path | None = None
    """A model to add the photos to."""


@dataclass(frozen=True)
class Status:
    state: State = "running"
    message: str = "Loading the backbone."
    fraction: float | None = None
    """How much of the current stage is done."""
    epochs: int = 0
    history: list[EpochResult] = field(default_factory=list)
    losses: list[tuple[float, float]] = field(default_factory=list)
    """(epochs done, loss) at some of the steps."""
    warnings: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    """How the finished model did, in sentences."""
    seconds: float = 0.0
    """Since the latest start or resume."""


class Job:
    """`Job(out)` finds the job that was started into `out`, from any thread or process."""

    def __init__(self, out: Path) -> None:
        self.out = Path(out).absolute()
        self.run = Run(self.out)
        self._folder = self.run.private / "job"
        self.log_file = self._folder / "log.txt"
        self._request_file = self._folder / "order.json"
        self._status_file = self._folder / "status.json"
        self._process_file = self._folder / "process.json"

    @classmethod
    def all_in(cls, runs: Path) -> list["Job"]:
        """The jobs in a folder of runs, the one that was last started or resumed first."""
        jobs = [job for job in map(cls, runs.glob("*/")) if job._process_file.exists()]
        return sorted(jobs, key=lambda job: -job._process_file.stat().st_mtime_ns)

    @property
    def is_running(self) -> bool:
        return self._process() is not None

    @classmethod
    def start(
        cls,
        dataset: Dataset,
        settings: Settings,
        out: Path,
        *,
        start_from: Path | None = None,
        max_seconds: float | None = None,
    ) -> "Job":
        """Return at once. Past `max_seconds` the job stops itself, and can be resumed."""
        job = cls(out)
        job.run.check_free(resume=False, overwrite=False)
        job._folder.mkdir(parents=True, exist_ok=True)
        with job._turn():
            job._require_idle()
            _write(job._request_file, JobRequest(dataset, settings, start_from))
            job._launch(Status(epochs=0 if start_from else settings.epochs), max_seconds)
        return job

    def resume(self, max_seconds: float | None = None) -> None:
        """Go on from the last whole epoch, with the same data and settings."""
        with self._turn():
            self._require_idle()
            before = self.status()
            if before.state == "finished":
                raise UserError("This run has finished: start another to train again.")
            losses = [point for point in before.losses if point[0] <= len(before.history)]
            self._launch(Status(epochs=before.epochs, losses=losses), max_seconds)

    def stop(self) -> None:
        """End the process now. A run's files are always whole, so only this epoch is lost."""
        with self._turn():
            if process := self._process():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                while self._process():
                    time.sleep(0.02)
                if (status := self.last_report()).state == "running":
                    self.report(stopped(status, "Stopped"))

    def status(self) -> Status:
        # Looked at first: a process that ends after this has already written its last report.
        alive = self._process() is not None
        status = replace(self.last_report(), history=self.run.history())
        if alive:
            return replace(status, state="running")
        if status.state != "running":
            return status
        with self._turn():  # It may be starting, or being stopped.
            if self._process() or self.last_report().state != "running":
                return replace(self.last_report(), history=status.history)
        message = "Training ended abruptly, perhaps for lack of memory: free some, then resume."
        return replace(status, state="failed", message=message, fraction=None)

    def request(self) -> JobRequest:
        return self._read(self._request_file, JobRequest)

    def last_report(self) -> Status:
        return self._read(self._status_file, Status)

    def report(self, status: Status) -> None:
        _write(self._status_file, status)

    def _launch(self, status: Status, max_seconds: float | None) -> None:
        self.report(status)
        command = [sys.executable, "-P", "-m", f"{__package__}.process", str(self.out)]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),  # The package may not be installed.
            "OMP_WAIT_POLICY": "PASSIVE",  # Spinning threads would starve the app's predictions.
        }
        with self.log_file.open("ab") as log:
            child = subprocess.Popen(
                [*command, *([] if max_seconds is None else [str(max_seconds)])],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        _write(self._process_file, (child.pid, psutil.Process(child.pid).create_time()))
        threading.Thread(target=child.wait, daemon=True).start()

    def _process(self) -> psutil.Process | None:
        """The live process. Its start time tells it from a later one with the same id."""
        with suppress(UserError, psutil.Error):
            pid, born = self._read(self._process_file, tuple[int, float])
            process = psutil.Process(pid)
            if abs(process.create_time() - born) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _require_idle(self) -> None:
        if self._process():
            raise UserError(f"'{self.out.name}' is being trained: wait, or stop it first.")

    def _turn(self) -> FileLock:
        if not self._folder.is_dir():
            raise self._missing()
        return FileLock(self._folder / "lock", is_singleton=True)

    def _read(self, path: Path, shape: type[T]) -> T:
        try:
            return TypeAdapter(shape).validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise self._missing() from error

    def _missing(self) -> UserError:
        return UserError(f"'{self.out.name}' holds no training job: start one.")


def stopped(status: Status, why: str) -> Status:
    message = f"{why}. Resume to go on from the last whole epoch."
    return replace(status, state="stopped", message=message, fraction=None)


def _write(path: Path, value: object) -> None:
    write_atomically(path, TypeAdapter(type(value)).dump_json(value))
