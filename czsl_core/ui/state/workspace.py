"""What one visitor has: a dataset, a training job and models. It outlives a reloaded page."""

import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from czsl_core.data.dataset import Dataset
from czsl_core.data.inspection import Inspection
from czsl_core.errors import UserError
from czsl_core.models.record import CONFIG_FILE
from czsl_core.training.jobs.job import Job

IDLE_SECONDS = 3_600
MAX_VISITORS = 40
_KEY = re.compile(r"[0-9a-f]{32}")


def visitor_key(kept: object) -> str:
    """The key that the browser kept from an earlier visit, or a new one."""
    return kept if isinstance(kept, str) and _KEY.fullmatch(kept) else secrets.token_hex(16)


@dataclass(frozen=True)
class Source:
    """`folder` holds an upload, which may name nothing outside it unless it is `trusted`."""

    name: str | None
    path: Path
    folder: Path | None = None
    trusted: bool = False


@dataclass(frozen=True)
class Data:
    source: Source
    dataset: Dataset
    inspection: Inspection


@dataclass(frozen=True)
class Training:
    name: str
    job: Job
    source: Source
    """Its files are kept for as long as the job could be resumed."""


@dataclass
class Workspace:
    runs: Path
    kept: Path
    """For uploads and labels. Unless the app is public, it outlasts a restart."""
    data: Data | None = None
    training: Training | None = None
    collection: Any = None
    used: float = field(default_factory=time.monotonic)
    busy: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def working(self) -> Iterator[None]:
        """One thing at a time, so that no file goes while it is being read."""
        if not self.busy.acquire(blocking=False):
            raise UserError("Your last request is still running: wait for it, and try again.")
        try:
            yield
        finally:
            self.busy.release()

    @property
    def is_training(self) -> bool:
        return self.training is not None and self.training.job.status().state == "running"

    def models(self) -> dict[str, Path]:
        """Every saved model but the one that is being trained."""
        unready = self.training.name if self.training and self.is_training else None
        folders = (config.parent for config in sorted(self.runs.glob(f"*/{CONFIG_FILE}")))
        return {folder.name: folder for folder in folders if folder.name != unready}

    def free_name(self, wanted: str) -> str:
        """The name in letters that any disk takes, numbered if a run already has it."""
        stem = name = re.sub(r"[\W_]+", "-", wanted)[:40].strip("-") or "model"
        number = 1
        while (self.runs / name).exists():
            number += 1
            name = f"{stem}-{number}"
        return name

    def require_data(self) -> Data:
        if self.data is None:
            raise UserError("There is no dataset yet: upload one, or use the sample.")
        return self.data

    def require_training(self) -> Training:
        if self.training is None:
            raise UserError("There is no training job: start one.")
        return self.training

    def require_room(self, most: int | None) -> None:
        if most and len(self.models()) >= most:
            raise UserError(f"You have {most} models, the limit here: download and delete one.")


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
                if idle and not workspace.is_training and not workspace.busy.locked():
                    del self._guests[token]
                    shutil.rmtree(workspace.kept, ignore_errors=True)
