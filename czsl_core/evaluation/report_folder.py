"""The folder of a report, in which only an earlier report may be replaced."""

import json
from pathlib import Path

from czsl_core.errors import UserError

REPORT_FILE, PAGE_FILE = "report.json", "index.html"
_PICTURES = ("curve", "accuracy", "confusions", "fixed", "broken", "tsne")


def check_report_folder(folder: Path) -> None:
    """Create the folder, and refuse it if a report would overwrite someone else's files."""
    folder.mkdir(parents=True, exist_ok=True)
    names = REPORT_FILE, PAGE_FILE, *(f"{name}.png" for name in _PICTURES)
    taken = [name for name in names if (folder / name).exists()]
    if taken and not _is_a_report(folder / REPORT_FILE):
        raise UserError(
            f"'{folder}' holds {taken[0]}, which a report would replace: use another folder."
        )


def _is_a_report(path: Path) -> bool:
    try:
        return {"curve", "confusions", "attr_acc"} <= set(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return False
