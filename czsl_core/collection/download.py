"""A collection's labels as a CSV that can take the place of the table that it came with."""

import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from czsl_core.collection.contents import Label, Location
from czsl_core.collection.csv_export import ENCODING, object_cell, photo_cell, write_rows
from czsl_core.collection.fingerprints import FINGERPRINT_COLUMN, fingerprint_cell
from czsl_core.collection.labelling import Proposal
from czsl_core.collection.labels import CollectionLabels
from czsl_core.collection.user_tables import DOWNLOAD_MARK, UserTable
from czsl_core.data.boxes import box_text, file_and_box, file_of
from czsl_core.data.readers.cells import attributes_in, cell_of, heading, photos_in
from czsl_core.data.readers.photo_paths import as_written
from czsl_core.data.readers.tables import SheetRow
from czsl_core.vocabulary import Pair, normalise

Column = tuple[str, int]
"""A title, and how many columns before it have the same one."""
Cells = dict[Column, str]

_ROLES = ("image", "attribute", "object", "split")
_ADDED = ("status", DOWNLOAD_MARK, "proposed_object", "score")
_PREFIX = "czsl_"


def training_table(labels: CollectionLabels) -> bytes:
    """Only the confirmed labels, with absolute paths."""
    rows = [[*_ROLES, "box"]]
    for entry in labels.entries():
        file, box = file_and_box(entry.path)
        words = cell_of([entry.attribute]), object_cell(entry.object)
        rows.append(
            [photo_cell(str(file)), *words, entry.split or "", box_text(box) if box else ""]
        )
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return _csv(zip(*used, strict=True))


def catalogue_table(fields: Sequence[CollectionLabels], object_column: str) -> bytes:
    """The confirmed labels, with a column for each field and a row for each labelled photo."""
    rows = [["image", object_column, *(labels.field for labels in fields), "split", "box"]]
    for photo in fields[0].photos:
        (file, box), known = file_and_box(photo), [_known(labels, photo) for labels in fields]
        if any(known):
            objects = _new_objects(fields, photo) or [o for label in known for _, o in label if o]
            cells = [object_cell(objects[0]) if objects else "", *map(_attributes_cell, known)]
            place = fields[0].split_of(photo) or "", box_text(box) if box else ""
            rows.append([photo_cell(str(file)), *cells, *place])
    columns = list(zip(*rows, strict=True))
    used = columns[:-2] + [column for column in columns[-2:] if any(column[1:])]
    return _csv(zip(*used, strict=True))


def label_table(
    labels: CollectionLabels,
    proposals: Mapping[Path, Proposal],
    locations: Sequence[Location],
    other_fields: Sequence[CollectionLabels] = (),
) -> bytes:
    """The user's rows and columns in their order, then a row for each photo that had none.

    A proposal stays out of the label's columns. What was decided in `other_fields` is written too.
    """
    download = _Download(labels, locations)
    rows = [(p, download.with_fields(other_fields, p, cells)) for p, cells in download.rows()]
    own = list(dict.fromkeys([*download.columns(), *(c for _, cells in rows for c in cells)]))
    titles = [title for title, _ in own]
    added = [_PREFIX + title if title in titles else title for title in _ADDED]
    lines = [[*titles, *added, FINGERPRINT_COLUMN]]
    for photo, cells in rows:
        if photo in labels.confirmed:
            status = ["confirmed", "", "", ""]
        elif photo and photo in proposals:
            status = ["proposed", *proposals[photo].pair, f"{proposals[photo].score:.4f}"]
        else:
            status = ["unlabelled", "", "", ""]
        own_cells = (cells.get(column, "") for column in own)
        lines.append([*own_cells, *status, download.fingerprint(photo, cells)])
    return _csv(lines)


class _Download:
    """Several tables become one, in which a role has the column that the first table gives it."""

    def __init__(self, labels: CollectionLabels, locations: Sequence[Location]) -> None:
        self._labels, self._tables = labels, labels.contents.tables
        self._uploads = {
            each.path if each.path.is_dir() else each.path.parent
            for each in locations
            if each.is_upload
        }
        self._opened = locations[0].path
        self._folder = _base_folder(self._tables, locations[0])
        # Once any row has a true path, training seeks no photo in other folders by its name.
        self._is_all_by_name = {
            photo
            for table in self._tables
            for row, photo in table.rows
            if photo and _is_found_by_name(table, row, photo)
        }.issuperset(labels.photos)
        self._roles = {role: (role, 0) for role in _ROLES}
        self._roles["attribute"] = labels.field or "attribute", 0
        self._split_cells: dict[str | None, str] = {}
        if self._tables:
            first = self._tables[0]
            titles, at = _numbered(first.manifest.table.header), first.manifest.layout.at
            self._roles |= {role: titles[at[role]] for role in _ROLES if role in at}
            # The table's own spelling of each split, such as "training" or the 0 of "is_test".
            self._split_cells = {
                labels.split_of(photo): first.cell(row, "split")
                for row, photo in first.rows
                if photo in labels.given and first.cell(row, "split")
            }

    def columns(self) -> list[Column]:
        own = [column for table in self._tables for column in self._columns_of(table).values()]
        return [*own, *(self._roles[role] for role in ("image", "attribute", "object"))]

    def rows(self) -> Iterator[tuple[Path | None, Cells]]:
        listed = set()
        photoless: set[frozenset] = set()
        for table in self._tables:
            rows = list(self._rows_of(table))
            # A table and its download both have the rows that name no photo.
            yield from (row for row in rows if row[0] or _filled(row[1]) not in photoless)
            photoless |= {_filled(cells) for photo, cells in rows if photo is None}
            listed |= {photo for _, photo in table.rows}
        for photo in self._labels.photos:
            if photo not in listed:
                for pairs in _by_object(self._labels.confirmed.get(photo, ())):
                    cells = {self._roles["image"]: self._address(photo)}
                    yield photo, self._placed(photo, cells | self._word_cells(pairs))

    def with_fields(
        self, fields: Sequence[CollectionLabels], photo: Path | None, cells: Cells
    ) -> Cells:
        """The row with the changes that were made to its photo in other fields."""
        if photo is None:
            return cells
        titles = {heading(title): (title, number) for title, number in cells if not number}
        for labels in fields:
            if _is_changed(labels, photo):
                column = titles.get(heading(labels.field), (labels.field, 0))
                cells = cells | {column: _attributes_cell(labels.confirmed.get(photo, ()))}
        if fields and (objects := _new_objects([self._labels, *fields], photo)):
            cells = cells | {self._roles["object"]: object_cell(objects[0])}
        elif fields and photo not in self._labels.confirmed:
            # Removing one field's label leaves the object, which the other fields still need.
            given = [o for _, o in self._labels.given.get(photo, ())]
            cells = cells | {self._roles["object"]: object_cell(given[0])} if given else cells
        return cells

    def fingerprint(self, photo: Path | None, cells: Cells) -> str:
        known = self._labels.contents.fingerprints.get(file_of(photo)) if photo else None
        return fingerprint_cell(known, cells[self._roles["image"]]) if known else ""

    def _rows_of(self, table: UserTable) -> Iterator[tuple[Path | None, Cells]]:
        labels, columns = self._labels, self._columns_of(table)
        field_of = {
            normalise(word): at
            for row, _ in table.rows
            for at in table.manifest.layout.fields.values()
            for word in attributes_in(row[at])
        }
        rows_of: dict[Path | None, list[SheetRow]] = defaultdict(list)
        for row, photo in table.rows:
            rows_of[photo].append(row)
        for row, photo in table.rows:
            cells = {column: row[at] for at, column in columns.items()}
            # Cells past the header are the user's too.
            width = len(table.manifest.table.header)
            cells |= {("", at): row[at] for at in range(width, len(row.cells)) if row[at]}
            if photo is None or photo not in labels.contents.items:
                yield None, cells
                continue
            if not self._keeps_path(table, row, photo):
                cells[self._roles["image"]] = self._address(photo)
            label = labels.confirmed.get(photo, ())
            is_same = set(label) == set(labels.given.get(photo, ()))
            if is_same and "attribute" in table.manifest.layout.at:
                yield photo, self._placed(photo, cells)
                continue
            for pairs in _pairs_for(row, rows_of[photo], label):
                changed = cells | self._word_cells(pairs)
                if not is_same:
                    own_way = _tags(table, pairs) | _fields(table, row, pairs, field_of)
                    changed |= {columns[at]: cell for at, cell in own_way.items()}
                yield photo, self._placed(photo, changed)

    def _columns_of(self, table: UserTable) -> dict[int, Column]:
        """The table's columns by position, without those that an earlier download added."""
        header, at = table.manifest.table.header, table.manifest.layout.at
        columns = dict(enumerate(_numbered(header)))
        columns |= {at[role]: self._roles[role] for role in _ROLES if role in at}
        if not table.is_download:
            return columns
        added = {_PREFIX + title if _PREFIX + title in header else title for title in _ADDED}
        added.add(FINGERPRINT_COLUMN)
        return {position: column for position, column in columns.items() if column[0] not in added}

    def _word_cells(self, pairs: Sequence[Pair]) -> Cells:
        """The label cells for some pairs that share one object."""
        return {
            self._roles["attribute"]: cell_of([attribute for attribute, _ in pairs])
            if pairs
            else "",
            self._roles["object"]: object_cell(pairs[0][1]) if pairs else "",
        }

    def _placed(self, photo: Path, cells: Cells) -> Cells:
        """Training refuses a labelled row with no split, where the others have one."""
        column, split = self._roles["split"], self._labels.split_of(photo)
        if split and photo in self._labels.confirmed and not cells.get(column):
            return cells | {column: self._split_cells.get(split, split)}
        return cells

    def _keeps_path(self, table: UserTable, row: SheetRow, photo: Path) -> bool:
        """A path stays as the user wrote it. An absolute one that the app wrote does not."""
        if table.manifest.folder != self._folder:
            return False
        if not self._is_all_by_name and _is_found_by_name(table, row, photo):
            return False
        is_absolute = Path(table.cell(row, "image")).is_absolute()
        return not (is_absolute and (table.is_download or self._is_uploaded(photo)))

    def _address(self, photo: Path) -> str:
        """The photo's path for the download.

        It names no folder of the app's, and stays valid after the opened folder has moved.
        """
        file = file_of(photo)  # A box has columns of its own.
        if self._folder and any(map(file.is_relative_to, (self._folder, self._opened))):
            return photo_cell(Path(os.path.relpath(file, self._folder)).as_posix())
        if self._is_uploaded(photo):
            return photo_cell(file_of(Path(self._labels.name_of(photo))).as_posix())
        return photo_cell(str(file))

    def _is_uploaded(self, photo: Path) -> bool:
        return not self._uploads.isdisjoint(photo.parents)


def _known(labels: CollectionLabels, photo: Path) -> Label:
    return labels.confirmed.get(photo) or labels.halves.get(photo, ())


def _is_changed(labels: CollectionLabels, photo: Path) -> bool:
    return set(labels.confirmed.get(photo, ())) != set(labels.given.get(photo, ()))


def _new_objects(fields: Sequence[CollectionLabels], photo: Path) -> list[str]:
    """The objects that were confirmed in some field, and that the table did not give."""
    return [
        object_
        for labels in fields
        for _, object_ in labels.confirmed.get(photo, ())
        if object_ not in {given for _, given in labels.contents.items[photo].label}
    ]


def _attributes_cell(label: Label) -> str:
    return cell_of([*dict.fromkeys(attribute for attribute, _ in label if attribute)])


def _is_found_by_name(table: UserTable, row: SheetRow, photo: Path) -> bool:
    """Whether the photo is in another folder than the one that its row writes."""
    names = photos_in(table.cell(row, "image"))
    return len(names) == 1 and as_written(table.manifest.folder, names[0]).parent != photo.parent


def _base_folder(tables: Sequence[UserTable], opened: Location) -> Path | None:
    """The folder that the download's paths start from. Uploads with no table have none."""
    folders = {table.manifest.folder for table in tables if table.file.is_relative_to(opened.path)}
    if len(folders) == 1:
        return folders.pop()
    if opened.is_upload:
        return None
    return opened.path if opened.path.is_dir() else opened.path.parent


def _by_object(label: Sequence[Pair]) -> list[list[Pair]]:
    """The pairs that can share a row. A photo with no label has one blank row."""
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in label:
        groups[pair[1]].append(pair)
    return list(groups.values()) or [[]]


def _pairs_for(
    row: SheetRow, photo_rows: Sequence[SheetRow], label: Sequence[Pair]
) -> list[list[Pair]]:
    """A photo's rows take one object each. The last row, or the last object, is repeated."""
    groups, position = _by_object(label), photo_rows.index(row)
    if position >= len(groups):
        return groups[-1:]
    return groups[position:] if row == photo_rows[-1] else [groups[position]]


def _tags(table: UserTable, pairs: Sequence[Pair]) -> dict[int, str]:
    """The pairs in a table that has one column for both words, or a column for each word."""
    layout, header = table.manifest.layout, table.manifest.table.header
    names = [" ".join(pair) for pair in pairs]
    if "label" in layout.at:
        return {layout.at["label"]: ";".join(names)}
    ticked = set(names).union(*pairs)
    return {at: "1" if normalise(header[at]) in ticked else "0" for at in layout.one_hot}


def _fields(
    table: UserTable, row: SheetRow, pairs: Sequence[Pair], field_of: Mapping[str, int]
) -> dict[int, str]:
    """Each attribute in its field's column. A new word takes the place of the one it corrects."""
    columns, attributes = list(table.manifest.layout.fields.values()), [a for a, _ in pairs]
    words: dict[int, list[str]] = {at: [] for at in columns}
    corrected = [
        at for at in columns if not set(map(normalise, attributes_in(row[at]))) <= set(attributes)
    ]
    for attribute in attributes:
        if attribute in field_of:
            words[field_of[attribute]].append(attribute)
        elif columns:
            words[corrected[0] if corrected else columns[0]].append(attribute)
    return {at: cell_of(each) if each else "" for at, each in words.items()}


def _filled(cells: Cells) -> frozenset[tuple[Column, str]]:
    return frozenset((column, cell) for column, cell in cells.items() if cell)


def _numbered(header: Sequence[str]) -> list[Column]:
    columns, counts = [], Counter[str]()
    for title in header:
        columns.append((title, counts[title]))
        counts[title] += 1
    return columns


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    write_rows(text, rows)
    return text.getvalue().encode(ENCODING, errors="replace")
