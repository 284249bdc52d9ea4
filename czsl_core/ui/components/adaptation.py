"""The button that adapts a model, and what an adapted model learned."""

from markupsafe import Markup

from czsl_core.models.record import Record
from czsl_core.ui.components import answers
from czsl_core.ui.components.markup import card, note, tag

BUTTON = "Adapt the model to these photos"
_LISTED_PAIRS = 20


def findings(record: Record) -> Markup | None:
    """The unseen pairs that appear to occur. It is None for a model that was not adapted."""
    if record.adaptation is None:
        return None
    unseen = record.adaptation.unseen_pairs(frozenset(record.seen_pairs))
    chips = [
        tag("span.chip", answers.words(each.pair), f" {each.photos:,}")
        for each in unseen[:_LISTED_PAIRS]
    ]
    if len(unseen) > _LISTED_PAIRS:
        chips.append(tag("span.chip", f"and {len(unseen) - _LISTED_PAIRS:,} more"))
    return card(
        "Unseen pairs that appear to occur, with their estimated photos",
        tag(".chips.occurring", *chips) if chips else note("None."),
        note(str(record.adaptation), " In Open world, you can filter the pairs by frequency."),
    )
