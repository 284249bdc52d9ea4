"""Datasets whose labels are folder names: `sliced apple`, `sliced_apple` or `sliced/apple`."""

from collections import defaultdict
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from czsl_core.data.dataset import Split
from czsl_core.data.images import find_photos
from czsl_core.data.listing import MAX_PHOTOS, Entry, Listing, check_photo_count, parse_split
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import normalise

Names = tuple[str, ...]


def read_folders(root: Path) -> Listing:
    photos = list(islice(find_photos(root), MAX_PHOTOS + 1))
    check_photo_count(len(photos))
    folders: dict[Names, list[Path]] = defaultdict(list)
    for photo in photos:
        folders[photo.parent.relative_to(root).parts].append(photo)
    wrappers = _wrapper_depth([names for names in folders if names])
    loose = [photo.name for names in folders if len(names) <= wrappers for photo in folders[names]]
    labelled = {names[wrappers:]: found for names, found in folders.items() if names[wrappers:]}
    if not labelled:
        raise UserError(
            f"The folder has no {'labels for its ' if loose else ''}photos: put photos in folders "
            "named like 'sliced apple', or add a table with the columns image,attribute,object."
        )

    split_level = _split_level(labelled)
    parents = {names[:-1] for names in labelled}
    entries, faults = [], []
    for names, found in labelled.items():
        try:
            if names in parents:
                raise UserError("holds both photos and folders of photos; keep one or the other")
            split, attribute, object_ = _labels(names, split_level)
        except UserError as fault:
            faults.append(f"'{'/'.join(names)}' {fault}")
            continue
        entries += [
            Entry(photo, attribute, object_, split, "/".join((*names, photo.name)))
            for photo in found
        ]
    if faults:
        raise UserError(
            f"Rename {counted(len(faults), 'folder')}, or list the photos in a table with the "
            f"columns image,attribute,object:{as_lines(faults)}"
        )
    note = f"Left out {counted(len(loose), 'photo')} in no labelled folder: {some_of(loose)}."
    return Listing(entries, notes=(note,) if loose else ())


def _words(name: str) -> list[str]:
    return name.replace("_", " ").split()


def _wrapper_depth(folders: Collection[Names]) -> int:
    """How many levels only wrap the dataset, as the top folder of a zip does."""
    depth = 0
    while len(shared := {names[depth] for names in folders}) == 1:
        folders = [names for names in folders if names[depth + 1 :]]
        is_label = all(len(names) == depth + 2 and len(_words(names[-1])) == 1 for names in folders)
        if is_label or parse_split(shared.pop()):
            break
        depth += 1
    return depth


def _split_level(folders: Collection[Names]) -> int | None:
    """Where the splits are named: above the pairs, below them, or nowhere."""
    if any(parse_split(names[0]) for names in folders):
        return 0
    # "train" is also an object, so the last level counts only if it names nothing but splits.
    last = {parse_split(names[-1]) for names in folders}
    return -1 if len(last) > 1 and None not in last else None


def _labels(names: Names, split_level: int | None) -> tuple[Split | None, str, str]:
    labels, split = list(names), None
    if split_level is not None and not (split := parse_split(labels.pop(split_level))):
        raise UserError("is not inside train, val or test, as the others are")
    if len(labels) > 2:
        raise UserError("is nested too deep; use 'attribute/object'")
    words = _words(labels[0]) if len(labels) == 1 else labels
    if len(words) > 2:
        middle = len(words) // 2
        raise UserError(
            "is ambiguous, as the attribute could end at more than one word; use one folder "
            f"inside another, such as '{' '.join(words[:middle])}/{' '.join(words[middle:])}'"
        )
    if len(words) < 2 or not all(map(normalise, words)):
        raise UserError("does not name both an attribute and an object, as 'sliced apple' does")
    return split, normalise(words[0]), normalise(words[1])
