"""Charts of figures. Each is a matplotlib `Figure` of its own, so threads share no pyplot state."""

import io
import math
import threading
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from czsl_core.data.inspection import Inspection
from czsl_core.metrics import Metrics
from czsl_core.models.history import EpochResult
from czsl_core.models.record import FilterRecord
from czsl_core.vocabulary import Vocabulary

# Okabe and Ito's colours, which the commoner kinds of colour blindness tell apart.
BLUE, ORANGE, GREEN, RED, PALE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#ececec"
_LINES = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#000000")
DPI = 150
_PHONE_WIDTH = 4.6
_LABEL_LENGTH = 28
_NAMED_WORDS = 40
_drawing = threading.Lock()


def new_figure(width: float = _PHONE_WIDTH, height: float = 3.6) -> Figure:
    return Figure((width, height), dpi=DPI, layout="constrained")


def finished(figure: Figure) -> Figure:
    """Make every label plain text, since a user's word may hold dollar signs."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure


def short(label: str, length: int = _LABEL_LENGTH) -> str:
    return label if len(label) <= length else label[: length - 1] + "…"


def to_image(figure: Figure) -> Image.Image:
    stream = io.BytesIO()
    with _drawing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(stream, format="png", dpi=figure.dpi)
    return Image.open(stream).convert("RGB")


def seen_unseen_curves(models: Mapping[str, Metrics]) -> Figure:
    """Accuracy on seen pairs against unseen ones as the bias is swept. The area is the AUC."""
    figure = new_figure()
    axes = _chart(figure.subplots(), "accuracy on unseen pairs (%)", "accuracy on seen pairs (%)")
    curves = {name: metrics for name, metrics in models.items() if metrics.auc is not None}
    lines = [
        axes.plot(*100 * np.array(metrics.curve).T, ".-", color=colour)[0]
        for colour, metrics in zip(cycle(_LINES), curves.values())
    ]
    if curves:
        labels = [f"{short(name)}: AUC {100 * (m.auc or 0):.1f}" for name, m in curves.items()]
        axes.legend(lines, labels, loc="lower left")
    else:
        _show_message(axes, "A curve needs photos of both seen and unseen pairs.")
    axes.set(xlim=(0, 102), ylim=(0, 102))
    return finished(figure)


def training_curves(
    history: Sequence[EpochResult],
    losses: Sequence[tuple[float, float]] = (),
    epochs: int | None = None,
) -> Figure:
    """The loss, and validation AUC with the kept epoch marked. `losses` is (epochs done, loss)."""
    figure = new_figure(height=4.4)
    upper, lower = figure.subplots(2, 1, sharex=True)
    _chart(upper, "", "training loss")
    _chart(lower, "epoch", "validation AUC (%)")
    if losses:
        upper.plot(*zip(*losses, strict=True), color=BLUE, alpha=0.35, label="a step")
    if history:
        upper.plot([r.epoch for r in history], [r.loss for r in history], "o-", color=BLUE)
        upper.lines[-1].set_label("mean of each epoch")
    for world, colour in (("closed", BLUE), ("open", ORANGE)):
        aucs = [(r.epoch, getattr(r, f"{world}_auc")) for r in history]
        if points := [(epoch, 100 * auc) for epoch, auc in aucs if auc is not None]:
            lower.plot(*zip(*points, strict=True), "o-", color=colour, label=f"{world} world")
    if lower.lines and (kept := [result.epoch for result in history if result.kept]):
        lower.axvline(kept[-1], color="grey", linestyle=":", label="kept")
    for axes in (upper, lower):
        if axes.lines:
            axes.legend()
        else:
            axes.set_yticks([])
            _show_message(axes, "Not measurable on this data." if history else "Nothing yet.")
    upper.set_xlim(0, 1.03 * (epochs or max(len(history), 1)))
    upper.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finished(figure)


def threshold_curve(
    record: FilterRecord, low: float | None = None, high: float | None = None
) -> Figure:
    """Validation AUC against each threshold, with the other one held nearest its current value."""
    bounds = {"low": record.chosen.low if low is None else low}
    if any(trial.high is not None for trial in record.trials):
        bounds["high"] = record.chosen.high if high is None else high
    figure = new_figure(height=3.2)
    panels = figure.subplots(1, len(bounds), sharey=True, squeeze=False)[0]
    unfiltered = max(record.trials, key=lambda trial: trial.kept, default=record.chosen)
    for axes, (side, now) in zip(panels, bounds.items(), strict=True):
        name = f"{side} threshold" if len(bounds) > 1 else "threshold"
        _chart(axes, name, "validation AUC (%)" if side == "low" else "")
        other = "high" if side == "low" else "low"
        held = _nearest({getattr(trial, other) for trial in record.trials}, bounds.get(other))
        trials = [t for t in record.trials if getattr(t, other) == held]
        points = [(getattr(t, side), 100 * t.auc) for t in trials if getattr(t, side) is not None]
        axes.plot(*zip(*sorted(points), strict=True), ".-", color=BLUE)
        axes.axhline(100 * unfiltered.auc, color="grey", linestyle="--", label="no filter")
        if (validated := getattr(record.chosen, side)) is not None:
            axes.axvline(validated, color=GREEN, linestyle=":", linewidth=2.5, label="validated")
        if now is not None:
            axes.axvline(now, color=RED, label="now")
    panels[0].legend(loc="lower left")
    return finished(figure)


def photos_per_pair_curves(
    panels: Mapping[str, Mapping[str, Mapping[str, tuple[float, float]]]],
) -> Figure:
    """For each titled panel, each method's (AUC, spread) by amount. A lone point is a level."""
    figure = new_figure(4.6 * len(panels), 3.6)
    for at, (title, methods) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), at, title=title)
        _chart(axes, "training photos per pair", "AUC (%)")
        for colour, (name, points) in zip(cycle(_LINES), methods.items()):
            aucs, spreads = 100 * np.array(list(points.values())).T
            if len(points) == 1:
                axes.axhline(aucs[0], color=colour, linestyle="--", label=name)
            else:
                axes.errorbar(list(points), aucs, spreads, fmt="o-", color=colour, label=name)
    figure.axes[0].legend()
    return finished(figure)


def pair_grid_counts(inspection: Inspection) -> Figure:
    """The photos of each pair, and whether any of them train."""
    vocabulary = inspection.vocabulary
    counts = np.zeros(len(vocabulary), dtype=int)
    counts[vocabulary.ids(inspection.grid)] = [n.total() for n in inspection.grid.values()]
    kinds = {
        "no photos": (PALE, counts == 0),
        "seen in training": (BLUE, vocabulary.seen_mask & (counts > 0)),
        "unseen: held out": (ORANGE, ~vocabulary.seen_mask & (counts > 0)),
    }
    colours = np.ones((len(vocabulary), 3))
    for colour, mask in kinds.values():
        colours[mask] = to_rgb(colour)
    figure = _grid(vocabulary, colours, {at: str(n) for at, n in enumerate(counts) if n})
    key = [Patch(color=colour, label=name) for name, (colour, _) in kinds.items()]
    # One row of three is wider than the narrowest grid.
    figure.legend(handles=key, loc="outside upper center", ncols=2, frameon=False)
    return finished(figure)


def accuracy_grid(vocabulary: Vocabulary, accuracy: Mapping[int, float]) -> Figure:
    """The accuracy, from 0 to 1, of each pair id that has photos."""
    ids, viridis = np.array(list(accuracy)), colormaps["viridis"]
    colours = np.tile(to_rgb(PALE), (len(vocabulary), 1))
    colours[ids] = viridis(list(accuracy.values()))[:, :3]
    figure = _grid(vocabulary, colours, {at: f"{100 * a:.0f}" for at, a in accuracy.items()})
    axes = figure.axes[0]
    rows, columns = vocabulary.indices(ids[~vocabulary.seen_mask[ids]])
    axes.bar(columns, 0.9, 0.9, rows - 0.45, fill=False, edgecolor=RED, linewidth=1.5)
    scale = axes.images[0]
    scale.set(cmap=viridis, clim=(0, 100))
    figure.colorbar(scale, label="accuracy (%)", shrink=0.7)
    unseen = Patch(fill=False, edgecolor=RED, linewidth=1.5, label="unseen pair")
    figure.legend(handles=[unseen], loc="outside upper center", frameon=False)
    return finished(figure)


def _grid(vocabulary: Vocabulary, colours: NDArray, labels: Mapping[int, str]) -> Figure:
    """Attributes down and objects across. A large grid names some words and labels no cell."""
    rows, columns = len(vocabulary.attributes), len(vocabulary.objects)
    width, height = (0.27 * min(count, _NAMED_WORDS) for count in (columns, rows))
    figure = new_figure(max(_PHONE_WIDTH, width + 2.4), max(3.6, height + 1.8))
    axes = figure.subplots()
    axes.imshow(colours.reshape(rows, columns, 3), aspect="auto")
    axes.set_autoscale_on(False)
    for axis, words in ((axes.yaxis, vocabulary.attributes), (axes.xaxis, vocabulary.objects)):
        step = math.ceil(len(words) / _NAMED_WORDS)
        axis.set_ticks(range(0, len(words), step), [short(w, 18) for w in words[::step]], size=9)
    axes.tick_params(length=0)
    axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    axes.spines[:].set_visible(False)
    if max(rows, columns) <= _NAMED_WORDS:
        axes.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, "white")
        axes.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, "white")
        for at, label in labels.items():
            ink = "black" if colours[at] @ (0.3, 0.59, 0.11) > 0.5 else "white"
            place = at % columns, at // columns
            axes.text(*place, label, ha="center", va="center", size=8, color=ink, in_layout=False)
    return figure


def _chart(axes: Axes, x: str, y: str) -> Axes:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _show_message(axes: Axes, sentence: str) -> None:
    axes.text(0.5, 0.5, sentence, ha="center", va="center", color="grey", transform=axes.transAxes)


def _nearest(tried: set[float | None], value: float | None) -> float | None:
    known = [each for each in tried if each is not None]
    if value is None or not known:
        return None
    return min(known, key=lambda each: abs(each - value))
