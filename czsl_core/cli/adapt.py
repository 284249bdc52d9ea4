"""`czsl adapt`."""

import json
from dataclasses import dataclass
from pathlib import Path

import tyro

import czsl_core
from czsl_core.cli.fast_flag import Fast
from czsl_core.cli.photo_arguments import photos_in
from czsl_core.cli.text import aligned
from czsl_core.data.wording import printable_lines
from czsl_core.errors import UserError
from czsl_core.models.adaptation import Adaptation, PairEstimate
from czsl_core.models.lookup import DEFAULT_MODEL

_LISTED_PAIRS = 20


@dataclass(kw_only=True)
class Options:
    """Adapt a model to unlabelled photos.

    This estimates how common each attribute-object pair is in the photos, and saves a copy of the
    model that uses the estimate as its prior.
    """

    photos: tyro.conf.Positional[tuple[str, ...]]
    """Photos, or folders of photos, that are typical of those that the model will be used on."""
    model: str = DEFAULT_MODEL
    """The model to adapt: a shipped model, a checkpoint folder or a Hub repo. It is not changed."""
    out: Path
    """The folder for the adapted model."""
    overwrite: bool = False
    """Replace an adapted model that is already in that folder."""
    training_data: tuple[Path, ...] = ()
    """The data that the model was trained on. Give it only if the command asks for it."""
    backbone: str | None = None
    """The path of the model's backbone, if it was trained on a local one."""
    fast: Fast = None
    json: bool = False
    """Print JSON instead of a table."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl adapt")
    if not options.photos:
        raise UserError("No photo was given: run 'czsl adapt PHOTO_OR_FOLDER --out DIR'.")
    photos = [photo for given in options.photos for photo in photos_in(given)]
    original = czsl_core.load(options.model, backbone=options.backbone, fast=options.fast)
    training_data = list(options.training_data) or None
    adapted = original.adapt(
        photos, options.out, overwrite=options.overwrite, training_data=training_data
    )
    record = adapted.model.record
    assert record.adaptation is not None
    unseen = record.adaptation.unseen_pairs(frozenset(record.seen_pairs))
    if options.json:
        print(json.dumps(_as_json(record.adaptation, unseen)))
    else:
        saved = f"Saved the adapted model in {options.out}. {record.adaptation}"
        print(printable_lines("\n".join([saved, *_described(unseen)])))
    return 0


def _as_json(adaptation: Adaptation, unseen: list[PairEstimate]) -> dict:
    return {
        "photos": adaptation.photos,
        "out_of_distribution": adaptation.out_of_distribution,
        "unseen_pairs": [
            {"attribute": each.pair[0], "object": each.pair[1], "photos": each.photos}
            for each in unseen
        ],
    }


def _described(unseen: list[PairEstimate]) -> list[str]:
    if not unseen:
        return ["No unseen pair appears to occur."]
    rows = [[" ".join(each.pair), f"{each.photos:,}"] for each in unseen[:_LISTED_PAIRS]]
    lines = ["", aligned([["unseen pair that appears to occur", "estimated photos"], *rows])]
    if len(unseen) > _LISTED_PAIRS:
        lines.append(f"There are {len(unseen) - _LISTED_PAIRS:,} more, which --json lists.")
    return lines
