"""Opening a collection, adding uploads to it, and handing it to Train.

After a refusal, the visitor still has the collection that they had.
"""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from czsl_core.collection.download import catalogue_table, training_table
from czsl_core.collection.origin import Origin
from czsl_core.data.images import content_hash, load_photo
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.data.readers.columns import Columns
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES
from czsl_core.errors import UserError
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state import datasets
from czsl_core.ui.state.intake import is_one_zip, take_in, typed_path
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import DatasetSource, Workspace
from czsl_core.ui.tabs.collection.shelf import ChosenColumns, Shelf
from czsl_core.ui.tabs.collection.state import Collection

PUBLIC_PHOTOS = 2_000
PUBLIC_COLLECTIONS = 10
_PUBLIC_UPLOADS = 5
"""A guest's collections together may take the room of this many of the largest uploads."""
_START_AGAIN = "download your labels, then press “Delete my data” to start again"
_EXAMPLES_KEPT = 8


def open_path(
    workspace: Workspace,
    limits: Limits,
    current: str,
    typed: str,
    folder_labels: bool,
    columns: ChosenColumns | None = None,
) -> Collection:
    """`current` is the collection that the page shows, or "" if a new one was asked for."""
    typed = typed_path(typed, limits)
    path = Path(os.path.realpath(os.path.expanduser(typed)))  # noqa: PTH111 (Path's raises on "~x")
    if not path.exists():
        raise UserError(f"There is no folder or file '{typed}': check the path.")
    shelf = Shelf.of(workspace)
    with workspace.working():
        if not (path.is_file() and path.suffix.lower() == ".zip"):
            return _keep(shelf, limits, shelf.read_path(path, folder_labels, current, columns))
        # Not under the collection's own folder, so that opening it again takes no more room.
        unpacked = f"uploads/{unpack_zip(path, shelf.home / 'uploads').name}"
        same = [each for each in shelf.origins() if each.uploads[:1] == (unpacked,)]
        origin = next(
            (each for each in same if not each.path and (current or len(each.uploads) == 1)),
            Origin.new(path.name, folder_labels).with_upload(unpacked),
        )
        origin = replace(origin, name=path.name, archive=str(path), folder_labels=folder_labels)
        origin = origin.with_columns(*columns) if columns else origin
        return _keep(shelf, limits, shelf.read(origin))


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
            name = uploads[0].name if is_one_zip(uploads) else _unused_name(shelf)
            origin = Origin.new(name, folder_labels)
        into = shelf.upload_folder(origin)
        had = set(into.glob("*"))
        try:
            added = take_in(uploads, into, limits, PUBLIC_PHOTOS if limits.public else None)
            if len(uploads) == 1 and Path(uploads[0].name).suffix.lower() in MANIFEST_SUFFIXES:
                added /= uploads[0].name
            if limits.public:
                _check_room(shelf, origin, limits)
            upload = added.relative_to(shelf.home).as_posix()
            collection = shelf.read(origin.with_upload(upload))
            if refusal := collection.labels.contents.unread.get(collection.locations[-1]):
                raise UserError(refusal)
            return _keep(shelf, limits, collection)
        except UserError:
            for folder in set(into.glob("*")) - had:
                shutil.rmtree(folder, ignore_errors=True)
            raise


def reopen(
    workspace: Workspace, limits: Limits, current: str, folder_labels: bool
) -> Collection | None:
    shelf = Shelf.of(workspace)
    if (origin := shelf.origin(current)) is None:
        return None
    with workspace.working():
        return _keep(shelf, limits, shelf.read(replace(origin, folder_labels=folder_labels)))


def use_columns(
    workspace: Workspace,
    limits: Limits,
    current: str,
    typed: str | None,
    columns: ChosenColumns,
    folder_labels: bool,
) -> Collection:
    """A table at the `typed` path may have failed to open for want of these columns."""
    shelf = Shelf.of(workspace)
    origin = shelf.origin(current)
    if typed and (origin is None or typed not in (origin.path, origin.archive)):
        return open_path(workspace, limits, current, typed, folder_labels, columns)
    if origin is None:
        raise UserError("No collection is open: give a folder or upload one.")
    with workspace.working():
        return _keep(shelf, limits, shelf.read(origin.with_columns(*columns)))


def use_field(workspace: Workspace, limits: Limits, current: str, field: str) -> Collection:
    shelf = Shelf.of(workspace)
    if (origin := shelf.origin(current)) is None or field not in origin.fields:
        raise UserError("That field is no longer among the columns: choose them again.")
    with workspace.working():
        return _keep(shelf, limits, shelf.read(replace(origin, field=field)))


def column_names(workspace: Workspace, origin: Origin) -> list[str]:
    """Those of the collection's first table."""
    paths = [Path(origin.path)] if origin.path else []
    paths += [Shelf.of(workspace).home / upload for upload in origin.uploads]
    names = (datasets.column_names(DatasetSource(None, path)) for path in paths)
    return next(filter(None, names), [])


def columns_at(typed: str, limits: Limits) -> list[str]:
    with suppress(UserError):
        return datasets.column_names(DatasetSource(None, Path(typed_path(typed, limits))))
    return []


def switch(workspace: Workspace, limits: Limits, chosen: str) -> Collection:
    """Go back to an earlier collection."""
    shelf = Shelf.of(workspace)
    with workspace.working():
        return _keep(shelf, limits, shelf.get(chosen))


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
        origin, columns = collection.origin, Columns()
        if len(origin.fields) > 1:
            columns = Columns(
                attribute=",".join(origin.fields), object=origin.object_column or "object"
            )
            table.write_bytes(catalogue_table(shelf.every_field(collection), str(columns.object)))
        else:
            table.write_bytes(training_table(collection.labels))
        datasets.use_table(workspace, limits, table, collection.name, columns)


def _unused_name(shelf: Shelf) -> str:
    taken = {origin.name for origin in shelf.origins()}
    names = ("Your photos", *(f"Your photos {number + 2}" for number in range(len(taken))))
    return next(name for name in names if name not in taken)


def _keep(shelf: Shelf, limits: Limits, collection: Collection) -> Collection:
    if limits.public and (count := len(collection.labels.photos)) > PUBLIC_PHOTOS:
        raise UserError(
            f"That would make {count:,} photos, past this app's limit of {PUBLIC_PHOTOS:,}: "
            "send fewer, begin a new collection, or run the app on your own machine."
        )
    shelf.keep(collection)
    return collection


def _check_room(shelf: Shelf, origin: Origin, limits: Limits) -> None:
    if len({origin.id, *(each.id for each in shelf.origins())}) > PUBLIC_COLLECTIONS:
        raise UserError(
            f"This app keeps {PUBLIC_COLLECTIONS} collections for each visitor: add to one of "
            f"yours, or {_START_AGAIN}."
        )
    most, files = (
        _PUBLIC_UPLOADS * limits.upload_bytes,
        shelf.upload_folder(origin).parent.rglob("*"),
    )
    if sum(file.stat().st_size for file in files if file.is_file()) > most:
        raise UserError(
            f"That would take your collections past this app's limit of {most // MB:,} MB: send "
            f"fewer photos, or {_START_AGAIN}."
        )
