"""Datasets listed in a table: one photo a row, with its attribute and its object."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from czsl_core.data.dataset import Split
from czsl_core.data.listing import Entry, Fault, Listing, check_photo_count, joined
from czsl_core.data.readers.columns import (
    TRUTH,
    Columns,
    Layout,
    MissingColumnError,
    is_true_or_false,
    locate_columns,
)
from czsl_core.data.readers.labels import OBJECTS_HINT, Reading, is_blank, read_tags
from czsl_core.data.readers.names import Names, parse_split, split_of, splits_in_paths
from czsl_core.data.readers.photo_paths import (
    as_written,
    contested,
    find_listed_photos,
    is_folder_in,
)
from czsl_core.data.readers.tables import Row, Table, read_tables
from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b]")


@dataclass(frozen=True)
class Manifest:
    """A table that lists photos. `split` is the one that its name gives to all of them."""

    name: str
    folder: Path
    table: Table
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
    readers = [_RowReader(m, columns, within, is_alone=len(manifests) == 1) for m in manifests]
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
        folders = {photo: paths.get(photo, photo).parts[:-1] for photo in photos}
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
        self.manifest, self.table, self.at = manifest, manifest.table, manifest.layout.at
        self.prefix = "" if is_alone else f"{manifest.name} "
        self.rows = [row for row in self.table.rows if row[self.at["image"]]]
        self.folder = _photo_folder(columns.photo_folder, manifest.folder, within)
        cells = dict.fromkeys(row[self.at["image"]] for row in self.rows)
        self.photos = find_listed_photos(cells, self.folder, manifest.split, within)
        self.contested = contested(self.photos, self.folder)

    def listing(self, reading: Reading) -> Listing:
        entries, unlabelled, faults = [], {}, []
        for row in self.rows:
            cell, place = row[self.at["image"]], f"{self.prefix}row {row.number}"
            path = self.photos.get(cell, [as_written(self.folder, cell)])[0]
            pairs = self._pairs(row, reading)
            if fault := self._fault(row, reading, is_labelled=bool(pairs)):
                faults.append(Fault("row", f"{place}: {fault}", self._hint(row, reading)))
            elif pairs:
                split = self._split(row)
                entries += [Entry(path, *pair, split, f"{place} ({cell})") for pair in pairs]
            else:
                unlabelled[path] = f"{place} ({cell})"
        listing = Listing(entries, notes=self._notes(), faults=tuple(faults))
        return listing.with_unlabelled(unlabelled, "with no label")

    def tags(self, row: Row) -> Names:
        """The label, where it is not in two columns."""
        if self._is_shifted(row):
            return ()
        if "label" in self.at:
            return _listed(row[self.at["label"]])
        ticked = (at for at in self.manifest.layout.one_hot if TRUTH[row[at].lower()])
        return tuple(self.table.header[at] for at in ticked if not is_blank(self.table.header[at]))

    def _pairs(self, row: Row, reading: Reading) -> list[Pair]:
        if "attribute" not in self.at:
            return reading.pairs.get(self.tags(row), [])
        attributes, objects = (_listed(row[self.at[role]]) for role in ("attribute", "object"))
        return list(
            dict.fromkeys((normalise(a), normalise(o)) for a in attributes for o in objects)
        )

    def _split(self, row: Row) -> Split | None:
        if "split" not in self.at:
            return self.manifest.split
        cell = row[self.at["split"]]
        if cell.lower() not in TRUTH or not (
            marked := parse_split(self.table.header[self.at["split"]])
        ):
            return parse_split(cell)
        return marked if TRUTH[cell.lower()] else "test" if marked == "train" else "train"

    def _fault(self, row: Row, reading: Reading, *, is_labelled: bool) -> str | None:
        cell, tags = row[self.at["image"]], self.tags(row)
        if self._is_shifted(row):
            return "more cells than the header; quote any that holds a separator"
        if garbled := [role for role, at in self.at.items() if _CONTROL.search(row[at])]:
            return f"the {garbled[0]} holds an invisible control character; type it again"
        if (paths := self.photos.get(cell, []))[1:]:
            shared = os.path.commonpath(paths[:3])
            options = " or ".join(os.path.relpath(path, shared) for path in paths[:3])
            return f"'{cell}' could be {options}; give its path, or the folder of the photos"
        if cell in self.contested:
            return f"there is no '{cell}', and another row means the {paths[0].name} that was found"
        if tags in reading.faults:
            return f"'{';'.join(tags)}' {reading.faults[tags]}"
        if "object" in self.at and _listed(row[self.at["object"]])[1:]:
            return "several objects in one cell; give each a row of its own"
        if is_labelled and "split" in self.at and not self._split(row):
            split = row[self.at["split"]][:40]
            return f"the split '{split}' is not train, val or test" if split else "no split"
        return None

    def _hint(self, row: Row, reading: Reading) -> str:
        if self.photos.get(row[self.at["image"]], [])[1:]:
            return "Name the folder of the photos with --photo-folder."
        return OBJECTS_HINT if self.tags(row) in reading.faults else ""

    def _is_shifted(self, row: Row) -> bool:
        """Whether a stray separator may have moved a cell that is read.

        It has not if the last such cell is still what its column holds in the other rows.
        """
        if not self._is_ragged(row):
            return False
        last = max((*self.at.values(), *self.manifest.layout.one_hot))
        usual = self.photos if last == self.at["image"] else self._regular_cells[last]
        return not any(self.table.header[last + 1 :]) or row[last] not in usual

    def _is_ragged(self, row: Row) -> bool:
        return self.table.is_delimited and any(row.cells[len(self.table.header) :])

    @cached_property
    def _regular_cells(self) -> Mapping[int, set[str]]:
        regular = [row for row in self.rows if not self._is_ragged(row)]
        used = (*self.at.values(), *self.manifest.layout.one_hot)
        return {at: {row[at] for row in regular} for at in used}

    def _notes(self) -> tuple[str, ...]:
        notes = []
        if no_photo := [str(row.number) for row in self.table.rows if not row[self.at["image"]]]:
            notes.append(
                f"Left out {counted(len(no_photo), f'{self.prefix}row')} with no photo: "
                f"{some_of(no_photo)}."
            )
        for cell, (path, *_) in self.photos.items():
            if path.parent != as_written(self.folder, cell).parent:
                example = os.path.relpath(path, self.folder)
                notes.append(f"Photos were found by their names: '{cell}' is {example}.")
                break
        if "split" not in self.at:
            notes += [
                f"The column '{title}' is not used as the split unless it is named as that."
                for at, title in enumerate(self.table.header)
                if parse_split(title) == "val" and is_true_or_false(self.table, at)
            ]
        return tuple(notes)


def _listed(cell: str) -> Names:
    return tuple(word.strip() for word in cell.split(";") if not is_blank(word))


def _photo_folder(given: str | Path | None, beside_table: Path, within: Path | None) -> Path:
    if not given:
        return beside_table
    for start in (Path.cwd(), beside_table):
        if is_folder_in(folder := start / os.path.expanduser(given), within):  # noqa: PTH111
            return folder
    raise UserError(f"There is no folder of photos '{given}': check its path.")
