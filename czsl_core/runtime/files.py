"""Writing that survives a kill or a full disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from czsl_core.errors import UserError


@contextmanager
def replacing(path: Path, *, keep_backup: bool = False) -> Iterator[BinaryIO]:
    """A stream for a file. Afterwards it is wholly the new content or, after any failure, the old.

    With `keep_backup`, the old content stays beside it as NAME.1.bak, or the next free number.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if keep_backup and path.is_file() and path.stat().st_size:
            backups = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
            with replacing(next(each for each in backups if not each.exists())) as backup:
                backup.write(path.read_bytes())
        partial.replace(path)
    except BrokenPipeError:  # That is the reader of standard output, and not this file.
        raise
    except OSError as error:
        raise UserError(
            f"'{path}' could not be written ({error.strerror}): what was saved before is intact, "
            "so fix that and run again.",
            hint="If this was training, add --resume.",
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
