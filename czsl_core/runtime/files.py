"""Writing that survives a kill or a full disk."""

import os
from pathlib import Path

from czsl_core.errors import UserError


def write_atomically(path: Path, content: bytes | str) -> None:
    """Afterwards the file is wholly the new content or, after any failure, wholly the old."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"'{path}' could not be written ({error.strerror}): what was saved before is whole, "
            "so mend that and run again.",
            hint="If this was training, add --resume.",
        ) from error
    finally:
        partial.unlink(missing_ok=True)
