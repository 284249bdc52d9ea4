"""`czsl search`."""

import json
from dataclasses import dataclass

import tyro

import czsl_core
from czsl_core.cli.fast_flag import Fast
from czsl_core.data.wording import percent, printable
from czsl_core.models.lookup import DEFAULT_MODEL

_SHOWN = 20


@dataclass(kw_only=True)
class Options:
    """Rank a folder's photos by how well they match a text query, or by similarity to a photo."""

    folder: tyro.conf.Positional[str]
    """The folder to search, with its subfolders. Its index is cached, so later searches encode only
    new photos.
    """
    query: tyro.conf.Positional[tuple[str, ...]] = ()
    """A pair such as "rusty car", an attribute, an object, or free text."""
    attribute: str | None = None
    """The attribute to search for instead of a query, or several separated by commas."""
    object: str | None = None
    """The object to search for instead of a query."""
    like: str | None = None
    """Find the photos that are similar to this one."""
    top_k: int | None = None
    """How many photos to list. By default 20, or all of them with --json."""
    model: str = DEFAULT_MODEL
    """The model to use: zero-shot, baseline, cams, cds, shoes-baseline, shoes-cams, shoes-cds,
    a checkpoint folder or a Hub repo.
    """
    backbone: str | None = None
    """The backbone for zero-shot, or the path of a trained model's backbone on this machine."""
    fast: Fast = None
    json: bool = False
    """Print one JSON line for each photo."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl search")
    found = czsl_core.search(
        options.folder,
        " ".join(options.query) if options.query else None,
        attribute=options.attribute,
        object=options.object,
        like=options.like,
        model=options.model,
        top_k=_SHOWN if options.top_k is None and not options.json else options.top_k,
        backbone=options.backbone,
        fast=options.fast,
    )
    for image, score in zip(found["image"], found["score"], strict=True):
        if options.json:
            print(json.dumps({"image": image, "score": score}))
        else:
            print(f"{percent(score):>5}%  {printable(image)}")
    return 0
