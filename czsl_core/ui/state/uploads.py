"""Files that a browser or an API client has sent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder

from czsl_core.errors import UserError
from czsl_core.ui.options import MB


@dataclass(frozen=True)
class Upload:
    path: Path
    name: str
    """As the user knows it. Gradio drops some characters from the stored file's."""

    @classmethod
    def at(cls, path: str, name: str | None = None) -> "Upload":
        """The client gives the path, so it is believed only inside the folder of uploads."""
        file = (upload_folder() / path).resolve()
        if upload_folder() not in file.parents or not file.is_file():
            raise UserError("That file was not uploaded, or has expired: upload it again.")
        name = Path((name or "").replace("\\", "/")).name
        return cls(file, name if name.strip(".") else file.name)

    @classmethod
    def of(cls, payload: Any) -> "Upload":
        if not isinstance(payload, dict) or not payload.get("path"):
            raise UserError("No file was sent: upload one (with gradio_client, use handle_file).")
        return cls.at(str(payload["path"]), payload.get("orig_name"))

    def within(self, limit: int) -> Path:
        if self.path.stat().st_size > limit:
            raise UserError(
                f"{self.name} is past the limit of {limit // MB:,} MB: send a smaller one."
            )
        return self.path


def upload_folder() -> Path:
    return Path(get_upload_folder()).resolve()
