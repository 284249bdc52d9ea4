"""Training in a process of its own. All that is known of a job is on disk, beside its run."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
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
from czsl_core.runtime import caches
from czsl_core.runtime.files import write_atomically
from czsl_core.training.run import Run

JobState = Literal["running", "finished", "stopped", "failed"]
T = TypeVar("T")
_ATTEMPTS, _PAUSE_SECONDS = 50, 0.02


@dataclass(frozen=True)
class Rival:
    """Another model of the same photos, which the job trains first, in a folder beside its own."""

    name: str
    settings: StoredSettings


@dataclass(frozen=True)
class JobRequest:
    dataset: Dataset
    settings: StoredSettings
    start_from: Path | None = None
    """A model to add the photos to."""
    rival: Rival | None = None
    fast: bool | None = None


@dataclass(frozen=True)
class Status:
    state: JobState = "running"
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
    rival: str = ""
    """The name of the other model that the request trains for comparison."""


class Job:
    """`Job(out)` finds the job that was started into `out`, from any thread or process."""

    def __init__(self, out: Path) -> None:
        self.out = Path(out).absolute()
        self.run = Run(self.out)
        self.folder = self.run.private / "job"
        self.log_file = self.folder / "log.txt"
        self._request_file = self.folder / "order.json"
        self._status_file = self.folder / "status.json"
        self._process_file = self.folder / "process.json"

    @classmethod
    def all_in(cls, runs: Path) -> list["Job"]:
        """The jobs in a folder of runs, the one that was last started or resumed first."""
        started = {}
        for job in map(cls, runs.glob("*/")):
            with suppress(OSError):  # The folder holds no job, or one that has been dismissed.
                started[job] = job._process_file.stat().st_mtime_ns
        return sorted(started, key=lambda job: -started[job])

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
        rival: Rival | None = None,
        fast: bool | None = None,
        max_seconds: float | None = None,
    ) -> "Job":
        """Return at once. Past `max_seconds` the job stops itself, and can be resumed."""
        job = cls(out)
        job.run.check_free(resume=False, overwrite=False)
        job.folder.mkdir(parents=True, exist_ok=True)
        with job._turn():
            job._require_idle()
            _write(job._request_file, JobRequest(dataset, settings, start_from, rival, fast))
            if rival:
                job.out.with_name(rival.name).mkdir()
            job._launch(Status(rival=rival.name if rival else ""), max_seconds)
        return job

    def resume(self, max_seconds: float | None = None) -> None:
        """Go on from where it was last saved, with the same data and settings."""
        with self._turn():
            self._require_idle()
            before = self.status()
            if before.state == "finished":
                raise UserError("This run has finished: start another to train again.")
            curves = Status(epochs=before.epochs, history=before.history, losses=before.losses)
            self._launch(replace(curves, rival=before.rival), max_seconds)

    def dismiss(self) -> None:
        """No longer list the job. Its models and its log stay."""
        with self._turn():
            self._require_idle()
            for file in (self._process_file, self._request_file):
                file.unlink(missing_ok=True)

    def folders(self) -> list[Path]:
        """Where the job saves its models."""
        rival = self.last_report().rival
        return [self.out.with_name(rival), self.out] if rival else [self.out]

    def stop(self) -> None:
        """End the process now. A run's files are always whole, so at most minutes are lost."""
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
        status = self.last_report()
        if alive:  # The run's own files are left alone: on Windows a read would fail its write.
            return replace(status, state="running")
        if saved := self.run.history():
            status = replace(status, history=saved)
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
        if max_seconds is not None:
            command.append(str(max_seconds))
        with self.log_file.open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=child_environment(),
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
        if not self.folder.is_dir():
            raise self._missing()
        return FileLock(self.folder / "lock", is_singleton=True)

    def _read(self, path: Path, shape: type[T]) -> T:
        try:
            return TypeAdapter(shape).validate_json(_patiently(path.read_bytes))
        except (OSError, ValueError) as error:
            raise self._missing() from error

    def _missing(self) -> UserError:
        return UserError(f"'{self.out.name}' holds no training job: start one.")


def child_environment() -> dict[str, str]:
    """The environment of a process that does part of this thread's work, with the same caches."""
    return os.environ | {
        "CZSL_CACHE": str(caches.root()),
        "PYTHONPATH": os.pathsep.join(sys.path),  # The package may not be installed.
        "PYTHONIOENCODING": "utf-8",
        "OMP_WAIT_POLICY": "PASSIVE",  # Spinning threads would starve the app's predictions.
    }


def stopped(status: Status, why: str) -> Status:
    message = f"{why}. Resume to continue from where it was last saved."
    return replace(status, state="stopped", message=message, fraction=None)


def _write(path: Path, value: object) -> None:
    content = TypeAdapter(type(value)).dump_json(value)
    _patiently(lambda: write_atomically(path, content))


def _patiently(action: Callable[[], T]) -> T:
    """Windows refuses to read a file that is being replaced, or to replace one that is open."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return action()
        except (PermissionError, UserError) as error:
            if not isinstance(error.__cause__ or error, PermissionError):
                raise
        time.sleep(_PAUSE_SECONDS)
    return action()
