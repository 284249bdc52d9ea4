"""The flags of the commands that upload."""

from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(kw_only=True)
class UploadOptions:
    repo: tyro.conf.Positional[str]
    """Where it goes on the Hub, as USER/NAME."""
    private: bool = False
    """Make a new repo private, and refuse one that is public."""
    overwrite: bool = False
    """Write to a repo that holds something else."""
    dry_run: Path | None = None
    """Upload nothing, and write what would be uploaded to this new folder."""
