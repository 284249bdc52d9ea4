"""From a set of uploads to a folder of files, for datasets and collections alike."""

import hashlib
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from czsl_core.data.images import content_hash
from czsl_core.data.readers.archives import MAX_UNPACKED_BYTES, MAX_ZIP_FILES, unpack_zip
from czsl_core.errors import UserError
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state.uploads import Upload


def is_one_zip(uploads: Sequence[Upload]) -> bool:
    return len(uploads) == 1 and uploads[0].name.lower().endswith(".zip")


def take_in(uploads: Sequence[Upload], into: Path, limits: Limits, most_photos: int | None) -> Path:
    """A folder under `into`, named by its content, with one zip's files or with the files given.

    The uploads themselves are discarded, whether they are taken or refused.
    """
    try:
        if not uploads:
            raise UserError("No file was sent: upload a zip, or choose some photos.")
        if sum(upload.path.stat().st_size for upload in uploads) > limits.upload_bytes:
            raise UserError(
                f"These files are past the limit of {limits.upload_bytes // MB:,} MB together: "
                "send fewer or smaller photos."
            )
        if is_one_zip(uploads):
            return _unzip(uploads[0], into, limits, most_photos)
        return _gather(uploads, into)
    finally:
        for upload in uploads:
            upload.discard()


def typed_path(typed: str, limits: Limits) -> str:
    """A path on this machine, which only its owner may name."""
    if limits.public:
        raise UserError("This app is public, so it reads no folder of its own: upload a zip.")
    path = typed.strip().strip('"')  # Windows' "Copy as path" adds the quotation marks.
    if not path:
        raise UserError("No path was typed: name a folder, a table or a zip on this machine.")
    return path


def _unzip(upload: Upload, into: Path, limits: Limits, most_photos: int | None) -> Path:
    # Photos hardly shrink in a zip, and macOS adds a hidden file for each.
    return unpack_zip(
        upload.path,
        into,
        max_files=5 * most_photos + 1_000 if most_photos else MAX_ZIP_FILES,
        max_bytes=min(5 * limits.upload_bytes, MAX_UNPACKED_BYTES),
    )


def _gather(uploads: Sequence[Upload], into: Path) -> Path:
    """A browser sends files without their folders."""
    ((commonest, count),) = Counter(upload.name for upload in uploads).most_common(1)
    if count > 1:
        raise UserError(f"Several files are named {commonest}: upload their folder as a zip.")
    contents = sorted((upload.name, content_hash(upload.path)) for upload in uploads)
    folder = into / hashlib.sha256(ascii(list(map(str, contents))).encode()).hexdigest()[:16]
    if not folder.is_dir():
        into.mkdir(parents=True, exist_ok=True)
        staged = Path(tempfile.mkdtemp(dir=into))
        for upload in uploads:
            shutil.copyfile(upload.path, staged / upload.name)
        staged.rename(folder)
    return folder
