"""Where the shipped files and the user's caches live."""

import os
from pathlib import Path

import platformdirs


def shipped_dir() -> Path:
    """The checkout or, once installed, the wheel's copy of its assets and of what a Space needs."""
    package = Path(__file__).parents[1]
    installed = package / "shipped"
    return installed if installed.is_dir() else package.parent


def assets_dir() -> Path:
    """The shipped models, example photos and vocabularies."""
    return shipped_dir() / "assets"


def cache_dir() -> Path:
    """The root of everything that can be computed again. `CZSL_CACHE` moves it."""
    return Path(os.environ.get("CZSL_CACHE") or platformdirs.user_cache_dir("czsl"))
