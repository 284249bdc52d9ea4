"""What lies over the photo: the visitor's own box, and the things that were found. See boxes.js."""

from markupsafe import Markup

from czsl_core.data.wording import counted
from czsl_core.prediction import Prediction
from czsl_core.ui.components.answers import name_of
from czsl_core.ui.components.markup import join, note, percent, tag
from czsl_core.ui.state.marks import Mark

MARKED = tag(".marked")
HINT = join(
    [
        tag("span.note", "Or drag a box on the photo."),
        tag("button.button.draw", "Draw a box", type="button"),
        tag("button.button.whole", "Whole photo", type="button"),
    ]
)
_NOTHING_FOUND = "No object that this model knows was found. You can still draw a box."


def things(found: list[tuple[Mark, Prediction]]) -> tuple[Markup, Markup]:
    """A line to go under the photo, and the labelled boxes."""
    if not found:
        return note(_NOTHING_FOUND), Markup()
    summary = note(f"Found {counted(len(found), 'object')}. Click a label to ask about it.")
    boxes = (_thing(mark, answer) for mark, answer in found)
    return summary, tag(".things", *boxes, role="group", aria_label="The objects in the photo")


def _thing(mark: Mark, answer: Prediction) -> Markup:
    best = answer.pairs[0]
    title = percent(best.score) if answer.sure else f"{percent(best.score)}, not confident"
    label = tag("button", name_of(best), value=mark.text(), title=title, type="button")
    place = f"inset: {mark.top:.2%} {1 - mark.right:.2%} {1 - mark.bottom:.2%} {mark.left:.2%}"
    return tag(".thing" if answer.sure else ".thing.unsure", label, style=place)
