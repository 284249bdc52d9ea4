"""A checkpoint as one file, to download and to upload again."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from czsl_core.data.readers.archives import unpack_zip
from czsl_core.errors import UserError
from czsl_core.models.record import CONFIG_FILE, checkpoint_files

MAX_FILES = 100


def zip_files(files: Iterable[Path]) -> bytes:
    """A flat zip."""
    content = BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for file in files:
            zipped.write(file, file.name)
    return content.getvalue()


def zip_checkpoint(folder: Path) -> bytes:
    return zip_files(checkpoint_files(folder))


@contextmanager
def unzipped_checkpoint(archive: Path, name: str, max_bytes: int) -> Iterator[Path]:
    """A temporary folder with the model's own files alone, from wherever they lie in the zip."""
    with tempfile.TemporaryDirectory(prefix="czsl-") as scratch:
        unpacked = unpack_zip(archive, Path(scratch), max_files=MAX_FILES, max_bytes=max_bytes)
        configs = list(unpacked.rglob(CONFIG_FILE))
        if len(configs) != 1:
            raise UserError(
                f"{archive.name} holds {len(configs) or 'no'} models: zip one checkpoint folder, "
                f"with its {CONFIG_FILE}."
            )
        found, folder = Path(scratch, "found", name), Path(scratch, "model", name)
        folder.mkdir(parents=True)
        shutil.move(configs[0].parent, found)  # So that a refusal calls it by its name.
        for file in set(checkpoint_files(found)):
            file.rename(folder / file.name)
        yield folder
