"""Which column of a table holds what."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from czsl_core.data.readers.names import parse_split
from czsl_core.data.readers.tables import Table, heading
from czsl_core.data.wording import some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import clean_words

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
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class MissingColumnError(UserError):
    """The table is not a list of labelled photos, or its columns have unusual names."""


@dataclass(frozen=True)
class Columns:
    """How to read a dataset, where it does not show that itself.

    The first five name a table's columns; `label` is one column with both words. `photo_folder`
    is where a table's photos are. `object_words` lists the objects, with commas between them, for
    labels that do not show which words those are. `skip_bad_rows` leaves out the rows and folders
    that cannot be understood. Without `folder_labels`, folders' names are never taken for labels.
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

    @property
    def objects(self) -> frozenset[str]:
        return frozenset(clean_words(self.object_words, "object") if self.object_words else ())

    @property
    def are_named(self) -> bool:
        return any(getattr(self, role) for role in USUAL_NAMES)

    def matches(self, header: list[str]) -> dict[str, list[int]]:
        """For each role, the columns that could have it. The role's own name beats the others."""
        headings = [heading(cell) for cell in header]
        found = {}
        for role, usual in USUAL_NAMES.items():
            chosen = getattr(self, role)
            tiers = [(heading(chosen),)] if chosen else [(role,), usual, _RARER_NAMES.get(role, ())]
            hits = ([at for at, name in enumerate(headings) if name in names] for names in tiers)
            found[role] = next(filter(None, hits), [])
        return found

    def score(self, header: list[str]) -> int:
        """How much a row looks like the header."""
        return sum(bool(found) for role, found in self.matches(header).items() if role != "split")


@dataclass(frozen=True)
class Layout:
    """The position of each role's column. `one_hot` are columns of 0 and 1, named after words."""

    at: dict[str, int]
    one_hot: tuple[int, ...] = ()


def locate_columns(name: str, table: Table, columns: Columns) -> Layout:
    """The labels are in two columns, or else in one, or else in one-hot columns."""
    found = columns.matches(table.header)
    if not columns.split:
        found["split"] = _split_columns(table, found)
    has_words = found["attribute"] or found["object"] or columns.attribute or columns.object
    one_hot: tuple[int, ...] = ()
    if columns.label or (found["label"] and not has_words):
        roles = ["image", "label"]
    elif not has_words and (one_hot := _one_hot_columns(table, found["image"] + found["split"])):
        roles = ["image"]
    else:
        roles = ["image", "attribute", "object"]
    for role in roles + ["split"] * bool(columns.split or found["split"]):
        hint = f"Name it with --{role}-column."
        if not found[role]:
            if role == "attribute" and not has_words:
                hint += " If one column has both words, name that with --label-column."
            raise MissingColumnError(
                f"{name} has no '{getattr(columns, role) or role}' column; its header has "
                f"{_quoted(table.header)}. The usual header is image,attribute,object.",
                hint=hint,
            )
        if len(found[role]) > 1:
            raise UserError(
                f"{name} has several columns that could be the {role} "
                f"({_quoted(table.header[at] for at in found[role])}): keep one.",
                hint=f"Or choose one with --{role}-column.",
            )
    return Layout({role: found[role][0] for role in (*roles, "split") if found[role]}, one_hot)


def is_true_or_false(table: Table, column: int) -> bool:
    return bool(table.rows) and all(row[column].lower() in TRUTH for row in table.rows)


def _split_columns(table: Table, found: dict[str, list[int]]) -> list[int]:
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


def _holds_splits(table: Table, column: int) -> bool:
    title = table.header[column]
    # fastai's is_valid marks validation photos, but other people's marks good rows.
    if parse_split(title) and heading(title).removeprefix("is") != "valid":
        return is_true_or_false(table, column)
    filled = all(parse_split(row[column]) for row in table.rows)
    return filled and len({parse_split(row[column]) for row in table.rows}) > 1


def _one_hot_columns(table: Table, taken: list[int]) -> tuple[int, ...]:
    others = tuple(at for at, title in enumerate(table.header) if title and at not in taken)
    is_one_hot = len(others) > 1 and all(is_true_or_false(table, at) for at in others)
    return others if is_one_hot else ()


def _quoted(cells: Iterable[str]) -> str:
    return some_of([repr(cell[:40]) for cell in cells if cell], limit=12)
