"""Pages of thumbnails, with the controls that select and label them."""

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from markupsafe import Markup

from czsl_core.ui.components.markup import join, tag
from czsl_core.ui.state.names import object_name
from czsl_core.ui.tabs.collection.state import Collection
from czsl_core.vocabulary import MAX_WORD_LENGTH, Pair

T = TypeVar("T")

PAGE = 48


@dataclass(frozen=True)
class Place:
    """Where the visitor is inside a mode. The page holds it, as JSON."""

    section: str = ""
    page: int = 0
    like: str = ""
    """The photo to find others like: its id, or the name under which an outside one is kept."""

    @classmethod
    def parse(cls, text: str | None) -> "Place":
        return cls(**json.loads(text or "{}"))

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def button(label: object, name: str, value: object = "", kind: str = "", **more: object) -> Markup:
    return tag(f"button.button.{kind}", label, name=name, value=value, type="button", **more)


def sections(place: Place, titles: dict[str, str]) -> Markup:
    """One button for each section of a mode. The first section is named ""."""
    return tag(
        "nav.sections",
        *(
            button(title, "go", Place(name), aria_current="true" if name == place.section else None)
            for name, title in titles.items()
        ),
    )


def paged(items: Sequence[T], place: Place) -> tuple[Sequence[T], Markup | None]:
    """One page of the items, and the buttons that lead to the others."""
    last = max(0, (len(items) - 1) // PAGE)
    page = min(max(place.page, 0), last)
    shown = items[page * PAGE : (page + 1) * PAGE]

    def turn(label: str, to: int) -> Markup:
        return button(
            label, "go", replace(place, page=to), disabled=None if 0 <= to <= last else ""
        )

    where = tag("span", f"Page {page + 1:,} of {last + 1:,}")
    pager = tag("nav.pager", turn("Previous", page - 1), where, turn("Next", page + 1))
    return shown, pager if last else None


def pair_name(pair: Pair) -> Markup:
    return join([tag("span.attribute", pair[0]), " ", tag("span.object", object_name(pair[1]))])


class Tiles:
    """Makes the tiles of one page's photos, whose thumbnails it reads in parallel."""

    def __init__(self, collection: Collection, photos: Iterable[Path]) -> None:
        self._collection = collection
        with ThreadPoolExecutor(4) as pool:
            pool.map(collection.thumbnail, photos)

    def __call__(
        self, photo: Path, *caption: object, pair: Pair | None = None, kind: str = ""
    ) -> Markup:
        """A photo that a click selects. `pair` is the label that it is shown with."""
        name, address = self._collection.labels.name_of(photo), self._collection.thumbnail(photo)
        return tag(
            f"figure.tile.{kind}",
            tag(
                "label",
                Markup('<input type="checkbox" aria-label="Select {}">').format(name),
                tag("img", src=address, alt=name)
                if address
                else tag("span", f"{name} cannot be read"),
                title=name,
            ),
            tag("figcaption", *caption),
            data_photo=self._collection.id_of[photo],
            data_pair=json.dumps(pair) if pair else None,
        )


def selection_bar(attributes: Iterable[str], objects: Iterable[str]) -> Markup:
    """It appears once a photo is selected, and labels all that are."""
    fields = []
    for role, words in (("attribute", attributes), ("object", objects)):
        box = Markup(
            '<input name="{0}" list="collection-{0}s" placeholder="{0}" aria-label="New {0}" '
            'maxlength="{1}">'
        ).format(role, MAX_WORD_LENGTH)
        options = (tag("option", value=word) for word in words)
        fields += [box, tag("datalist", *options, id=f"collection-{role}s")]
    return tag(
        ".selection",
        tag("b", tag("output"), " selected"),
        *fields,
        button("Set label", "set", kind="primary"),
        button("Remove label", "remove"),
        button("Deselect", "deselect"),
    )
