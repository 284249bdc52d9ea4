"""What one visitor has: a dataset, training jobs and models. It outlives a reloaded page."""

import re
import secrets
import shutil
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
from czsl_core.runtime import caches
from czsl_core.training.jobs.job import Job, Status
from czsl_core.ui.state.uploads import HeldUploads

IDLE_SECONDS = 3_600
MAX_VISITORS = 40
"""Those with a dataset, a collection or a model."""
_MAX_WORKSPACES = 1_000
_KEY = re.compile(r"[0-9a-f]{32}")


def visitor_key(kept: object) -> str:
    """The key that the browser kept from an earlier visit, or a new one."""
    return kept if isinstance(kept, str) and _KEY.fullmatch(kept) else secrets.token_hex(16)


@dataclass(frozen=True)
class DatasetSource:
    """Where a dataset is, and how to read it."""

    name: str | None
    path: Path
    folder: Path | None = None
    """The folder that the app made for it, if it did."""
    trusted: bool = False
    """It may name photos outside that folder, as an upload may not."""
    columns: Columns = field(default_factory=Columns)
    loose_photos: bool = False
    """Photos that came with no labels, and take the words that are typed for them."""
    typed_pair: tuple[str, str] = ("", "")
    format_version: int = 1

    @property
    def confine_to(self) -> Path | None:
        return None if self.trusted else self.folder


@dataclass(frozen=True)
class Data:
    source: DatasetSource
    dataset: Dataset
    inspection: Inspection


@dataclass
class Workspace:
    runs: Path
    kept: Path
    """For uploads and labels. Unless the app is public, it outlasts a restart."""
    uploads: HeldUploads
    cache: Path | None = None
    """A guest's own caches. The owner uses the shared ones."""
    is_admitted: bool = False
    """It has one of the places for visitors with a dataset, a collection or a model."""
    is_deleted: bool = False
    data: Data | None = None
    offered: DatasetSource | None = None
    """The latest source, even if it was refused, so that it can be read in another way."""
    version: str = ""
    """Changes with `data` and `offered`, so that a page that shows older ones can be told."""
    collection: Any = None
    used: float = field(default_factory=time.monotonic)
    busy: threading.Lock = field(default_factory=threading.Lock)
    being_read: list[DatasetSource] = field(default_factory=list)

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

    def stop_jobs(self) -> None:
        for job in Job.all_in(self.runs):
            job.stop()

    def models(self) -> dict[str, Path]:
        """Every saved model but those that are being trained, the newest last."""
        in_training = [f for job in Job.all_in(self.runs) if job.is_running for f in job.folders()]
        configs = sorted(self.runs.glob(f"*/{CONFIG_FILE}"), key=lambda c: c.stat().st_mtime_ns)
        return {c.parent.name: c.parent for c in configs if c.parent not in in_training}

    def free_name(self, wanted: str) -> str:
        """The name in letters that any disk takes, numbered if a run already has it."""
        stem = name = re.sub(r"[\W_]+", "-", wanted)[:40].strip("-") or "model"
        number = 1
        while (self.runs / name).exists():
            number += 1
            name = f"{stem}-{number}"
        return name

    def require_room(self, most: int | None, wanted: int = 1) -> None:
        """A job counts too, since it keeps its dataset."""
        count = len(self.models() | self.jobs())
        if most and count + wanted > most:
            raise UserError(
                f"You have {count} models or jobs, and the limit here is {most}: delete one."
            )


class Visitors:
    """Unless the app is public, everyone is the owner, whose models stay in `runs`."""

    def __init__(self, scratch: Path, runs: Path | None, held_uploads: int) -> None:
        self._scratch, self._held_uploads, self._lock = scratch, held_uploads, threading.Lock()
        self._guests: dict[str, Workspace] = {}
        self._owner: Workspace | None = None
        if runs:
            runs = runs.absolute()
            self._owner = Workspace(
                runs, runs / ".app", HeldUploads(held_uploads), is_admitted=True
            )

    def find(self, token: str | None) -> Workspace | None:
        with self._lock:
            if workspace := self._owner or self._guests.get(token or ""):
                workspace.used = time.monotonic()
            return workspace

    def visit(self, token: str | None) -> Workspace | None:
        """The visitor's workspace, made now if it can be. A new one has no folder yet."""
        if workspace := self.find(token):
            return workspace
        with self._lock:
            if not token or not _KEY.fullmatch(token) or len(self._guests) >= _MAX_WORKSPACES:
                return None
            folder = self._scratch / secrets.token_hex(8)
            uploads = HeldUploads(self._held_uploads)
            guest = Workspace(folder / "runs", folder, uploads, cache=folder / "cache")
            return self._guests.setdefault(token, guest)

    def admit(self, token: str | None) -> Workspace:
        """The visitor's workspace, with a place for a dataset, a collection and models."""
        if not self._owner and not _KEY.fullmatch(token or ""):
            raise UserError("This page has no visitor key yet: reload it.")
        workspace = self.visit(token)
        with self._lock:
            if workspace and workspace.is_admitted:
                return workspace
            admitted = sum(guest.is_admitted for guest in self._guests.values())
            if workspace is None or admitted >= MAX_VISITORS:
                raise UserError("The app holds as many visitors' data as it can: try again later.")
            workspace.kept.mkdir(exist_ok=True)
            workspace.is_admitted = True
            return workspace

    def all(self) -> list[Workspace]:
        with self._lock:
            return [self._owner] if self._owner else list(self._guests.values())

    def delete(self, guest: Workspace) -> None:
        """It may be called again, for what a request that was still running wrote afterwards."""
        assert guest is not self._owner
        with self._lock:
            self._guests = {key: each for key, each in self._guests.items() if each is not guest}
            guest.is_deleted = True
        guest.stop_jobs()
        guest.uploads.discard_all()
        caches.close(under=guest.kept)
        shutil.rmtree(guest.kept, ignore_errors=True)

    def idle(self, seconds: float) -> list[Workspace]:
        """Those who have gone, and left no work running."""
        gone = [each for each in self.all() if time.monotonic() - each.used >= seconds]
        return [w for w in gone if not (w.is_training or w.busy.locked() or w.being_read)]
