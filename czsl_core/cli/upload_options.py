"""The flags of the commands that upload."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro


@dataclass(kw_only=True)
class UploadOptions:
    repo: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="USER/NAME")]
    """Where it goes on the Hub."""
    private: bool = False
    """Make a new repo private, and refuse one that is public."""
    with_photo_data: bool = False
    """Also upload the list of training photos, and means that give away a photo's embedding."""
    overwrite: bool = False
    """Write to a repo that holds something else."""
    dry_run: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Upload nothing, and write what would be uploaded to this new folder."""
