"""What someone decided about one photo, and whether their table has since said otherwise."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel

from czsl_core.collection.contents import Label, is_whole


def table_key(name: str, collection_id: str, upload: str) -> str:
    """A copy of a folder, or an upload, may have an older table of the same name."""
    return f"{collection_id}/{upload}|{name}" if collection_id else name


class Decision(BaseModel, frozen=True):
    """A label that the user set, with its pairs sorted. It is stored under the photo's hash."""

    label: Label
    """Empty if the label was removed."""
    reviewed: bool = False
    left_out: tuple[str, ...] = ()
    """The names of exact copies that go without the label, so that training has the photo once."""
    kept: tuple[str, ...] = ()
    """If any copy is left out, the names of the others."""
    seen: dict[str, Label] = {}
    """What each table, by its key, said of the photo when this was decided or last agreed with."""
    earlier: tuple[Label, ...] = ()
    """The decisions that it replaced, which an old download may still hold."""
    by_path: tuple[tuple[str, Label], ...] = ()
    """The label that each copy had in format 1, until the photo is labelled again."""

    @property
    def conflicts(self) -> list[Label]:
        """The labels of copies that disagree, between which the user has yet to choose."""
        labels = list(dict.fromkeys(label for _, label in self.by_path))
        return labels if len(labels) > 1 else []

    def label_of(self, photo: Path) -> Label:
        """Where copies disagree, each keeps the label of the path that ends most like its own."""

        def shared_parts(path: str) -> int:
            pairs = zip(reversed(Path(path).parts), reversed(photo.parts), strict=False)
            return sum(takewhile(bool, (one == other for one, other in pairs)))

        if not self.conflicts:
            return self.label
        path, label = max(self.by_path, key=lambda each: shared_parts(each[0]))
        return label if shared_parts(path) else self.label

    def labelled_among(self, names: Sequence[str]) -> set[str]:
        """The copies that get the label. Renaming one does not change how many do."""
        if self.kept:
            ordered = sorted(names, key=lambda name: (name not in self.kept, name in self.left_out))
            return set(ordered[: len(self.kept)])
        return set(names).difference(self.left_out) or set(names)

    def is_overruled(self, table: str, said: Label) -> bool:
        """Whether what the table now says is an edit that came after this decision."""
        # Formats 1 and 2 knew a table by its name alone.
        said_before = self.seen.get(table, self.seen.get(table.partition("|")[2]))
        if said in (self.label, said_before):
            return False
        if self._completes(said):
            return is_whole(said_before or ())  # Then a word was erased.
        if said_before is None:
            return said not in (*self.earlier, *self.seen.values())
        return said_before == self.label or said not in self.earlier

    def _completes(self, said: Label) -> bool:
        """Whether the label is blank, or is half of this one."""
        halves = {("", object_) for _, object_ in self.label}
        halves |= {(attribute, "") for attribute, _ in self.label}
        return halves.issuperset(said)
