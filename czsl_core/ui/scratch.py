"""The app's temporary folder. Gradio reads its settings as it is imported, so this comes first."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for uploads and visitors' data, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="czsl-app-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        # Gradio serves any file in this folder, so it must not be one that other apps share.
        os.environ["GRADIO_TEMP_DIR"] = str(scratch / "uploads")
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        # Otherwise it tabulates every past request after each one, even with monitoring off.
        os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(sys.maxsize)
        yield scratch
