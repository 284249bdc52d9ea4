"""What the owner chooses, and the limits that follow. Reading them needs no gradio or torch."""

import ipaddress
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tyro

from czsl_core.errors import UserError
from czsl_core.methods.presets import PRESETS
from czsl_core.models.lookup import DEFAULT_MODEL
from czsl_core.vocabulary import MAX_WORDS

MB = 10**6


@dataclass(frozen=True)
class Limits:
    """The defaults are for the owner's own machine. None is no limit but the library's."""

    public: bool = False
    training: bool = True
    upload_bytes: int = 4_000 * MB
    photo_bytes: int = 200 * MB
    batch_photos: int = 1_000
    typed_words: int = MAX_WORDS
    presets: tuple[str, ...] = tuple(PRESETS)
    epochs: int = 1_000
    dataset_photos: int | None = None
    dataset_pairs: int | None = None
    job_seconds: float | None = None
    models: int | None = None


_PUBLIC = Limits(
    public=True,
    upload_bytes=100 * MB,
    photo_bytes=30 * MB,
    batch_photos=32,
    typed_words=50,
    presets=("quick",),
    epochs=30,
    dataset_pairs=400,
    models=3,
)


def _from_environment(variable: str, default: Any) -> Any:
    """A flag's default that a variable can set, since a Space has no command line."""

    def read() -> Any:
        try:
            return type(default)(os.environ.get(variable) or default)
        except ValueError:
            raise UserError(f"{variable} is '{os.environ[variable]}': give a number.") from None

    return field(default_factory=read)


@dataclass(kw_only=True)
class Options:
    """Start the web app."""

    model: str = _from_environment("CZSL_MODEL", DEFAULT_MODEL)
    """The model selected first: a shipped one, a checkpoint folder or a Hub repo (CZSL_MODEL)."""
    backbone: str | None = None
    """zero-shot's backbone, or where that model's is on this machine."""
    fast: tyro.conf.DisallowNone[bool | None] = None
    """Run the frozen blocks in int8, as is the default on x86 processors, or else in float32."""
    host: str = _from_environment("GRADIO_SERVER_NAME", "127.0.0.1")
    """The address to listen on. Any but loopback makes the app public (GRADIO_SERVER_NAME)."""
    port: int | None = None
    """By default GRADIO_SERVER_PORT, or the first free one from 7860."""
    share: bool = False
    """Open a temporary public link through Gradio's tunnel."""
    public: bool = False
    """Apply the public limits on loopback too, as is needed behind a reverse proxy."""
    runs: Path = Path("runs")
    """Where models trained in the page are kept, unless it is public."""
    training: Literal["auto", "off", "capped", "full"] = _from_environment("CZSL_TRAINING", "auto")
    """auto is capped when public, and otherwise full (CZSL_TRAINING)."""
    max_photos: int = _from_environment("CZSL_MAX_PHOTOS", 400)
    """The photos of a dataset, where training is not full (CZSL_MAX_PHOTOS)."""
    max_minutes: float = _from_environment("CZSL_MAX_MINUTES", 10.0)
    """The length of a capped job (CZSL_MAX_MINUTES)."""
    max_upload_mb: int = _from_environment("CZSL_MAX_UPLOAD_MB", 0)
    """The size of an upload; 0 is 100 when public, and otherwise 4000 (CZSL_MAX_UPLOAD_MB)."""

    @property
    def is_public(self) -> bool:
        return self.public or self.share or "SPACE_ID" in os.environ or not _is_loopback(self.host)

    def limits(self) -> Limits:
        if self.training not in ("auto", "off", "capped", "full"):
            raise UserError(f"CZSL_TRAINING is '{self.training}': use off, capped or full.")
        if not (self.max_photos > 0 and self.max_minutes > 0 and self.max_upload_mb >= 0):
            raise UserError("A limit on photos, minutes or uploads is too low: make it positive.")
        base = _PUBLIC if self.is_public else Limits()
        capped = self.training != "full" if self.is_public else self.training == "capped"
        jobs = _PUBLIC if capped else Limits()
        return replace(
            base,
            training=self.training != "off",
            upload_bytes=self.max_upload_mb * MB or base.upload_bytes,
            presets=jobs.presets,
            epochs=jobs.epochs,
            dataset_pairs=jobs.dataset_pairs,
            dataset_photos=self.max_photos if capped else None,
            job_seconds=60 * self.max_minutes if capped else None,
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
