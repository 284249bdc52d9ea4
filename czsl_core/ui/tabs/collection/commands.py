"""What each button among the thumbnails does to the labels."""

import json
from typing import Any

from pydantic import BaseModel, ValidationError

from czsl_core.collection.labels import Edit
from czsl_core.errors import UserError
from czsl_core.ui.tabs.collection.state import Collection
from czsl_core.vocabulary import Pair, clean_words

Shown = tuple[str, Pair | None]
"""A photo's id, and the label or the proposal that the page showed with it."""


class Click(BaseModel):
    """What grid.js sends."""

    name: str
    value: str = ""
    collection: str
    field: str = ""
    """The field that the page showed, in a catalogue."""
    photos: list[Shown] = []
    """Those that the button stands with."""
    selected: list[Shown] = []
    """Those that are to lose their labels, or to get the typed words."""
    attribute: str = ""
    object: str = ""

    @classmethod
    def of(cls, sent: Any) -> "Click":
        try:
            return cls.model_validate(sent)
        except ValidationError as error:
            raise UserError("That click was not understood: reload the page.") from error


def apply(collection: Collection, click: Click) -> None:
    labels, analysis = collection.labels, collection.analysis
    ids = {id_ for id_, _ in click.photos + click.selected}
    if click.field != labels.field or not ids <= collection.photo_of.keys():
        raise UserError("The collection had changed since this page was drawn: look again.")
    photos = [(collection.photo_of[id_], shown) for id_, shown in click.photos]
    selected = [(collection.photo_of[id_], shown) for id_, shown in click.selected]

    if click.name == "undo":
        before = labels.confirmed
        labels.undo(click.value)
        if analysis:
            analysis.return_to([photo for photo in before if photo not in labels.confirmed])
    elif click.name == "skip":
        if analysis:
            analysis.skip([photo for photo, _ in photos])
    elif click.name == "fix":
        chosen = _cleaned(*json.loads(click.value))
        labels.apply([Edit("set", *each, chosen) for each in photos], reviewed=True)
    elif click.name == "remove":
        labels.apply([Edit("remove", *each) for each in selected])
    else:
        # Accept brings a correction that was typed and not yet entered, which comes first.
        typed = _cleaned(click.attribute, click.object)
        corrections = [Edit("set", *each, typed) for each in selected]
        labels.apply(corrections + [Edit("accept", *each) for each in photos])


def _cleaned(attribute: str, object_: str) -> Pair:
    return (
        clean_words([attribute], "attribute")[0] if attribute.strip() else "",
        clean_words([object_], "object")[0] if object_.strip() else "",
    )
