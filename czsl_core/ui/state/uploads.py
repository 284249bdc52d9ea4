"""Files that a browser or an API client has sent, and how long they stay."""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder

from czsl_core.errors import UserError
from czsl_core.ui.options import MB

UNHELD_SECONDS = 300
"""How long an upload stays that no page holds, such as one for the API. It may wait in a queue."""
_UNFINISHED_SECONDS = 3_600
_holder: ContextVar["HeldUploads | None"] = ContextVar("holder", default=None)


@dataclass(frozen=True)
class Upload:
    path: Path
    name: str
    """As the user knows it. Gradio drops some characters from the stored file's."""

    @classmethod
    def at(cls, path: str, name: str | None = None) -> "Upload":
        """The client gives the path, so it is believed only inside the folder of uploads."""
        file = (upload_folder() / path).resolve()
        if upload_folder() not in file.parents or not file.is_file():
            raise UserError("That file was not uploaded, or has expired: upload it again.")
        os.utime(file.parent)
        if holder := _holder.get():
            holder.hold(file)
        name = Path((name or "").replace("\\", "/")).name
        return cls(file, name if name.strip(".") else file.name)

    @classmethod
    def of(cls, payload: Any) -> "Upload":
        if not isinstance(payload, dict) or not payload.get("path"):
            raise UserError("No file was sent: upload one (with gradio_client, use handle_file).")
        return cls.at(str(payload["path"]), payload.get("orig_name"))

    def within(self, limit: int) -> Path:
        if self.path.stat().st_size <= limit:
            return self.path
        if holder := _holder.get():
            holder.release(self.path)  # Not deleted at once: other views have yet to say why.
        raise UserError(f"{self.name} is past the limit of {limit // MB:,} MB: send a smaller one.")

    def discard(self) -> None:
        """It has been copied or refused, and goes when this request ends."""
        if holder := _holder.get():
            holder.discard(self.path)


class HeldUploads:
    """The uploads that one visitor's page used last, which stay for as long as the visitor does."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._held: dict[Path, None] = {}
        self._discarded: set[Path] = set()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Hold each upload that the work inside opens."""
        token = _holder.set(self)
        try:
            yield
        finally:
            _holder.reset(token)

    def files(self) -> set[Path]:
        with self._lock:
            return set(self._held)

    def hold(self, file: Path) -> None:
        with self._lock:
            self._held.pop(file, None)
            self._held[file] = None
            if len(self._held) > self._most:
                del self._held[next(iter(self._held))]

    def release(self, file: Path) -> None:
        with self._lock:
            self._held.pop(file, None)

    def discard(self, file: Path) -> None:
        with self._lock:
            self._held.pop(file, None)
            self._discarded.add(file)

    def discard_all(self) -> None:
        for file in self.files():
            self.discard(file)

    def take_discarded(self) -> set[Path]:
        with self._lock:
            files, self._discarded = self._discarded, set()
        return files


def upload_folder() -> Path:
    return Path(get_upload_folder()).resolve()


def copy_among_uploads(file: Path) -> Upload:
    """A file of the visitor's that the app already has, as if they had just sent it."""
    folder = upload_folder() / secrets.token_hex(16)
    folder.mkdir(parents=True)
    return Upload.at(str(shutil.copyfile(file, folder / file.name)))


def sweep_uploads(held: Collection[Path], seconds: float = UNHELD_SECONDS) -> None:
    """Gradio moves each whole upload into a folder. A file beside those is still arriving."""
    for entry in list(upload_folder().glob("*")):
        with suppress(OSError):  # It has just gone, or the folder still holds a file.
            unused = time.time() - entry.stat().st_mtime
            if entry.is_dir() and unused >= seconds:
                for file in entry.iterdir():
                    if file not in held:
                        file.unlink()
                entry.rmdir()
            elif entry.is_file() and unused >= _UNFINISHED_SECONDS:
                entry.unlink()
