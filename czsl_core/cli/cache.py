"""`czsl cache`."""

import shutil
from dataclasses import dataclass
from typing import Literal

import tyro

from czsl_core.cli.text import aligned
from czsl_core.runtime import caches
from czsl_core.runtime.paths import cache_dir


@dataclass
class Options:
    """List or clear what is kept to save time. All of it can be made again."""

    action: tyro.conf.Positional[Literal["list", "clear"]] = "list"
    only: Literal["activations", "text", "index", "datasets"] | None = None
    """Clear just the photos' activations, the text embeddings, the search index or the zips."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl cache")
    unpacked = cache_dir() / "datasets"
    if options.action == "clear":
        for name in caches.STORES:
            if options.only in (None, name):
                caches.clear(name)
        if options.only in (None, "datasets") and unpacked.exists():
            shutil.rmtree(unpacked)
    rows = [["cache", "entries", "GB", "limit"]]
    for name in caches.STORES:
        entries, size = caches.usage(name)
        rows.append([name, f"{entries:,}", _gb(size), _gb(caches.limit(name))])
    size = sum(path.stat().st_size for path in unpacked.rglob("*") if path.is_file())
    rows.append(["datasets", f"{len(list(unpacked.glob('*/'))):,}", _gb(size), ""])
    print(f"{cache_dir()}\n{aligned(rows)}")
    return 0


def _gb(size: int) -> str:
    return f"{size / caches.GB:.2f}"
