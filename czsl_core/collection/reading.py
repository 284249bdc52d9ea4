"""Reading a collection's folders, tables and uploads into one `Contents`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from czsl_core.collection.contents import Contents, Item, Location, path_text
from czsl_core.collection.fingerprints import Fingerprints, hash_in
from czsl_core.collection.index import content_hashes
from czsl_core.collection.relinking import Relinker, RowMemory
from czsl_core.collection.user_tables import UserTable, find_tables, is_download, open_table
from czsl_core.data.boxes import file_and_box, file_of
from czsl_core.data.images import PHOTO_SUFFIXES, UNREAD_PHOTO_SUFFIXES, find_files
from czsl_core.data.listing import Listing, confine, limited_files
from czsl_core.data.loading import Columns, read_listing
from czsl_core.data.readers.manifest import list_photos
from czsl_core.data.readers.names import parse_split
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError

_FOLDER_NAMES = "/"
_NO_PHOTOS = "No photos were found: give a folder or a zip of photos, or a table that names them."
# Training leaves out unlabelled photos, with a note. A collection keeps them, since they are the
# photos to be labelled.
_LEFT_OUT_OF_TRAINING = re.compile(r"Left out [\d,]+ (photo|other file)")


def read_contents(
    locations: Sequence[Location],
    *,
    folder_labels: bool = False,
    row_memory: RowMemory | None = None,
    columns: Columns | None = None,
) -> Contents:
    """A location that cannot be read becomes a note, unless no other has a photo.

    Args:
        folder_labels: Whether folders named like "sliced apple" count as labels.
        row_memory: That of the collection's last reading, by which rows follow moved photos.
        columns: The tables' columns of attributes and of objects, if they were chosen.
    """
    return _Reader(locations, folder_labels, row_memory or {}, columns or Columns()).read()


class _Reader:
    """It lists every folder first, since a table in one may name a photo that is in another."""

    def __init__(
        self,
        locations: Sequence[Location],
        folder_labels: bool,
        row_memory: RowMemory,
        columns: Columns,
    ) -> None:
        self._locations, self._folder_labels, self._whole = locations, folder_labels, Contents()
        self._columns = columns
        self._files: dict[Location, list[Path]] = {}
        self._names: dict[Path, str] = {}
        self._uploaded_in: dict[Path, int] = {}
        for number, location in enumerate(locations, start=1):
            with suppress(OSError, UserError):  # It fails again when it is read, and says why.
                photos = _photos_among(self._files_in(location)) if location.path.is_dir() else []
                self._names |= {photo: _name(photo, location.path) for photo in photos}
                self._uploaded_in |= {photo: number for photo in photos if location.is_upload}
        self._fingerprints = Fingerprints(self._candidates)
        self._relinker = Relinker(self._fingerprints, self._names, row_memory)

    def read(self) -> Contents:
        whole = self._whole
        for location in self._locations:
            try:
                part = self._read_location(location)
            except UserError as error:
                whole.unread[location] = str(error)
                whole.notes.append(str(error))
                whole.watch.add_file(location.path)
                continue
            self._hash(part, location)
            is_lone_table = location.is_upload and not location.path.is_dir()
            for item in part.items.values() if location.is_upload else ():
                item.upload = (location.path.parent if is_lone_table else location.path).name
            whole.add(part, _same_path if is_lone_table else lambda _, item: item.content)
        if not whole.items:
            raise UserError(next(iter(whole.unread.values()), _NO_PHOTOS))
        self._name_uploads()
        whole.notes += self._moves()
        whole.fingerprints = self._relinker.lost | whole.fingerprints
        whole.row_memory = self._relinker.memory
        return whole

    def _moves(self) -> list[str]:
        """A note on the rows that followed their photos. Those of uploads have no path to leave."""
        lines = [
            f"{written} is now {self._names.get(file, file.name)}"
            for written, file in self._relinker.moved.items()
            if file not in self._uploaded_in
        ]
        note = (
            f"Your table has an old path for {counted(len(lines), 'photo')}. The rows follow the "
            f"photos, and the download has the new paths:{as_lines(lines, 5)}"
        )
        return [note] if lines else []

    def _files_in(self, folder: Location) -> list[Path]:
        if folder not in self._files:
            self._files[folder] = limited_files(find_files(folder.path))
        return self._files[folder]

    def _candidates(self) -> Iterator[Path]:
        """Where a moved photo may be: around a table that was opened by itself, or in a folder."""
        for location in self._locations:
            if not location.is_upload and location.path.is_file():
                with suppress(OSError, UserError):
                    yield from _photos_among(self._files_in(Location(location.path.parent)))
        yield from self._names

    def _hash(self, part: Contents, location: Location) -> None:
        files = {photo: file_of(photo) for photo in part.items}
        self._whole.watch.add_photos(files.values())
        found = self._fingerprints.of(files.values())
        self._whole.fingerprints |= found
        if not location.is_upload:
            own = (known for file, known in found.items() if file not in self._uploaded_in)
            self._whole.own_hashes.update(map(hash_in, own))
        crops = [photo for photo, file in files.items() if file != photo]
        hashes = dict(zip(crops, content_hashes(crops), strict=True))
        hashes |= {file: hash_in(fingerprint) for file, fingerprint in found.items()}
        for photo, item in part.items.items():
            content = hashes.get(photo)
            item.content = content if isinstance(content, str) else ascii(photo.as_posix())

    def _name_uploads(self) -> None:
        """An uploaded photo whose name an earlier photo has gets its upload's number before it."""
        items = self._whole.items
        numbers = {photo: self._uploaded_in.get(file_of(photo), 0) for photo in items}
        taken = set()
        for photo in sorted(items, key=numbers.__getitem__):
            if numbers[photo] and items[photo].name in taken:
                items[photo].name = f"upload-{numbers[photo]}/{items[photo].name}"
            taken.add(items[photo].name)

    def _read_location(self, location: Location) -> Contents:
        path = location.path
        try:
            if path.is_dir():
                contents = self._read_folder(location)
            elif not path.exists():
                raise UserError(
                    f"'{path}' is no longer there. If it has moved, open it where it is now: the "
                    "labels and the uploads follow the photos."
                )
            elif path.suffix.lower() in PHOTO_SUFFIXES:
                raise UserError(f"'{path.name}' is one photo: give its folder.")
            else:
                contents = self._read_table(path, location)
        except OSError as error:
            raise UserError(f"'{path.name}' cannot be read: {error.strerror or error}.") from error
        if not any(file_of(photo).exists() for photo in contents.items):
            raise UserError(" ".join([_NO_PHOTOS, *contents.notes]))
        return contents

    def _read_folder(self, location: Location) -> Contents:
        """A download may lie beside the table that it came from. The newer one counts."""
        folder, within, files = location.path, location.within, self._files_in(location)
        photos = _photos_among(files)
        contents = Contents({photo: Item(_name(photo, folder)) for photo in photos})
        if unread := [file.name for file in files if file.suffix.lower() in UNREAD_PHOTO_SUFFIXES]:
            contents.notes.append(
                f"Skipped {counted(len(unread), 'photo')} in a format that is not read, such as "
                f"RAW or JPEG XL: {some_of(unread, 4)}. Save as JPEG."
            )
        tables = list(filter(is_download, files))
        try:
            others = [file for file in files if file not in tables]
            tables += find_tables(folder, others, photos, self._columns, within)
            if not tables:
                columns = Columns(
                    folder_labels=self._folder_labels, skip_bad_rows=True, box_format="none"
                )
                listing = read_listing(folder, columns=columns, confine_to=within)
                contents.add(self._listed(listing, folder, _FOLDER_NAMES), _same_path)
        except UserError as error:
            contents.notes.append(f"No labels were read. {error}")
        for file in sorted(tables, key=lambda table: table.stat().st_mtime_ns):
            try:
                contents.add(self._read_table(file, location), _same_path)
            except UserError as error:
                contents.notes.append(f"No labels were read from {file.name}. {error}")
        cropped = {file_of(photo) for photo in contents.items if file_of(photo) != photo}
        unlisted = {photo for photo, item in contents.items.items() if item.labelled_by is None}
        contents.drop(cropped & unlisted)  # Its boxes stand for it.
        return contents

    def _read_table(self, file: Path, location: Location) -> Contents:
        root, within = file.parent if file == location.path else location.path, location.within
        self._whole.watch.add_file(file)
        known = {}
        if location.is_upload and file == location.path:
            self._name_uploads()
            known = {item.name: file_of(photo) for photo, item in self._whole.items.items()}
        scope = _name(file.parent, root.parent if location.is_upload else root)
        written = [
            UserTable.of(file, manifest, within) for manifest in open_table(file, self._columns)
        ]
        tables = [self._relinker.relinked(table, scope, within, known) for table in written]
        manifests = [t.manifest if t in written else t.with_full_paths() for t in tables]
        contents = self._listed(list_photos(manifests, self._columns, within), root, file.name)
        confine(((photo, photo.name) for photo in contents.items), within)
        contents.tables = tables
        unlabelled = {photo for photo, item in contents.items.items() if not item.label}
        for table in tables:
            for row, photo in table.rows:
                if photo in unlabelled:
                    item = contents.items[photo]
                    item.label = tuple(dict.fromkeys([*item.label, *table.half_label(row)]))
                    item.labelled_by = file.name
                    item.split = parse_split(table.cell(row, "split")) or table.manifest.split
        self._gather_copies(contents)
        return contents

    def _gather_copies(self, table: Contents) -> None:
        """Which copy a row follows may change, and that must not look like an edit of the table."""
        parts = {photo: file_and_box(photo) for photo in table.items}
        found = self._fingerprints.of(file for file, _ in parts.values())
        copies = defaultdict(list)
        for photo, (file, box) in parts.items():
            copies[found.get(file, file), box].append(table.items[photo])
        for items in copies.values():
            label = tuple({pair for item in items for pair in item.label})
            for item in items:
                item.label_of_copies = label

    def _listed(self, listing: Listing, root: Path, labelled_by: str) -> Contents:
        items = {photo: self._item(photo, root) for photo in listing.unlabelled}
        for entry in listing.entries:
            item = items.setdefault(entry.path, self._item(entry.path, root))
            item.label = tuple(dict.fromkeys([*item.label, entry.pair]))
            item.labelled_by, item.split = labelled_by, entry.split
        notes = [note for note in listing.notes if not _LEFT_OUT_OF_TRAINING.match(note)]
        if faults := [fault.message for fault in listing.faults]:
            rows = counted(len(faults), "row")
            notes.append(f"{rows} cannot be understood:{as_lines(faults, 5)}")
        return Contents(items, notes=notes)

    def _item(self, photo: Path, root: Path) -> Item:
        """A photo is named from its own folder or upload, whichever table lists it."""
        if earlier := self._whole.items.get(photo):
            return Item(earlier.name)
        file = file_of(photo)
        if file in self._names:
            return Item(self._names[file] + photo.name.removeprefix(file.name))
        return Item(_name(photo, root))


def _photos_among(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]


def _same_path(photo: Path, _: Item) -> str:
    return os.path.normpath(photo)


def _name(photo: Path, root: Path) -> str:
    return path_text(photo.relative_to(root) if photo.is_relative_to(root) else photo)
