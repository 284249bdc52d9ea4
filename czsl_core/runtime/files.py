"""Writing that survives a kill or a full disk, and reading that notices damage."""

import hashlib
import json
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


def write_checked(path: Path, tensors: bytes) -> None:
    """Write a safetensors file atomically, with a checksum added to its metadata."""
    header, data = _parse(tensors)
    header["__metadata__"] = {"sha256": _checksum(header, data)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # The format aligns the data.
    write_atomically(path, b"".join([len(text).to_bytes(8, "little"), text, data]))


def read_checked(path: Path) -> bytes:
    """A safetensors file's bytes, or ValueError if it has a checksum and does not match it."""
    tensors = path.read_bytes()
    header, data = _parse(tensors)
    metadata = header.pop("__metadata__", None)
    if metadata and metadata != {"sha256": _checksum(header, data)}:
        raise ValueError(f"{path.name} does not match its checksum")
    return tensors


def _parse(tensors: bytes) -> tuple[dict[str, object], memoryview]:
    end = 8 + int.from_bytes(tensors[:8], "little")
    return json.loads(tensors[8:end]), memoryview(tensors)[end:]


def _checksum(header: dict[str, object], data: memoryview) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    digest.update(data)
    return digest.hexdigest()
