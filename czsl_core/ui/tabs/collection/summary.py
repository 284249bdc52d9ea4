"""The line that says what is open, and all that was left out or overruled on the way."""

from collections.abc import Callable

from markupsafe import Markup

from czsl_core.collection.contents import Label
from czsl_core.collection.index import Index
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.ui.components.markup import notice, stack, tag
from czsl_core.ui.tabs.collection.state import Collection

# On a phone, style.css unfolds the tab's settings while this is ticked.
_OPTIONS = tag("label.button.small", Markup('<input type="checkbox">'), "Options")


def summary(collection: Collection, index: Index, without_paths: Callable[[str], str]) -> Markup:
    labels = collection.labels
    said = f": {counted(len(index), 'photo')}"
    if labels.given:
        said += f", of which {len(labels.given):,} came with a label"
    if labels.halves:
        said += f"; {len(labels.halves):,} came with one word, and the other is proposed"

    remarks = []
    if overruled := [labels.name_of(photo) for photo in labels.overruled()]:
        remarks.append(
            f"Your table or folders now differ from the label that you gave here for "
            f"{counted(len(overruled), 'photo')}, and are followed: {some_of(overruled, 4)}."
        )
    if conflicts := labels.conflicts():
        lines = [
            f"{labels.name_of(photo)}: {' or '.join(map(_spelled, each))}"
            for photo, each in conflicts.items()
        ]
        remarks.append(
            f"In version 0.1.0, exact copies of {counted(len(lines), 'photo')} had different "
            f"labels. All are kept until you set the right one on any copy:{as_lines(lines, 50)}"
        )
    if index.unreadable:
        lines = [f"{labels.name_of(photo)}: {why}" for photo, why in index.unreadable.items()]
        remarks.append(f"{counted(len(lines), 'photo')} cannot be read:{as_lines(lines, 5)}")
    remarks += labels.contents.notes
    return stack(
        tag(".indexed", tag("p", tag("b", collection.name), said, "."), _OPTIONS),
        *(_remark(without_paths(text)) for text in remarks),
    )


def _spelled(label: Label) -> str:
    return ", ".join(map(" ".join, label)) or "no label"


def _remark(text: str) -> Markup:
    """A list stays folded under its first line."""
    first_line, _, rest = text.partition("\n")
    if not rest:
        return notice(text, "warning")
    return notice(tag("details.remarks", tag("summary", first_line), rest), "warning")
