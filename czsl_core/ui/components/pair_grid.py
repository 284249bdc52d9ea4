"""The attribute × object grid as a filter leaves it. It is cheap enough to follow a slider."""

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from czsl_core.ui.components.markup import image_uri, join, note, tag
from czsl_core.vocabulary import Pair, Vocabulary

DROPPED, KEPT, SEEN, JUST_DROPPED = range(4)
# Each colour is told from the others on a light page and on a dark one.
_STATES = {
    SEEN: ("seen in training", (79, 70, 229, 255)),
    KEPT: ("kept", (129, 140, 248, 130)),
    JUST_DROPPED: ("just dropped", (244, 63, 94, 255)),
    DROPPED: ("dropped", (148, 163, 184, 36)),
}
_PALETTE = bytes(level for state in sorted(_STATES) for level in _STATES[state][1])
_LABELLED_ROWS, _LABELLED_COLUMNS = 40, 48


def pair_grid(vocabulary: Vocabulary, states: NDArray[np.uint8], answer: Pair) -> Markup:
    """`states` has one of the four for each pair id. The picture has one pixel a pair."""
    attributes, objects = vocabulary.attributes, vocabulary.objects
    cells = Image.fromarray(states.reshape(len(attributes), len(objects)))
    cells.putpalette(_PALETTE, "RGBA")
    picture = tag("img", src=image_uri(cells, "png"), alt="Which pairs are kept and dropped")
    keys = (
        tag("span", tag("i", style=f"background:#{bytes(colour).hex()}"), label)
        for label, colour in _STATES.values()
    )
    legend = tag(".legend", *keys, tag("span", tag("i.ring"), "the answer"))
    top = (vocabulary.attribute_index[answer[0]] + 0.5) / len(attributes)
    left = (vocabulary.object_index[answer[1]] + 0.5) / len(objects)
    pixels = tag(".pixels", picture, tag("i.ring", style=f"top:{top:.2%};left:{left:.2%}"))
    if len(attributes) > _LABELLED_ROWS or len(objects) > _LABELLED_COLUMNS:
        axes = note(f"{len(attributes):,} attributes down, {len(objects):,} objects across.")
        return join([pixels, legend, axes])
    labelled = tag(
        ".pair-grid",
        tag(".across.object", *(tag("span", word) for word in objects)),
        tag(".down.attribute", *(tag("span", word) for word in attributes)),
        pixels,
        style=f"--rows:{len(attributes)};--columns:{len(objects)}",
    )
    return join([tag(".scrolling", labelled), legend])
