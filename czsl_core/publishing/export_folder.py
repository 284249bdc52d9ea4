"""The folder of an export, which never holds one model's graph with another's labels."""

import json
from collections.abc import Mapping
from pathlib import Path

from czsl_core.errors import UserError
from czsl_core.runtime.files import write_atomically

MODEL_FILE, LABELS_FILE, EXAMPLE_FILE = FILES = "model.onnx", "labels.json", "example.py"
# An ONNX file starts with its version and then, as this field, the name of its producer.
_PRODUCER = b"\x12\x04czsl"


def check_free(out: Path) -> None:
    """Only an earlier export may be replaced, even one that was cut short."""
    has_files = any((out / file).exists() for file in FILES)
    if out.is_file() or (has_files and not _is_our_graph(out / MODEL_FILE)):
        raise UserError(f"'{out}' holds files that an export would replace: use another folder.")


def write_export(out: Path, graph: bytes, labels: Mapping[str, object]) -> list[Path]:
    """An earlier export stays until every new file is on the disk.

    Its labels then go first and the new ones come last, so a kill between the renames leaves a
    folder that fails to load, and not one that gives wrong names.
    """
    contents = {
        MODEL_FILE: graph,
        EXAMPLE_FILE: Path(__file__).with_name("onnx_example.py").read_bytes(),
        LABELS_FILE: json.dumps(labels).encode(),
    }
    staged = {file: out / f".{file}.new" for file in contents}
    out.mkdir(parents=True, exist_ok=True)
    try:
        for file, content in contents.items():
            write_atomically(staged[file], content)
        (out / LABELS_FILE).unlink(missing_ok=True)
        for file in contents:
            staged[file].replace(out / file)
    finally:
        for path in staged.values():
            path.unlink(missing_ok=True)
    return [out / file for file in FILES]


def _is_our_graph(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _PRODUCER in stream.read(16)
