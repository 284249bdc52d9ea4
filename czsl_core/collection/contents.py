"""What a collection came with: its photos, and whatever its tables or folders say of them."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from czsl_core.collection.index import content_hashes
from czsl_core.collection.user_tables import (
    UserTable,
    find_tables,
    is_download,
    open_table,
    with_paths,
)
from czsl_core.data.boxes import file_of
from czsl_core.data.dataset import Split
from czsl_core.data.images import PHOTO_SUFFIXES, UNREAD_PHOTO_SUFFIXES, find_files
from czsl_core.data.listing import Listing, confine, limited_files
from czsl_core.data.loading import Columns, read_listing
from czsl_core.data.readers.manifest import list_photos
from czsl_core.data.readers.names import parse_split
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair

Label = tuple[Pair, ...]
"""All of a photo's pairs. In half a label, the missing word is ""."""

_FOLDER_NAMES = "/"
_NO_PHOTOS = "No photos were found: give a folder or a zip of photos, or a table that names them."
# Training leaves out the photos with no label, and says so. Here they are the work.
_LEFT_OUT_OF_TRAINING = re.compile(r"Left out [\d,]+ (photo|other file)")


@dataclass(frozen=True)
class Location:
    """A folder or a table."""

    path: Path
    upload_root: Path | None = None
    """An upload may name no photo outside this folder."""


@dataclass
class Item:
    """One photo, as it came."""

    name: str
    """Its path from the folder or the table that was opened."""
    label: Label = ()
    labelled_by: str | None = None
    """The name of the table that lists it, even if with no label."""
    split: Split | None = None
    content: str = ""
    """The hash of its bytes."""


@dataclass
class Contents:
    items: dict[Path, Item] = field(default_factory=dict)
    tables: list[UserTable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    read_at: dict[Path, int] = field(default_factory=dict)
    """When each table had last been changed, as it was read."""

    @property
    def is_outdated(self) -> bool:
        return any(_changed_at(file) != then for file, then in self.read_at.items())

    def add(self, later: "Contents", identity: Callable[[Path, Item], str]) -> None:
        """Of a photo that both have, the later one is kept unless it says less."""
        known = _most_said(self.items, identity)
        newer = _most_said(later.items, identity)
        winners = {key for key in newer if key not in known or newer[key] >= known[key]}
        self.drop({p for p, item in self.items.items() if identity(p, item) in winners})
        later.drop({p for p, item in later.items.items() if identity(p, item) not in winners})
        self.items |= later.items
        self.tables += later.tables
        self.notes += [note for note in later.notes if note not in self.notes]
        self.read_at |= later.read_at

    def drop(self, photos: set[Path]) -> None:
        self.items = {photo: item for photo, item in self.items.items() if photo not in photos}
        for table in self.tables:
            table.rows[:] = [(row, photo) for row, photo in table.rows if photo not in photos]
        self.tables = [table for table in self.tables if any(photo for _, photo in table.rows)]


def is_whole(label: Label) -> bool:
    return bool(label) and all(attribute and object_ for attribute, object_ in label)


def read_contents(locations: Sequence[Location], *, folder_labels: bool = False) -> Contents:
    """Folders named like "sliced apple" count as labels only with `folder_labels`."""
    whole = Contents()
    for number, location in enumerate(locations, start=1):
        part = _read_location(location, folder_labels, whole.items)
        for (photo, item), content in zip(
            part.items.items(), content_hashes(list(part.items)), strict=True
        ):
            item.content = content if isinstance(content, str) else ascii(photo.as_posix())
        whole.add(part, lambda _, item: item.content)
        taken = {item.name for photo, item in whole.items.items() if photo not in part.items}
        for item in part.items.values():
            if item.name in taken:
                item.name = f"upload-{number}/{item.name}"
    return whole


def _read_location(location: Location, folder_labels: bool, known: dict[Path, Item]) -> Contents:
    path, within = location.path, location.upload_root
    try:
        if path.is_dir():
            contents = _read_folder(path, within, folder_labels)
        elif not path.exists():
            raise UserError(
                f"'{path}' is no longer there. If it has moved, open it where it is now: the "
                "labels follow the photos."
            )
        elif path.suffix.lower() in PHOTO_SUFFIXES:
            raise UserError(f"'{path.name}' is one photo: give its folder.")
        else:
            contents = _read_table(path, path.parent, within, known)
    except OSError as error:
        raise UserError(f"'{path.name}' cannot be read: {error.strerror or error}.") from error
    if not any(file_of(photo).exists() for photo in contents.items):
        raise UserError(" ".join([_NO_PHOTOS, *contents.notes]))
    return contents


def _read_folder(folder: Path, within: Path | None, folder_labels: bool) -> Contents:
    """A download of the labels may lie beside the table that it came from. The newer one counts."""
    files = limited_files(find_files(folder))
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    contents = Contents({photo: Item(_name(photo, folder)) for photo in photos})
    if unread := [file.name for file in files if file.suffix.lower() in UNREAD_PHOTO_SUFFIXES]:
        contents.notes.append(
            f"Skipped {counted(len(unread), 'photo')} in a format that is not read, such as RAW "
            f"or JPEG XL: {some_of(unread, 4)}. Save as JPEG."
        )
    tables = list(filter(is_download, files))
    try:
        tables += find_tables(folder, [f for f in files if f not in tables], photos, within)
        if not tables:
            columns = Columns(folder_labels=folder_labels, skip_bad_rows=True, box_format="none")
            listing = read_listing(folder, columns=columns, confine_to=within)
            contents.add(_listed(listing, folder, _FOLDER_NAMES), _same_path)
    except UserError as error:
        contents.notes.append(f"No labels were read. {error}")
    for file in sorted(tables, key=_changed_at):
        try:
            contents.add(_read_table(file, folder, within, {}), _same_path)
        except UserError as error:
            contents.notes.append(f"No labels were read from {file.name}. {error}")
    cropped = {file_of(photo) for photo in contents.items if file_of(photo) != photo}
    unlisted = {photo for photo, item in contents.items.items() if item.labelled_by is None}
    contents.drop(cropped & unlisted)  # Its boxes stand for it.
    return contents


def _read_table(file: Path, root: Path, within: Path | None, known: dict[Path, Item]) -> Contents:
    """A table that is added by itself is about the photos that are already `known`."""
    changed_at, manifests = _changed_at(file), open_table(file)
    if known:
        names = {item.name: photo for photo, item in known.items()}
        manifests = [with_paths(manifest, names) for manifest in manifests]
    listing = list_photos(manifests, Columns(), within)
    contents = _listed(listing, root, file.name)
    confine(((photo, photo.name) for photo in contents.items), within)
    contents.tables = [UserTable.of(file, manifest, within) for manifest in manifests]
    contents.read_at = {file: changed_at}
    unlabelled = set(listing.unlabelled)
    for table in contents.tables:
        for row, photo in table.rows:
            if photo not in contents.items:
                continue
            item = contents.items[photo]
            if photo in known:
                item.name = known[photo].name
            if photo in unlabelled:
                item.label = tuple(dict.fromkeys([*item.label, *table.half_label(row)]))
                item.labelled_by = file.name
                item.split = parse_split(table.cell(row, "split")) or table.manifest.split
    return contents


def _listed(listing: Listing, root: Path, labelled_by: str) -> Contents:
    items = {photo: Item(_name(photo, root)) for photo in listing.unlabelled}
    for entry in listing.entries:
        item = items.setdefault(entry.path, Item(_name(entry.path, root)))
        item.label = tuple(dict.fromkeys([*item.label, entry.pair]))
        item.labelled_by, item.split = labelled_by, entry.split
    notes = [note for note in listing.notes if not _LEFT_OUT_OF_TRAINING.match(note)]
    if faults := [fault.message for fault in listing.faults]:
        notes.append(f"{counted(len(faults), 'row')} cannot be understood:{as_lines(faults, 5)}")
    return Contents(items, notes=notes)


def _most_said(items: dict[Path, Item], identity: Callable[[Path, Item], str]) -> dict[str, int]:
    """For each photo, how many it has of a row, a word and a whole label."""
    said: dict[str, int] = {}
    for photo, item in items.items():
        key = identity(photo, item)
        own = sum([item.labelled_by is not None, bool(item.label), is_whole(item.label)])
        said[key] = max(own, said.get(key, 0))
    return said


def _same_path(photo: Path, _: Item) -> str:
    return os.path.normpath(photo)


def _name(photo: Path, root: Path) -> str:
    name = photo.relative_to(root) if photo.is_relative_to(root) else photo
    return name.as_posix().encode(errors="backslashreplace").decode()


def _changed_at(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
