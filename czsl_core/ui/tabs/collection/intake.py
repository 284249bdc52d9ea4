"""Opening a collection, adding uploads to it, and handing it to Train.

After a refusal, the visitor still has the collection that they had.
"""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.collection.download import training_table
from czsl_core.data.images import content_hash, load_photo
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES
from czsl_core.errors import UserError
from czsl_core.runtime.files import write_atomically
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import datasets
from czsl_core.ui.state.intake import is_one_zip, take_in, typed_path
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Workspace
from czsl_core.ui.tabs.collection.shelf import Origin, Shelf
from czsl_core.ui.tabs.collection.state import Collection

PUBLIC_PHOTOS = 2_000
_PUBLIC_UPLOADS = 5
"""A guest's collection may take the room of this many of the largest uploads."""
_EXAMPLES_KEPT = 8


def open_path(
    workspace: Workspace, limits: Limits, current: str, typed: str, folder_labels: bool
) -> Collection:
    """The path of the `current` collection reads it again. With none, a new one begins."""
    typed = typed_path(typed, limits)
    path = Path(os.path.realpath(os.path.expanduser(typed)))  # noqa: PTH111 (Path's raises on "~x")
    if not path.exists():
        raise UserError(f"There is no folder or file '{typed}': check the path.")
    shelf = Shelf.of(workspace)
    with workspace.working():
        origin = shelf.origin(current)
        if path.is_file() and path.suffix.lower() == ".zip":
            # Not under the collection's own folder, so that opening it again takes no more room.
            folder = unpack_zip(path, shelf.home / "uploads")
            origin = Origin.new(path.name, folder_labels).with_upload(f"uploads/{folder.name}")
        elif origin and origin.path == str(path):
            origin = replace(origin, folder_labels=folder_labels)
        else:
            new = Origin.new(path.name, folder_labels, str(path))
            origin = shelf.with_earlier_uploads(new) if origin else new
        return _open(shelf, limits, origin)


def add_upload(
    workspace: Workspace,
    limits: Limits,
    current: str,
    uploads: Sequence[Upload],
    folder_labels: bool,
) -> Collection:
    """Add a zip, photos or a table to the `current` collection, or with none begin a new one."""
    shelf = Shelf.of(workspace)
    with workspace.working():
        origin = shelf.origin(current)
        if origin is None:
            origin = Origin.new(
                uploads[0].name if is_one_zip(uploads) else "Your photos", folder_labels
            )
        into = shelf.upload_folder(origin)
        had = set(into.glob("*"))
        try:
            added = take_in(uploads, into, limits, PUBLIC_PHOTOS if limits.public else None)
            if len(uploads) == 1 and Path(uploads[0].name).suffix.lower() in MANIFEST_SUFFIXES:
                added /= uploads[0].name
            if limits.public:
                _check_room(into, limits)
            upload = added.relative_to(shelf.home).as_posix()
            collection = _open(shelf, limits, origin.with_upload(upload))
        except UserError:
            for folder in set(into.glob("*")) - had:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        if limits.public:
            sent = _in_training(shelf)
            shelf.delete_others({origin.id, sent.read_text() if sent.exists() else ""})
        return collection


def reopen(
    workspace: Workspace, limits: Limits, current: str, folder_labels: bool
) -> Collection | None:
    shelf = Shelf.of(workspace)
    if (origin := shelf.origin(current)) is None:
        return None
    with workspace.working():
        return _open(shelf, limits, replace(origin, folder_labels=folder_labels))


def keep_example(workspace: Workspace, limits: Limits, upload: Upload) -> str:
    """Keep a photo to search by, which does not join the collection. `example` finds it again."""
    load_photo(upload.within(limits.upload_bytes), min_side=1)
    folder, name = Shelf.of(workspace).home / "examples", content_hash(upload.path)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(upload.path, folder / name)
    upload.discard()
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_EXAMPLES_KEPT]:
        old.unlink(missing_ok=True)
    return name


def example(workspace: Workspace, name: str) -> Path | None:
    kept = (Shelf.of(workspace).home / "examples").glob("*")
    return next((photo for photo in kept if photo.name == name), None)


def send_to_train(workspace: Workspace, limits: Limits, collection: Collection) -> None:
    if not collection.labels.confirmed:
        raise UserError("No label is confirmed yet: accept or correct some proposals first.")
    shelf = Shelf.of(workspace)
    with tempfile.TemporaryDirectory(dir=shelf.home) as folder:
        table = Path(folder, "labels.csv")
        table.write_bytes(training_table(collection.labels))
        datasets.use_table(workspace, limits, table, collection.name)
    write_atomically(_in_training(shelf), collection.id)


def _open(shelf: Shelf, limits: Limits, origin: Origin) -> Collection:
    collection = shelf.read(origin)
    if limits.public and (count := len(collection.labels.photos)) > PUBLIC_PHOTOS:
        raise UserError(
            f"That would make {count:,} photos, past this app's limit of {PUBLIC_PHOTOS:,}: "
            "send fewer, begin a new collection, or run the app on your own machine."
        )
    shelf.keep(origin, collection)
    return collection


def _check_room(folder: Path, limits: Limits) -> None:
    most = _PUBLIC_UPLOADS * limits.upload_bytes
    if sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) > most:
        raise UserError(
            f"That would take the collection past this app's limit of {most // MB:,} MB: "
            "begin a new one."
        )


def _in_training(shelf: Shelf) -> Path:
    """Names the collection whose photos the Train tab reads, so that they are not deleted."""
    return shelf.home / "in-training"
