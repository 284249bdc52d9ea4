"""The attribute × object grid as a filter leaves it. It is cheap enough to follow a slider."""

import json
from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from czsl_core.ui.components.markup import image_uri, join, note, tag
from czsl_core.ui.state.names import object_name
from czsl_core.vocabulary import Pair, Vocabulary


class State(IntEnum):
    SEEN = 0
    KEPT = 1
    NOT_JUDGED = 2
    DROPPED = 3

    @property
    def label(self) -> str:
        return ("seen in training", "kept", "kept, as the filter cannot judge it", "dropped")[self]


# They differ in hue, which shows on a light page and on a dark one alike.
_COLOURS = {
    State.SEEN: (79, 70, 229, 255),
    State.KEPT: (52, 211, 153, 255),
    State.NOT_JUDGED: (251, 191, 36, 255),
    State.DROPPED: (148, 163, 184, 48),
}
_PALETTE = bytes(level for state in State for level in _COLOURS[state])
_LABELLED_ROWS, _LABELLED_COLUMNS = 40, 48


def pair_grid(vocabulary: Vocabulary, states: NDArray, marked: Mapping[str, Pair]) -> Markup:
    """`states` has a `State` for each pair id, and each marked pair gets a ring of its class."""
    attributes, objects = vocabulary.attributes, vocabulary.objects
    counts = np.bincount(states, minlength=len(State))
    keys = (
        tag(
            "span",
            tag("i", style=f"background:#{bytes(_COLOURS[state]).hex()}"),
            f"{counts[state]:,} {state.label}",
        )
        for state in State
        if counts[state] or state is State.DROPPED
    )
    rings = (tag("span", tag(f"i.ring.{kind}"), kind.replace("-", " ")) for kind in marked)
    legend, pixels = tag(".legend", *keys, *rings), _pixels(vocabulary, states, marked)
    if len(attributes) > _LABELLED_ROWS or len(objects) > _LABELLED_COLUMNS:
        axes = f"{len(attributes):,} attributes down, {len(objects):,} objects across."
        return join([pixels, legend, note(f"{axes} Point at a pair, or tap it, to see its name.")])
    labelled = tag(
        ".pair-grid",
        tag(".across.object", *(tag("span", object_name(word)) for word in objects)),
        tag(".down.attribute", *(tag("span", word) for word in attributes)),
        pixels,
        style=f"--rows:{len(attributes)};--columns:{len(objects)}",
    )
    return join([tag(".scrolling", labelled), legend])


def _pixels(vocabulary: Vocabulary, states: NDArray, marked: Mapping[str, Pair]) -> Markup:
    """One pixel a pair, with what page.js needs to name the one under the pointer."""
    attributes, objects = vocabulary.attributes, vocabulary.objects
    cells = Image.fromarray(states.astype(np.uint8).reshape(len(attributes), len(objects)))
    cells.putpalette(_PALETTE, "RGBA")
    rings = []
    for kind, (attribute, object_) in marked.items():
        top = (vocabulary.attribute_index[attribute] + 0.5) / len(attributes)
        left = (vocabulary.object_index[object_] + 0.5) / len(objects)
        rings.append(tag(f"i.ring.{kind}", style=f"top:{top:.2%};left:{left:.2%}"))
    labels = [(_COLOURS[state][0], state.label) for state in State]
    shown = [*map(object_name, objects)]
    names = json.dumps({"attributes": attributes, "objects": shown, "byRed": labels})
    picture = tag(
        "img", src=image_uri(cells, "png"), alt="Which pairs are kept and dropped", data_pairs=names
    )
    return tag(".pixels", picture, *rings, tag("output"))
