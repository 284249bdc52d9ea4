"""What someone decided about one photo, and whether their table has since said otherwise."""

from pydantic import BaseModel

from czsl_core.collection.contents import Label, is_whole


class Decision(BaseModel, frozen=True):
    """It is stored under the hash of the photo's bytes. Its labels are sorted."""

    label: Label
    """Empty if the label was removed."""
    reviewed: bool = False
    left_out: tuple[str, ...] = ()
    """The names of exact copies that go without the label, so that training has the photo once."""
    seen: dict[str, Label] = {}
    """What each table, by its name, said of the photo when this was decided or last agreed with."""
    earlier: tuple[Label, ...] = ()
    """The decisions that it replaced, which an old download may still hold."""

    def is_overruled(self, table: str, said: Label) -> bool:
        """Whether what the table now says is an edit that came after this decision."""
        said_before = self.seen.get(table)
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
