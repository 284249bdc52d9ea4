"""Unpacking a zipped dataset, as macOS and Windows make them."""

import atexit
import logging
import lzma
import os
import re
import shutil
import tempfile
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path, PurePosixPath, PureWindowsPath

from czsl_core.data.images import content_hash, is_hidden
from czsl_core.data.readers.text import DOS_PAGES, decode, guess_notes
from czsl_core.errors import UserError
from czsl_core.runtime.paths import cache_dir

log = logging.getLogger(__name__)

MAX_ZIP_FILES = 500_000
MAX_UNPACKED_BYTES = 20 * 10**9
MAX_CACHED_BYTES = 40 * 10**9

_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


def unpack_zip(
    archive: Path,
    into: Path | None = None,
    *,
    max_files: int = MAX_ZIP_FILES,
    max_bytes: int = MAX_UNPACKED_BYTES,
) -> Path:
    """The folder with the zip's files, made whole or not at all under `into` or in the cache."""
    parent = into or cache_dir() / "datasets"
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = _members(zipped, archive.name, max_files, max_bytes)
            size = sum(member.file_size for member in members.values())
            # The size is in the name so that trimming the cache need not walk it.
            folder = parent / f"{content_hash(archive)}-{size}"
            if folder.is_dir() and not _is_intact(folder, members):
                log.warning("The unpacked copy of %s has changed: unpacking again.", archive.name)
                _remove(folder)
            if not folder.is_dir():
                try:
                    _extract(zipped, members, folder, size)
                except OSError as error:
                    if into:
                        raise
                    log.warning("The cache '%s' cannot be used (%s).", parent, error)
                    into = folder = _temporary_folder() / folder.name
                    _extract(zipped, members, folder, size)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise UserError(
            f"{archive.name} is damaged or is not a zip ({error}): make or copy it again."
        ) from error
    except NotImplementedError as error:
        raise UserError(
            f"{archive.name} uses a compression that is not read: unpack it, and use the folder."
        ) from error
    except OSError as error:
        raise UserError(f"{archive.name} cannot be unpacked: {error.strerror or error}.") from error
    if into is None:
        with suppress(OSError):
            os.utime(folder)
            _trim_cache(parent)
    return folder


def _members(
    zipped: zipfile.ZipFile, name: str, max_files: int, max_bytes: int
) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files worth unpacking, by where they go. zipfile never reads past a declared size."""
    listed = zipped.infolist()
    if len(listed) > max_files:
        raise UserError(f"{name} is past the limit of {max_files:,} files: zip fewer photos.")
    if sum(member.file_size for member in listed) > max_bytes:
        raise UserError(
            f"{name} unpacks to more than the limit of {max_bytes / 10**9:g} GB: "
            "zip fewer or smaller photos."
        )
    members = {}
    for member, spelled in zip(listed, _member_names(listed, name), strict=True):
        path = PurePosixPath(spelled)
        if ".." in path.parts or PureWindowsPath(spelled).anchor:
            raise UserError(f"{name} holds '{spelled}', which points outside it: zip it again.")
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise UserError(f"{name} has a password: zip it again without one.")
        if spelled.endswith("/") or any(map(is_hidden, path.parts)):
            continue
        if path in members:
            raise UserError(f"{name} holds two files named '{spelled}': zip it again.")
        members[path] = member
    return members


def _member_names(members: list[zipfile.ZipInfo], archive: str) -> list[str]:
    """A name that is not marked as UTF-8 is in UTF-8 from macOS, or in a code page from Windows."""
    unmarked = {
        member: member.orig_filename.encode("cp437")
        for member in members
        if not member.flag_bits & _UTF8_FLAG and not member.orig_filename.isascii()
    }
    parts = dict.fromkeys(part for name in unmarked.values() for part in name.split(b"/"))
    text, encoding = decode(b"/".join(parts), f"A name in {archive}", DOS_PAGES)
    for note in guess_notes(f"A name in {archive}", text, encoding, "unpack it first"):
        log.warning(note)
    names = (unmarked[m].decode(encoding) if m in unmarked else m.filename for m in members)
    return [unicodedata.normalize("NFC", name.replace("\\", "/")) for name in names]


def _extract(
    zipped: zipfile.ZipFile, members: dict[PurePosixPath, zipfile.ZipInfo], folder: Path, size: int
) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    if size > shutil.disk_usage(folder.parent).free:
        raise OSError(f"it needs {size / 10**6:,.0f} MB, which the disk does not have free")
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        staged = Path(scratch) / "files"
        staged.mkdir()
        for path, member in members.items():
            (staged / path).parent.mkdir(parents=True, exist_ok=True)
            with zipped.open(member) as source, (staged / path).open("wb") as target:
                shutil.copyfileobj(source, target)
        try:
            staged.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process unpacked the same zip first.
                raise


def _is_intact(folder: Path, members: dict[PurePosixPath, zipfile.ZipInfo]) -> bool:
    def checksum(path: Path) -> int:
        with path.open("rb") as stream:
            blocks = iter(lambda: stream.read(2**20), b"")
            return reduce(lambda so_far, block: zlib.crc32(block, so_far), blocks, 0)

    try:
        return all(checksum(folder / path) == member.CRC for path, member in members.items())
    except OSError:
        return False


def _temporary_folder() -> Path:
    """A temporary folder that lasts as long as this process does."""
    folder = tempfile.mkdtemp(prefix="czsl-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _trim_cache(cache: Path) -> None:
    """Remove the zips used longest ago, until the rest fit."""
    total = 0
    for folder in sorted(cache.glob("*-*"), key=os.path.getmtime, reverse=True):
        if ours := re.fullmatch(r"[0-9a-f]{32}-(\d+)", folder.name):
            total += int(ours[1])
            if total > MAX_CACHED_BYTES:
                _remove(folder)


def _remove(folder: Path) -> None:
    # Renamed first, so that a half-removed folder is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".removing-") as scratch:
        folder.rename(Path(scratch) / "files")
