"""Which column of a table holds what."""

import shlex
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from czsl_core.data.box_formats import BOX_FORMATS, BoxFormat, UnreadBoxesError
from czsl_core.data.readers.box_columns import BoxColumns, locate_boxes
from czsl_core.data.readers.cells import heading, number_in, truth_of
from czsl_core.data.readers.names import parse_split
from czsl_core.data.readers.tables import Sheet
from czsl_core.data.wording import printable, quoted
from czsl_core.errors import UserError
from czsl_core.vocabulary import clean_words, normalise

USUAL_NAMES = {
    "image": (
        *("image", "file", "filename", "path", "filepath", "photo", "img"),
        *("images", "imagepath", "imagefile", "imagename"),
    ),
    "attribute": ("attribute", "attr", "state", "attributes"),
    "object": ("object", "obj", "objects"),
    "split": ("split", "set", "subset", "partition"),
    "label": ("label", "labels", "pair", "class", "classname"),
}
# Used only where no column has a usual name.
_RARER_NAMES = {
    "image": ("imageid", "fname", "filenames", "filepaths", "imgpath", "picture", "imageurl"),
    "label": ("category", "tags", "choice"),
}
_OBJECT_FIELDS = ("category", "type", "producttype", "kind", "product")
_HINTED_FIELDS = 8


class MissingColumnError(UserError):
    """The table is not a list of labelled photos, or its columns have unusual names."""


class _UnlabelledBoxesError(MissingColumnError, UnreadBoxesError):
    """The table lists photos and boxes, but its labels were not found."""


@dataclass(frozen=True)
class Columns:
    """How to read a dataset, where it does not show that itself.

    The first five name a table's columns. `label` is one column with both words, and `attribute`
    may name a column for each field, as in "colour,material". `photo_folder` is where a table's
    photos are. `object_words` lists the objects, with commas between them, for labels that do not
    show which words those are. `skip_bad_rows` leaves out the rows and folders that cannot be
    understood. Without `folder_labels`, folders' names are never taken for labels.
    `box_format` says how a box's four numbers are meant, where the headers do not settle it.
    """

    image: str | None = None
    attribute: str | None = None
    object: str | None = None
    split: str | None = None
    label: str | None = None
    photo_folder: str | Path | None = None
    object_words: str | tuple[str, ...] | None = None
    skip_bad_rows: bool = False
    folder_labels: bool = True
    box_format: BoxFormat | None = None

    def __post_init__(self) -> None:
        if self.box_format not in (None, *BOX_FORMATS):
            raise UserError(
                f"There is no box format {self.box_format!r}: choose one of {quoted(BOX_FORMATS)}."
            )

    @property
    def objects(self) -> frozenset[str]:
        return frozenset(clean_words(self.object_words, "object") if self.object_words else ())

    @property
    def are_named(self) -> bool:
        return any(getattr(self, role) for role in USUAL_NAMES)

    @property
    def unnamed(self) -> "Columns":
        return replace(self, image=None, attribute=None, object=None, split=None, label=None)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names in `attribute`. They count unless one column has the whole as its name."""
        return tuple(name.strip() for name in (self.attribute or "").split(",") if name.strip())

    def matches(self, header: list[str]) -> dict[str, list[int]]:
        """For each role, the columns that could have it. The role's own name beats the others."""
        headings = [heading(cell) for cell in header]
        found = {}
        for role, usual in USUAL_NAMES.items():
            chosen = getattr(self, role)
            tiers: list[tuple[str, ...]]
            tiers = [(heading(chosen),)] if chosen else [(role,), usual, _RARER_NAMES.get(role, ())]
            if chosen and role == "attribute":
                tiers.append(tuple(_as_field(name, headings) for name in self.fields))
            if role == "object":
                tiers.insert(0, (_as_field(chosen or role, headings),))
            hits = ([at for at, name in enumerate(headings) if name in names] for names in tiers)
            found[role] = next(filter(None, hits), [])
        return found

    def score(self, header: list[str]) -> int:
        """How much a row looks like the header."""
        return sum(bool(found) for role, found in self.matches(header).items() if role != "split")


@dataclass(frozen=True)
class Layout:
    """The position of each role's column."""

    at: dict[str, int]
    fields: dict[str, int] = field(default_factory=dict)
    """The columns of attributes by their names. A lone one that is not a field has the name ""."""
    one_hot: tuple[int, ...] = ()
    """Columns of 0 and 1, named after words."""
    boxes: BoxColumns = field(default_factory=BoxColumns)

    @property
    def labels(self) -> tuple[int, ...]:
        words = (self.at[role] for role in ("object", "label") if role in self.at)
        return (*self.fields.values(), *words, *self.one_hot)


def locate_columns(name: str, table: Sheet, columns: Columns) -> Layout:
    """The labels are in columns for attributes and objects, or in one, or in one-hot columns."""
    if len(table.fields) == 1 and not columns.attribute:  # A lone attribute is not a field.
        columns = replace(columns, attribute=table.fields[0])
    found = columns.matches(table.header)
    fields = _field_columns(table, columns, found)
    if fields and not columns.attribute and not table.fields:
        repeated = _object_field(table, fields, found["object"], found["attribute"])
        fields = [at for at in fields if at not in repeated]
        if repeated and not columns.object:
            found["object"] = repeated
    if fields:
        found["attribute"] = fields[:1]
    if not columns.split:
        found["split"] = _split_columns(table, found)
    boxes = locate_boxes(table)
    has_words = found["attribute"] or found["object"] or columns.attribute or columns.object
    taken = [*found["image"], *found["split"], *boxes.columns, *boxes.image_size]
    one_hot: tuple[int, ...] = ()
    if columns.label or (found["label"] and not has_words):
        roles = ["image", "label"]
    elif not has_words and (one_hot := _one_hot_columns(table, taken)):
        roles = ["image"]
    else:
        roles = ["image", "attribute", "object"]
    if columns.split or found["split"]:
        roles.append("split")
    for role in roles:
        hint = f"Name it with --{role}-column."
        if not found[role]:
            if role == "attribute" and not has_words:
                hint += " If one column has both words, name that with --label-column."
            if role != "image" and not (found["attribute"] or columns.attribute):
                hint += _catalogue_hint(table, found)
            has_regions = found["image"] and (boxes.box or boxes.unread)
            raise (_UnlabelledBoxesError if has_regions else MissingColumnError)(
                f"{name} has no '{getattr(columns, role) or role}' column; its header has "
                f"{quoted(table.header)}. The usual header is image,attribute,object.",
                hint=hint,
            )
        if len(found[role]) > 1:
            raise UserError(
                f"{name} has several columns that could be the {role} "
                f"({quoted(table.header[at] for at in found[role])}): keep one.",
                hint=f"Or choose one with --{role}-column.",
            )
    at = {role: found[role][0] for role in roles}
    named = {field_name(table, column): column for column in fields}
    if len(set(map(heading, named))) < len(fields):
        titles = quoted(table.header[column] for column in fields)
        raise UserError(f"{name} has two columns for one field ({titles}): keep one.")
    attributes = (named or {"": at["attribute"]}) if "attribute" in at else {}
    return Layout(at, attributes, one_hot, boxes)


def field_name(table: Sheet, column: int) -> str:
    """Our predictions write a field as "model field" if one of their own columns has its name."""
    title, headings = table.header[column], list(map(heading, table.header))
    name = title.removesuffix(" field")
    return (
        name if heading(name) in headings and _as_field(name, headings) == heading(title) else title
    )


def _as_field(name: str, headings: list[str]) -> str:
    """The heading of the column that holds the field of this name."""
    return heading(name) + ("field" if f"{heading(name)}fieldscore" in headings else "")


def _catalogue_hint(table: Sheet, found: dict[str, list[int]]) -> str:
    """The flags that would read the columns whose values repeat, as those of a field do."""
    taken = {*found["image"], *found["split"], *found["object"]}
    titles = []
    for at, title in enumerate(table.header):
        cells = [row[at] for row in table.rows if row[at]]
        is_field = any(number_in(cell) is None for cell in cells) and len(set(cells)) < len(cells)
        if title and at not in taken and is_field and "," not in title:
            titles.append(printable(title))
    objects = [table.header[at] for at in found["object"]]
    objects = objects or [t for t in titles if heading(t) in _OBJECT_FIELDS] or titles[:1]
    if not (fields := [title for title in titles if title != objects[0]]):
        return ""
    flags = ["--attribute-column", ",".join(fields[:_HINTED_FIELDS]), "--object-column", objects[0]]
    return f" For a catalogue with a column for each field, add: {shlex.join(flags)}"


def is_true_or_false(table: Sheet, column: int) -> bool:
    return bool(table.rows) and all(truth_of(row[column]) is not None for row in table.rows)


def _field_columns(table: Sheet, columns: Columns, found: dict[str, list[int]]) -> list[int]:
    """The columns that were named as fields, or that COCO or our own predictions mark as such."""
    headings = list(map(heading, table.header))
    if columns.attribute:
        is_list = len(columns.fields) > 1 and heading(columns.attribute) not in headings
        return found["attribute"] if is_list else []
    if table.fields:
        return [at for at, name in enumerate(table.header) if name in table.fields]
    if {"score", "sure"}.intersection(headings):
        scored = {name.removesuffix("score") for name in headings if name.endswith("score")}
        return [at for at, name in enumerate(headings) if name in scored - {"", *USUAL_NAMES}]
    return []


def _object_field(
    table: Sheet, fields: list[int], usual: list[int], attributes: list[int]
) -> list[int]:
    """Our own predictions repeat the object under its field's name, and that is the one to read."""
    headings = list(map(heading, table.header))
    if all(f"{headings[at]}guess" in headings for at in fields):
        # A filled cell may be blank or corrected, but that field's guess still repeats the object.
        def guesses_objects(at: int, other: int) -> bool:
            guess, rows = (
                headings.index(f"{headings[at]}guess"),
                [r for r in table.rows if r[other]],
            )
            return at == other or 2 * sum(row[other] == row[guess] for row in rows) > len(rows)

        return [at for at, other in product(fields, usual) if guesses_objects(at, other)][:1]
    objects = {normalise(row[at]) for at in usual for row in table.rows}

    def repeats(at: int, others: list[int]) -> bool:
        return any(row[at] and row[at] == row[other] for row in table.rows for other in others)

    def repeats_objects(at: int) -> bool:
        words = [normalise(row[at]) for row in table.rows if row[at]]
        if sum(word in objects for word in words) > len(words) / 2:
            return True
        return at == fields[-1] and repeats(at, usual) and not repeats(at, attributes)

    by_name = [at for at in fields if heading(table.header[at]) == "category"]
    return [at for at in fields if repeats_objects(at)][:1] or by_name


def _split_columns(table: Sheet, found: dict[str, list[int]]) -> list[int]:
    """A column called "set" may be about something else, and one called "usage" may be a split."""
    if named := [
        at
        for at in found["split"]
        if any(
            row[at] if heading(table.header[at]) == "split" else parse_split(row[at])
            for row in table.rows
        )
    ]:
        return named
    taken = {at for role in ("image", "attribute", "object") for at in found[role]}
    return [at for at in range(len(table.header)) if at not in taken and _holds_splits(table, at)][
        :1
    ]


def _holds_splits(table: Sheet, column: int) -> bool:
    title = table.header[column]
    # fastai's is_valid marks validation photos, but other people's marks good rows.
    if parse_split(title) and heading(title).removeprefix("is") != "valid":
        return is_true_or_false(table, column)
    filled = all(parse_split(row[column]) for row in table.rows)
    return filled and len({parse_split(row[column]) for row in table.rows}) > 1


def _one_hot_columns(table: Sheet, taken: list[int]) -> tuple[int, ...]:
    others = tuple(at for at, title in enumerate(table.header) if title and at not in taken)
    cells = {row[at] for row in table.rows for at in others} - {""}
    is_one_hot = len(others) > 1 and cells and all(truth_of(cell) is not None for cell in cells)
    return others if is_one_hot else ()
