"""What each button among the thumbnails does to the labels."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError

from czsl_core.errors import UserError
from czsl_core.ui.tabs.collection.state import Collection
from czsl_core.vocabulary import Pair, clean_words


class Click(BaseModel):
    """What grid.js sends."""

    name: str
    value: str = ""
    collection: str
    photos: list[tuple[NonNegativeInt, Pair | None]] = []
    """Each photo's position, and the label that the page showed with it."""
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
    if click.collection != collection.key or any(
        at >= len(labels.photos) for at, _ in click.photos
    ):
        raise UserError("The collection has changed since this page was drawn: reload the page.")
    if click.name == "undo":
        before = labels.confirmed
        labels.undo()
        if analysis:
            indexed = analysis.searcher.index.row_of
            analysis.return_to([p for p in before if p not in labels.confirmed and p in indexed])
        return
    if click.name == "skip":
        if analysis:
            analysis.skip_batch()
        return

    changes: dict[Path, tuple[Pair, ...]] = {}
    for at, shown in click.photos:
        photo = labels.photos[at]
        # A photo may have several pairs, and only the one that was shown is changed.
        others = [
            pair for pair in changes.get(photo, labels.confirmed.get(photo, ())) if pair != shown
        ]
        changes[photo] = tuple(dict.fromkeys([*others, *_new_label(click, shown)]))
    if not changes:
        raise UserError("No photo is selected: click some first.")
    labels.confirm(changes, reviewed=click.name == "fix")


def _new_label(click: Click, shown: Pair | None) -> list[Pair]:
    """A word that was not typed stays as it was shown."""
    if click.name == "remove":
        return []
    typed = json.loads(click.value) if click.name == "fix" else (click.attribute, click.object)
    attribute, object_ = (
        new.strip() or old for new, old in zip(typed, shown or ("", ""), strict=True)
    )
    if not attribute or not object_:
        raise UserError("A photo with no label needs both words: type an attribute and an object.")
    return [(clean_words([attribute], "attribute")[0], clean_words([object_], "object")[0])]
