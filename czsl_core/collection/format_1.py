"""Carrying over the labels of format 1, which were saved by a photo's path.

A file of that format does not say which folder it is for: it is named by a hash of the folder's
path, or of an upload's name. So it is carried over once that place is known, and is never changed.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from czsl_core.collection.contents import Contents, Label, Location
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.reading import read_contents
from czsl_core.collection.store import Store
from czsl_core.errors import UserError


class _SavedLabels(BaseModel):
    format_version: Literal[1]
    attributes: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    labels: dict[str, Label] = {}
    reviewed: frozenset[str] = frozenset()


class OldOrigin(BaseModel):
    name: str
    path: Path
    unpacked: bool
    folder_labels: bool


class _SavedOrigin(BaseModel):
    origin: OldOrigin


def last_opened(home: Path) -> OldOrigin | None:
    """The collection that was open. A damaged note of it only means opening it again."""
    try:
        return _SavedOrigin.model_validate_json((home / "open.json").read_bytes()).origin
    except (OSError, ValidationError):
        return None


def carry_over(home: Path, store: Store, opened: Contents) -> None:
    """Move in the labels of every old upload, and of the places around the opened photos."""
    if not (home / "labels").is_dir():
        return
    folders = {photo.parent for photo in opened.items}
    paths = {place for folder in folders for place in (folder, *folder.parents)}
    paths |= {table.file for table in opened.tables}
    if origin := last_opened(home):
        paths.add(origin.path)
    places = {_file(home, str(path)): Location(path) for path in paths}
    places |= {
        _file(home, up.name): Location(up, up, is_upload=True)
        for up in (home / "uploads").glob("*")
    }
    for file in _newest_first(places):
        _carry_file(file, places[file], store)


def _carry_file(file: Path, location: Location, store: Store) -> None:
    """A label whose photo is away waits in the old file, in case the photo comes back."""
    try:
        saved = _SavedLabels.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise UserError(
            f"The saved labels '{file}' are damaged. They are left as they are: restore the file, "
            "or move it away to go on without them."
        ) from error
    carried = store.get("carried", file.name)
    if carried is not None and set(saved.labels) <= set(carried):
        return
    try:
        contents = read_contents([location], folder_labels=True)
    except UserError:
        return
    labels = CollectionLabels(contents, store)
    with store.writing() as changes:
        labels.refresh()
        waiting = set(saved.labels).difference(carried or ())
        found = {p: name for p in labels.photos if (name := labels.name_of(p)) in waiting}
        found = {photo: name for photo, name in found.items() if photo.exists()}
        new = {photo: saved.labels[name] for photo, name in found.items()}
        changes |= labels.carried_records(new, {p for p in new if found[p] in saved.reviewed})
        if carried is None and (saved.attributes or saved.objects) and not any(labels.words):
            changes |= labels.word_records(saved.attributes, saved.objects)
        changes["carried", file.name] = [*(carried or ()), *found.values()]


def _newest_first(files: Iterable[Path]) -> list[Path]:
    return sorted(filter(Path.exists, files), key=lambda file: -file.stat().st_mtime)


def _file(home: Path, place: str) -> Path:
    return home / "labels" / f"{hashlib.sha256(ascii([place]).encode()).hexdigest()[:16]}.json"
