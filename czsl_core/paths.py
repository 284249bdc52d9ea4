"""Where the shipped files and the user's caches live."""

import os
from pathlib import Path

import platformdirs


def assets_dir() -> Path:
    """The shipped files: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "assets"
    return installed if installed.is_dir() else package.parent / "assets"


def cache_dir() -> Path:
    """The root of everything that can be computed again. `CZSL_CACHE` moves it."""
    return Path(os.environ.get("CZSL_CACHE") or platformdirs.user_cache_dir("czsl"))
