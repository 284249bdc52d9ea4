"""What one visitor has: a dataset, training jobs and models. It outlives a reloaded page."""

import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from czsl_core.data.dataset import Dataset
from czsl_core.data.inspection import Inspection
from czsl_core.data.loading import Columns
from czsl_core.errors import UserError
from czsl_core.models.record import CONFIG_FILE
from czsl_core.training.jobs.job import Job, Status

IDLE_SECONDS = 3_600
MAX_VISITORS = 40
_KEY = re.compile(r"[0-9a-f]{32}")


def visitor_key(kept: object) -> str:
    """The key that the browser kept from an earlier visit, or a new one."""
    return kept if isinstance(kept, str) and _KEY.fullmatch(kept) else secrets.token_hex(16)


@dataclass(frozen=True)
class Source:
    """Where a dataset is, and how to read it."""

    name: str | None
    path: Path
    folder: Path | None = None
    """The folder that the app made for it, if it did."""
    trusted: bool = False
    """It may name photos outside that folder, as an upload may not."""
    columns: Columns = field(default_factory=Columns)
    format_version: int = 1

    @property
    def confine_to(self) -> Path | None:
        return None if self.trusted else self.folder


@dataclass(frozen=True)
class Data:
    source: Source
    dataset: Dataset
    inspection: Inspection


@dataclass
class Workspace:
    runs: Path
    kept: Path
    """For uploads and labels. Unless the app is public, it outlasts a restart."""
    data: Data | None = None
    offered: Source | None = None
    """The latest source, even if it was refused, so that it can be read in another way."""
    collection: Any = None
    used: float = field(default_factory=time.monotonic)
    busy: threading.Lock = field(default_factory=threading.Lock)
    being_read: list[Source] = field(default_factory=list)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Changes happen one at a time."""
        if not self.busy.acquire(blocking=False):
            raise UserError("Your last request is still running: wait for it, and try again.")
        try:
            yield
        finally:
            self.busy.release()

    @contextmanager
    def reading(self) -> Iterator[Data]:
        """The dataset, whose files stay meanwhile even if another one replaces it."""
        if (data := self.data) is None:
            raise UserError("There is no dataset yet: upload one, or use the sample.")
        self.being_read.append(data.source)
        try:
            yield data
        finally:
            self.being_read.remove(data.source)

    def jobs(self) -> dict[str, Status]:
        """The jobs on disk, the one that was last started or resumed first."""
        statuses = {}
        for job in Job.all_in(self.runs):
            with suppress(UserError):
                statuses[job.out.name] = job.status()
        return statuses

    def job(self, name: str) -> Job:
        if name not in self.jobs():
            raise UserError(f"There is no training job '{name}' here.")
        return Job(self.runs / name)

    @property
    def is_training(self) -> bool:
        return any(job.is_running for job in Job.all_in(self.runs))

    def models(self) -> dict[str, Path]:
        """Every saved model but the one that is being trained, the newest last."""
        configs = sorted(self.runs.glob(f"*/{CONFIG_FILE}"), key=lambda c: c.stat().st_mtime_ns)
        return {c.parent.name: c.parent for c in configs if not Job(c.parent).is_running}

    def free_name(self, wanted: str) -> str:
        """The name in letters that any disk takes, numbered if a run already has it."""
        stem = name = re.sub(r"[\W_]+", "-", wanted)[:40].strip("-") or "model"
        number = 1
        while (self.runs / name).exists():
            number += 1
            name = f"{stem}-{number}"
        return name

    def require_room(self, most: int | None) -> None:
        """A job counts too, since it keeps its dataset."""
        if most and len(self.models() | self.jobs()) >= most:
            raise UserError(f"You have {most} models or jobs, the limit here: delete one.")


class Visitors:
    """Unless the app is public, everyone is the owner, whose models stay in `runs`."""

    def __init__(self, scratch: Path, runs: Path | None) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._owner = Workspace(runs.absolute(), runs.absolute() / ".app") if runs else None
        self._guests: dict[str, Workspace] = {}

    def find(self, token: str | None) -> Workspace | None:
        with self._lock:
            if workspace := self._owner or self._guests.get(token or ""):
                workspace.used = time.monotonic()
            return workspace

    def admit(self, token: str | None) -> Workspace:
        """The visitor's workspace, made now if there is none."""
        if workspace := self.find(token):
            return workspace
        if not token or not _KEY.fullmatch(token):
            raise UserError("This page has no visitor key yet: reload it.")
        with self._lock:
            if len(self._guests) >= MAX_VISITORS:
                raise UserError("The app holds as many visitors' data as it can: try again later.")
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            return self._guests.setdefault(token, Workspace(folder / "runs", folder))

    def all(self) -> list[Workspace]:
        with self._lock:
            return [self._owner] if self._owner else list(self._guests.values())

    def sweep(self, idle_seconds: float = IDLE_SECONDS) -> None:
        """Delete all that is left of the guests who have gone."""
        with self._lock:
            for token, workspace in list(self._guests.items()):
                idle = time.monotonic() - workspace.used >= idle_seconds
                in_use = workspace.is_training or workspace.busy.locked() or workspace.being_read
                if idle and not in_use:
                    del self._guests[token]
                    shutil.rmtree(workspace.kept, ignore_errors=True)
