"""`czsl inspect`: a dataset's pairs, splits and problems, with no model loaded."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tyro

from czsl_core.cli.data_options import DataOptions
from czsl_core.cli.text import aligned
from czsl_core.data.boxes import file_and_box
from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import Dataset
from czsl_core.data.inspection import Inspection, inspect_dataset
from czsl_core.data.loading import load_dataset
from czsl_core.data.previews import contact_sheet
from czsl_core.data.wording import as_lines, counted, printable, printable_lines, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import parse_groups

log = logging.getLogger(__name__)

_MAX_GRID_ROWS = 40
_MAX_GRID_WIDTH = 100
_MAX_LABEL = 18
_PROBLEMS_SHOWN = 10
_USE_OF_SPLIT = (
    "This split is used only by the papers' presets, the general preset and czsl benchmark. "
    "Otherwise, training uses every photo that you did not hold out yourself."
)


@dataclass(kw_only=True)
class Options(DataOptions):
    """Show a dataset's pairs, splits and problems."""

    seed: int = 0
    """The random seed for splitting data that has no split."""
    groups: tuple[str, ...] = ()
    """Groups of attributes, as in czsl train. A later dataset then replaces a photo's earlier
    labels only in the groups for which it gives a label.
    """
    json: bool = False
    """Print one JSON object, with every pair and every problem."""
    samples: bool = False
    """Print one JSON line for each label as it was read: image, box, attribute and object."""
    sheet: Path | None = None
    """Save a contact sheet of some samples, with their boxes and labels, as this PNG file."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl inspect")
    if options.sheet and options.sheet.suffix.lower() != ".png":
        raise UserError(f"The contact sheet is a PNG file, so '{options.sheet}' must end in .png.")
    dataset = load_dataset(
        options.sources,
        columns=options.columns,
        seed=options.seed,
        groups=parse_groups(options.groups),
        keep_whole=options.samples,
    )
    if options.skip_bad_photos:
        dataset = require_readable(dataset, skip_bad=True)
    if options.samples:
        _print_samples(dataset)
        if options.sheet:
            _save_sheet(inspect_dataset(dataset), options.sheet)
        return 0
    inspection = inspect_dataset(dataset)
    if options.json:
        print(json.dumps(inspection.to_json()))
    else:
        print(printable_lines("\n\n".join(_report(inspection))))
    if options.sheet:
        _save_sheet(inspection, options.sheet)
    return 0


def _print_samples(dataset: Dataset) -> None:
    for note in dataset.notes:
        log.info(note)
    for sample in dataset.samples:
        file, box = file_and_box(sample.path)
        words = {"attribute": sample.attribute or None, "object": sample.object or None}
        print(json.dumps({"image": str(file), "box": box, **words}))


def _save_sheet(found: Inspection, path: Path) -> None:
    if not found.previews:
        raise UserError(f"No photo in {found.name} can be read, so there is no contact sheet.")
    if path.exists() and any(path.samefile(file_and_box(s.path)[0]) for s in found.readable):
        raise UserError(f"{path} is one of the dataset's photos: give the sheet another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(found.previews).save(path)
    log.info("Saved a contact sheet of %s as %s.", counted(len(found.previews), "sample"), path)


def _report(found: Inspection) -> Iterator[str]:
    yield (
        f"{printable(found.name)}: {counted(found.images, 'image')}, "
        f"{counted(found.attributes, 'attribute')}, {counted(found.objects, 'object')}, "
        f"{counted(found.pairs, 'pair')}"
    )
    yield aligned(
        [["split", "images", "seen pairs", "unseen pairs"]]
        + [
            [split, f"{counts.images:,}", f"{counts.seen_pairs:,}", f"{counts.unseen_pairs:,}"]
            for split, counts in found.splits.items()
        ]
    )
    remarks = [*found.remarks, *found.unmeasurable]
    if found.fields:
        filled = [f"{field} {photos:,}" for field, photos in found.fields.items()]
        remarks.append(f"Photos with a value in each field: {some_of(filled, 20)}.")
    if found.split_was_made:
        remarks.append(_USE_OF_SPLIT)
    if remarks:
        yield "\n".join(remarks)
    yield _grid(found)
    by_kind = defaultdict(list)
    for problem in found.problems:
        by_kind[problem.kind].append(problem.message)
    for kind, messages in by_kind.items():
        yield f"Warning, {kind} ({len(messages):,}):{as_lines(messages, _PROBLEMS_SHOWN)}"
    if any(len(messages) > _PROBLEMS_SHOWN for messages in by_kind.values()):
        yield "--json lists every problem."
    if not by_kind:
        yield "No problems found."


def _grid(found: Inspection) -> str:
    """Objects down and attributes across, keeping the commonest words that fit a terminal."""
    attribute_photos, object_photos = Counter[str](), Counter[str]()
    for (attribute, object_), photos in found.grid.items():
        attribute_photos[attribute] += photos.total()
        object_photos[object_] += photos.total()
    objects = sorted(word for word, _ in object_photos.most_common(_MAX_GRID_ROWS))

    def cell(attribute: str, object_: str) -> str:
        photos = found.grid.get((attribute, object_))
        return f"{photos.total()}{' ' if photos['train'] else '*'}" if photos else ". "

    labels = ["", *map(_shortened, objects)]
    columns, width = {}, max(map(len, labels))
    for attribute, _ in attribute_photos.most_common():
        column = [f"{_shortened(attribute)} ", *(cell(attribute, object_) for object_ in objects)]
        width += max(map(len, column)) + 1
        if width > _MAX_GRID_WIDTH:
            break
        columns[attribute] = column
    rows = list(zip(labels, *(columns[word] for word in sorted(columns)), strict=True))
    caption = "Photos of each pair; * marks a pair unseen in training."
    if (len(columns), len(objects)) != (len(attribute_photos), len(object_photos)):
        caption += (
            f"\nThese are the commonest {len(columns)} of {found.attributes:,} attributes and "
            f"{len(objects)} of {found.objects:,} objects; --json lists them all."
        )
    return f"{aligned(rows, gap=' ')}\n{caption}"


def _shortened(word: str) -> str:
    return word if len(word) <= _MAX_LABEL else f"{word[: _MAX_LABEL - 1]}~"
