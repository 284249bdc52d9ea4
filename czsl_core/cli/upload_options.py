"""The flags of the commands that upload."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro


@dataclass(kw_only=True)
class UploadOptions:
    repo: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="USER/NAME")]
    """The repo on the Hugging Face Hub, as USER/NAME."""
    private: bool = False
    """Make a new repo private, and refuse to upload to an existing public one."""
    with_photo_data: bool = False
    """Also upload the list of training photos, and any mean embeddings from which a single photo's
    embedding could be recovered.
    """
    overwrite: bool = False
    """Upload even if the repo holds files that czsl did not upload."""
    dry_run: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Upload nothing, and write what would be uploaded to this new folder."""
