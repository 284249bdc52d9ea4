"""Datasets listed in a table: one photo a row, with its attribute and its object."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from czsl_core.data.boxes import file_of
from czsl_core.data.dataset import Split
from czsl_core.data.listing import Entry, Fault, Listing, check_photo_count, joined
from czsl_core.data.readers.cells import (
    attributes_in,
    is_blank,
    objects_in,
    photos_in,
    tags_in,
    truth_of,
)
from czsl_core.data.readers.columns import (
    Columns,
    Layout,
    MissingColumnError,
    field_name,
    is_true_or_false,
    locate_columns,
)
from czsl_core.data.readers.label_cells import with_plain_labels
from czsl_core.data.readers.labels import OBJECTS_HINT, Reading, read_tags, whole_pairs
from czsl_core.data.readers.names import Names, parse_split, split_of, splits_in_paths
from czsl_core.data.readers.photo_paths import (
    as_written,
    contested,
    find_listed_photos,
    is_folder_in,
)
from czsl_core.data.readers.table_boxes import read_boxes
from czsl_core.data.readers.tables import Sheet, SheetRow, read_tables
from czsl_core.data.readers.votes import by_vote
from czsl_core.data.wording import counted, printable, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b]")
_JSON_RECORD = re.compile(r"""\[?\s*\{\s*["'](?!choices["'])\w[\w ]*["']\s*:""")


@dataclass(frozen=True)
class Manifest:
    """A table that lists photos. `split` is the one that its name gives to all of them."""

    name: str
    folder: Path
    table: Sheet
    layout: Layout
    split: Split | None = None


def read_manifest(paths: Sequence[Path], columns: Columns, within: Path | None = None) -> Listing:
    return list_photos(
        [m for path in paths for m in open_manifests(path, columns)], columns, within
    )


def open_manifests(path: Path, columns: Columns) -> list[Manifest]:
    """A file's table, or its sheets if they are named after their splits."""
    tables, found = read_tables(path, columns.score), []
    for table in tables:
        try:
            found.append((table, locate_columns(path.name, table, columns)))
        except MissingColumnError:
            continue
    if len(found) <= 1:
        table = found[0][0] if found else max(tables, key=lambda table: columns.score(table.header))
        layout = locate_columns(path.name, table, columns)  # Raises for the nearest miss.
        return [Manifest(path.name, path.parent, table, layout, split_of(path))]
    if not all(parse_split(table.name) for table, _ in found):
        raise UserError(
            f"{path.name} lists photos on several sheets ({some_of([t.name for t, _ in found])}): "
            "keep one, or name them train, val and test."
        )
    return [Manifest(t.name, path.parent, t, layout, parse_split(t.name)) for t, layout in found]


def list_photos(manifests: Sequence[Manifest], columns: Columns, within: Path | None) -> Listing:
    """The photos of one table, or of several that make one dataset."""
    check_photo_count(sum(len(manifest.table.rows) for manifest in manifests))
    is_alone = len(manifests) == 1
    readers = [_RowReader(m, columns, within, is_alone=is_alone) for m in manifests]
    labels = dict.fromkeys(reader.tags(row) for reader in readers for row in reader.rows)
    reading = read_tags([label for label in labels if label], columns.objects)
    listing = joined([reader.listing(reading) for reader in readers]).noted(*reading.notes)
    splits = {entry.split for entry in listing.entries}
    if splits == {"train"} and not any("split" in manifest.layout.at for manifest in manifests):
        return listing.with_splits(lambda _: None)  # A lone train.csv is all that there is.
    if splits == {None}:
        written = {
            paths[0]: as_written(reader.folder, cell)
            for reader in readers
            for cell, paths in reader.photos.items()
        }
        return _split_by_paths(listing, written)
    return listing.with_splits(lambda entry: entry.split or "train")


def _split_by_paths(listing: Listing, written: Mapping[Path, Path]) -> Listing:
    """Use the split that most photos' folders give, as in train/0.jpg and test/1.jpg.

    Where a photo was found by its name, the path that the table wrote for it counts first.
    """
    photos = {entry.path for entry in listing.entries}
    for paths in (written, {}):
        folders = {photo: paths.get(file_of(photo), photo).parts[:-1] for photo in photos}
        found = splits_in_paths(set(folders.values()))
        splits = {photo: found[names][0] for photo, names in folders.items() if names in found}
        if len(splits) > len(photos) / 2:
            break
    else:
        return listing
    outside = len(photos) - len(splits)
    rest = f", and {counted(outside, 'photo')} outside them joined train" if outside else ""
    listing = listing.with_splits(lambda entry: splits.get(entry.path, "train"))
    return listing.noted(f"The split is that of the photos' folders{rest}.")


class _RowReader:
    def __init__(
        self, manifest: Manifest, columns: Columns, within: Path | None, *, is_alone: bool
    ) -> None:
        self.manifest, self.layout = manifest, manifest.layout
        self.table = by_vote(with_plain_labels(manifest.table, self.layout), self.layout)
        self.at, self.objects = manifest.layout.at, columns.objects
        self.prefix = "" if is_alone else f"{manifest.name} "
        self.folder = photo_folder(columns.photo_folder, manifest.folder, within)
        cells = {row[self.at["image"]]: None for row in self.table.rows}
        self._names = {cell: self._photo_names(cell) for cell in cells}
        self.rows = [row for row in self.table.rows if self.names(row)]
        names = dict.fromkeys(name for names in self._names.values() for name in names)
        self.photos = find_listed_photos(names, self.folder, manifest.split, within)
        self.contested = contested(self.photos, self.folder)
        listed = ((row, self._photo(name)) for row in self.rows for name in self.names(row))
        self.boxes = read_boxes(
            manifest.name, self.table, self.layout.boxes, listed, columns.box_format, within
        )

    def names(self, row: SheetRow) -> Names:
        return self._names[row[self.at["image"]]]

    def listing(self, reading: Reading) -> Listing:
        entries, unlabelled, faults = [], {}, []
        for row in self.rows:
            place, labels = (
                self.prefix + (row.name or f"row {row.number}"),
                self._labels(row, reading),
            )
            if fault := self._fault(row, reading, is_labelled=bool(labels)):
                where = f"{place} of {printable(self.names(row)[0])}" if row.name else place
                hint = self._hint(row, reading)
                faults.append(Fault("annotation" if row.name else "row", f"{where}: {fault}", hint))
                continue
            split = self._split(row)
            for name in self.names(row):
                path = self.boxes.crop(row, self._photo(name))
                origin = f"{place} ({printable(name)})"
                entries += [Entry(path, *pair, split, origin, field) for pair, field in labels]
                if not labels:
                    unlabelled[path] = origin
        fields = tuple(filter(None, self.layout.fields))
        listing = Listing(
            list(dict.fromkeys(entries)),
            notes=(*self.table.notes, *self._notes()),
            faults=tuple(faults),
            fields=fields,
            object_field=field_name(self.table, self.at["object"]) if fields else "",
            problems=self.table.problems,
        )
        if no_photo := [str(row.number) for row in self.table.rows if not self.names(row)]:
            count = counted(len(no_photo), f"{self.prefix}row")
            listing = listing.left_out(f"Left out {count} with no photo: {some_of(no_photo)}.")
        return listing.with_unlabelled(unlabelled, "with no label")

    def tags(self, row: SheetRow) -> Names:
        """The label, where its words are not in columns of their own."""
        if self._is_shifted(row):
            return ()
        if "label" in self.at:
            tags = tags_in(row[self.at["label"]])
            return tuple(part for tag in tags for part in whole_pairs(tag, self.objects))
        ticked = (self.table.header[at] for at in self.layout.one_hot if truth_of(row[at]))
        return tuple(word for word in ticked if not is_blank(word))

    def _photo(self, name: str) -> Path:
        return self.photos.get(name, [as_written(self.folder, name)])[0]

    def _photo_names(self, cell: str) -> Names:
        """A file may be called what looks like a list of files."""
        names = photos_in(cell)
        is_one_name = cell and names != (cell,) and os.path.lexists(self.folder / cell)
        return (cell,) if is_one_name else names

    def _labels(self, row: SheetRow, reading: Reading) -> list[tuple[Pair, str]]:
        """The row's pairs, each with its attribute's field. Only a catalogue's may lack a word."""
        if not self.layout.fields:
            return [(pair, "") for pair in reading.pairs.get(self.tags(row), [])]
        attributes = [
            (normalise(attribute), field)
            for field, at in self.layout.fields.items()
            for attribute in attributes_in(row[at])
        ]
        objects = [normalise(object_) for object_ in objects_in(row[self.at["object"]])]
        if any(self.layout.fields) and (attributes or objects):
            attributes, objects = attributes or [("", "")], objects or [""]
        return [((word, object_), field) for object_ in objects for word, field in attributes]

    def _split(self, row: SheetRow) -> Split | None:
        if "split" not in self.at:
            return self.manifest.split
        cell, marked = row[self.at["split"]], parse_split(self.table.header[self.at["split"]])
        if truth_of(cell) is None or not marked:
            return parse_split(cell)
        return marked if truth_of(cell) else "test" if marked == "train" else "train"

    def _fault(self, row: SheetRow, reading: Reading, *, is_labelled: bool) -> str | None:
        tags = self.tags(row)
        if self._is_shifted(row):
            return "more cells than the header; quote any that holds a separator"
        roles = {at: field for field, at in self.layout.fields.items() if field}
        roles |= {at: role for role, at in self.at.items() if at not in roles}
        if garbled := [role for at, role in roles.items() if _CONTROL.search(row[at])]:
            return f"the {garbled[0]} holds an invisible control character; type it again"
        if any(_JSON_RECORD.match(row[at]) for at in self.layout.labels):
            return "the label is a JSON record, and not words; give each word a column"
        for name in self.names(row):
            if (paths := self.photos.get(name, []))[1:]:
                shared = os.path.commonpath(paths[:3])
                options = " or ".join(os.path.relpath(path, shared) for path in paths[:3])
                return f"'{name}' could be {options}; give its path, or the folder of the photos"
            if name in self.contested:
                found = paths[0].name
                return f"there is no '{name}', and another row means the {found} that was found"
        if tags in reading.faults:
            return f"'{';'.join(tags)}' {reading.faults[tags]}"
        if "object" in self.at and objects_in(row[self.at["object"]])[1:]:
            return "several objects in one cell; give each a row of its own"
        if is_labelled and "split" in self.at and not self._split(row):
            split = row[self.at["split"]][:40]
            return f"the split '{split}' is not train, val or test" if split else "no split"
        box_faults = (self.boxes.fault(row, self._photo(name)) for name in self.names(row))
        return next(filter(None, box_faults), None)

    def _hint(self, row: SheetRow, reading: Reading) -> str:
        if any(self.photos.get(name, [])[1:] for name in self.names(row)):
            return "Name the folder of the photos with --photo-folder."
        return OBJECTS_HINT if self.tags(row) in reading.faults else ""

    def _is_shifted(self, row: SheetRow) -> bool:
        """Whether a stray separator may have moved a cell that is read.

        It has not if the last such cell is still what its column holds in the other rows.
        """
        if not self._is_ragged(row):
            return False
        usual = self.photos if self._last_column == self.at["image"] else self._regular_cells
        after = self.table.header[self._last_column + 1 :]
        return not any(after) or row[self._last_column] not in usual

    def _is_ragged(self, row: SheetRow) -> bool:
        return self.table.is_delimited and any(row.cells[len(self.table.header) :])

    @cached_property
    def _last_column(self) -> int:
        return max((*self.at.values(), *self.layout.labels, *self.layout.boxes.columns))

    @cached_property
    def _regular_cells(self) -> set[str]:
        return {row[self._last_column] for row in self.rows if not self._is_ragged(row)}

    def _notes(self) -> Iterator[str]:
        """Each reading that a user could have meant otherwise."""
        for name, (path, *_) in self.photos.items():
            if as_written(self.folder, name) not in (path, path.with_suffix("")):
                example = os.path.relpath(file_of(path), self.folder)
                yield printable(f"Photos were found by their names: '{name}' is {example}.")
                break
        if fields := [field for field in self.layout.fields if field]:
            objects = printable(self.table.header[self.at["object"]])
            yield f"The fields are {some_of(fields)}, and the objects are in '{objects}'."
            yield from self._unread_objects(objects)
        if self.layout.fields:
            yield from self._comma_notes()
        yield from self.boxes.notes
        for at, title in enumerate(self.table.header if "split" not in self.at else ()):
            if parse_split(title) == "val" and is_true_or_false(self.table, at):
                yield f"The column '{title}' is not used as the split unless it is named as that."

    def _unread_objects(self, read: str) -> Iterator[str]:
        """Our predictions have the object twice, and a correction may be in the other column."""
        if "object" in self.table.header:
            both = self.table.header.index("object"), self.at["object"]
            cells = {row.number: {normalise(row[at]) for at in both} - {""} for row in self.rows}
            if differing := [str(number) for number, words in cells.items() if len(words) > 1]:
                yield (
                    f"'object' and '{read}' differ in {self.prefix}row {some_of(differing, 4)}. "
                    f"Only '{read}' is read, so make corrections there."
                )

    def _comma_notes(self) -> Iterator[str]:
        divided, whole = [], []
        for row in self.rows:
            cells = [row[at] for at in self.layout.fields.values() if "," in row[at]]
            if any(len(attributes_in(cell)) > len(objects_in(cell)) for cell in cells):
                divided.append(str(row.number))
            if "," in row[self.at["object"]]:
                whole.append(str(row.number))
        if divided:
            yield (
                f"A comma divides attributes in {self.prefix}row {some_of(divided, 4)}. "
                'To keep one in a word, write ["red, dark"].'
            )
        if whole:
            yield f"A comma is part of the object's name in {self.prefix}row {some_of(whole, 4)}."


def photo_folder(given: str | Path | None, beside_table: Path, within: Path | None) -> Path:
    if not given:
        return beside_table
    for start in (Path.cwd(), beside_table):
        if is_folder_in(folder := start / os.path.expanduser(given), within):  # noqa: PTH111
            return folder
    raise UserError(f"There is no folder of photos '{given}': check its path.")
