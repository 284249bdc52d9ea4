"""HTML in which every string is escaped unless it was built here."""

import base64
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Literal

from markupsafe import Markup, escape
from matplotlib.figure import Figure
from PIL import Image

from czsl_core.evaluation.plots import DPI, to_image

NOTHING = Markup()
_SHOWN_DPI = 100
Tone = Literal["error", "warning", "info", "good", "wrong", "waiting"]


def tag(selector: str, *children: object, **attributes: object) -> Markup:
    """`tag("p.note", word, aria_label="x")`. A selector with no element, ".note", is a div."""
    element, *classes = selector.split(".")
    named = {"class": " ".join(classes).strip() or None} | attributes
    listed = "".join(
        f' {name.replace("_", "-")}="{escape(value)}"'
        for name, value in named.items()
        if value is not None
    )
    closing = "" if element == "img" else f"{join(children)}</{element or 'div'}>"
    return Markup(f"<{element or 'div'}{listed}>{closing}")


def join(children: Iterable[object]) -> Markup:
    return NOTHING.join(escape(child) for child in children if child is not None)


def lead(sentence: str) -> Markup:
    return tag("p.lead", sentence)


def note(*children: object) -> Markup:
    return tag("p.note", *children)


def notice(message: object, tone: Tone = "error") -> Markup:
    return tag(f".notice.{tone}", message, role="alert" if tone == "error" else "status")


def card(title: object, *children: object) -> Markup:
    return tag("section.card", tag("h3", title) if title else None, *children)


def columns(*children: object) -> Markup:
    """Side by side where they fit."""
    return tag(".columns", *children)


def stack(*children: object) -> Markup:
    return tag(".stack", *children)


def table(headings: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> Markup:
    head = tag("thead", tag("tr", *(tag("th", heading, scope="col") for heading in headings)))
    # On a phone the rows wrap, and each cell shows its own heading.
    names = [escape(heading).striptags() for heading in headings]
    cells = (
        [tag("td", c, data_heading=n) for c, n in zip(row, names, strict=True)] for row in rows
    )
    body = tag("tbody", *(tag("tr", *row) for row in cells))
    return tag(".scrolling", tag(f"table.{kind}", head, body))


def statistic(value: object, label: object) -> Markup:
    return tag(".statistic", tag("strong", value), tag("span", label))


def meter(fraction: float, kind: str = "") -> Markup:
    return tag(f".meter.{kind}", tag("i", style=f"width:{100 * fraction:.1f}%"))


def progress_bar(doing: str, done: int = 0, total: int = 0) -> Markup:
    if not total:
        return notice(f"{doing}…", "waiting")
    return notice(join([f"{doing}: {done:,} of {total:,}", meter(done / total)]), "info")


def percent(probability: float) -> str:
    """Never rounded to certainty or to impossibility."""
    if probability < 0.005:
        return "<1%"
    return ">99%" if probability >= 0.995 else f"{probability:.0%}"


def points(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def data_uri(content: bytes, kind: str) -> str:
    """Files travel inside the page, so none of a visitor's is left to serve."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def download_link(label: str, name: str, content: bytes) -> Markup:
    """The file travels inside the result that it belongs to, so it cannot outlast it."""
    address = data_uri(content, "application/octet-stream")
    return tag("a.button", label, href=address, download=name)


def image_uri(image: Image.Image, kind: str = "jpeg") -> str:
    content = BytesIO()
    image.save(content, kind, quality=88)
    return data_uri(content.getvalue(), f"image/{kind}")


def picture(image: Image.Image, description: str) -> Markup:
    return tag("img.picture", src=image_uri(image), alt=description)


def chart(figure: Figure, description: str) -> Markup:
    """Drawn with twice the pixels that it is shown at, for dense screens."""
    figure.set_dpi(2 * _SHOWN_DPI)
    drawn = to_image(figure)
    return _chart(image_uri(drawn, "png"), description, figure.get_figwidth())


def saved_chart(png: Path, description: str) -> Markup:
    with Image.open(png) as drawn:
        inches = drawn.width / DPI
    return _chart(data_uri(png.read_bytes(), "image/png"), description, inches)


def _chart(address: str, description: str, inches: float) -> Markup:
    """On a narrow screen it shrinks to fit, and has enough pixels to be zoomed."""
    return tag(
        "img.chart", src=address, alt=description, style=f"width:{_SHOWN_DPI * inches:.0f}px"
    )
