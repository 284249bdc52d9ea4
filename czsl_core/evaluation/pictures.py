"""The pictures of a report that show single photos: as thumbnails, or as points."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import ImageOps
from sklearn.manifold import TSNE

from czsl_core.data.images import load_photo
from czsl_core.evaluation.plots import finished, new_figure, short

_THUMBNAIL = 160
_COLOURS = colormaps["tab10"](range(10))


def photo_rows(rows: Sequence[tuple[str, Sequence[Path]]]) -> Figure:
    """Each caption beside its photos."""
    columns = max(len(photos) for _, photos in rows)
    figure = new_figure(2.2 + 0.9 * columns, 1.0 * len(rows))
    panels = figure.subplots(
        len(rows), columns + 1, squeeze=False, width_ratios=[2.4] + [1] * columns
    )
    for (caption, photos), (label, *frames) in zip(rows, panels, strict=True):
        label.text(0, 0.5, caption, va="center", linespacing=1.5)
        for path, frame in zip(photos, frames, strict=False):
            photo = load_photo(path, min_side=_THUMBNAIL)
            frame.imshow(ImageOps.pad(photo, (_THUMBNAIL, _THUMBNAIL), color="white"))
    for axes in panels.flat:
        axes.set_axis_off()
    return finished(figure)


def tsne_panels(spaces: Mapping[str, tuple[NDArray, Sequence[str]]]) -> Figure:
    """One panel for each named set of embeddings (N, D), coloured by their commonest labels."""
    columns = min(len(spaces), 2)
    rows = math.ceil(len(spaces) / columns)
    figure = new_figure(4.2 * columns, 4.9 * rows)
    for at, (name, (embeddings, labels)) in enumerate(spaces.items(), 1):
        tsne = TSNE(perplexity=min(30, (len(labels) - 1) / 3), init="random", random_state=0)
        axes = figure.add_subplot(rows, columns, at, title=name, xticks=[], yticks=[])
        _scatter(axes, tsne.fit_transform(embeddings), labels)
    return finished(figure)


def _scatter(axes: Axes, points: NDArray, labels: Sequence[str]) -> None:
    named = sorted(label for label, _ in Counter(labels).most_common(len(_COLOURS)))
    colours = zip(named, _COLOURS, strict=False)
    groups = [(short(name, 20), [colour], np.isin(labels, name)) for name, colour in colours]
    if (rest := ~np.isin(labels, named)).any():
        groups.append(("others", ["#dddddd"], rest))
    size = 36 if len(points) < 150 else 14
    dots = [
        axes.scatter(points[mask, 0], points[mask, 1], s=size, c=colour, linewidths=0, zorder=-at)
        for at, (_, colour, mask) in enumerate(groups)
    ]
    names = [name for name, _, _ in groups]
    axes.legend(
        dots, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, fontsize=11,
        frameon=False, markerscale=(64 / size) ** 0.5, columnspacing=0.5, handletextpad=0,
    )  # fmt: skip
