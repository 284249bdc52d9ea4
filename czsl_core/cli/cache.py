"""`czsl cache`."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from czsl_core.cli.text import aligned
from czsl_core.runtime import caches
from czsl_core.runtime.paths import cache_dir

# A zip's digest and size, or what a killed unpacking left. Any other folder is the user's.
_UNPACKED_ZIP = re.compile(r"[0-9a-f]{32}-\d+|\.(unpacking|removing)-\w{8}")


@dataclass
class Options:
    """List or clear the caches. Anything that is cleared is computed again when it is needed."""

    action: tyro.conf.Positional[Literal["list", "clear"]] = "list"
    only: Literal["activations", "text", "index", "weights", "datasets"] | None = None
    """Clear only one cache: the image activations, the text embeddings, the search index, the int8
    weights or the unpacked zips.
    """


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl cache")
    if options.action == "clear":
        for name in caches.STORES:
            if options.only in (None, name):
                caches.clear(name)
        if options.only in (None, "datasets"):
            for folder in _unpacked_zips():
                shutil.rmtree(folder)
    rows = [["cache", "entries", "GB", "limit"]]
    for name in caches.STORES:
        entries, size = caches.usage(name)
        rows.append([name, f"{entries:,}", _gb(size), _gb(caches.limit(name))])
    zips = _unpacked_zips()
    files = [path for folder in zips for path in folder.rglob("*") if path.is_file()]
    rows.append(["datasets", f"{len(zips):,}", _gb(sum(f.stat().st_size for f in files)), ""])
    print(f"{cache_dir()}\n{aligned(rows)}")
    return 0


def _unpacked_zips() -> list[Path]:
    folders = (cache_dir() / "datasets").glob("*/")
    return [folder for folder in folders if _UNPACKED_ZIP.fullmatch(folder.name)]


def _gb(size: int) -> str:
    return f"{size / caches.GB:.2f}"
