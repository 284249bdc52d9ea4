"""Datasets whose labels are folder names: `sliced apple`, `sliced_apple` or `sliced/apple`."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from czsl_core.data.dataset import Split
from czsl_core.data.listing import Entry, Fault, Listing, check_photo_count
from czsl_core.data.readers.labels import OBJECTS_HINT, read_names, words_of
from czsl_core.data.readers.names import (
    NO_LABEL,
    Names,
    is_container,
    parse_split,
    splits_at,
    splits_in_paths,
    without_container_word,
)
from czsl_core.errors import UserError
from czsl_core.vocabulary import normalise

_UNLABELLED = re.compile(rf"thumb(nail)?s|({NO_LABEL}|unsorted)( .*)?|to (label|sort)")


def read_folders(root: Path, photos: Sequence[Path], objects: Collection[str] = ()) -> Listing:
    """Label the photos under `root`. Those in no labelled folder are not listed."""
    check_photo_count(len(photos))
    folders: dict[Names, list[Path]] = defaultdict(list)
    for photo in photos:
        names = photo.parts[len(root.parts) : -1]
        if not any(_UNLABELLED.fullmatch(normalise(name)) for name in names):
            folders[names].append(photo)
    splits, labels = _splits_and_labels(folders, objects)
    if not labels:
        raise UserError(
            f"The folder has no {'labels for its ' if photos else ''}photos: put photos in folders "
            "named like 'sliced apple', or add a table with the columns image,attribute,object."
        )
    # What lies inside "red cap/", beside its own photos, could be more of them or anything else.
    whole = {label for label in labels.values() if len(label) > 1 or words_of(label[0])[1:]}
    inner = {label for label in labels.values() if label[:-1] in whole}
    reading = read_names(
        [label for label in dict.fromkeys(labels.values()) if label not in inner], objects
    )

    entries, faults = [], []
    for folder, label in labels.items():
        place, split = "/".join(folder), splits.get(folder)
        if label in inner:
            faults.append(
                Fault("folder", f"'{place}' is inside a folder that has photos of its own")
            )
        elif label in reading.faults:
            faults.append(Fault("folder", f"'{place}' {reading.faults[label]}", OBJECTS_HINT))
        elif label in reading.pairs and splits and not split:
            faults.append(
                Fault("folder", f"'{place}' is not inside train, val or test, as the others are")
            )
        elif label in reading.pairs:
            entries += [
                Entry(photo, *reading.pairs[label][0], split, f"{place}/{photo.name}")
                for photo in folders[folder]
            ]
    return Listing(entries, notes=reading.notes, faults=tuple(faults))


def _splits_and_labels(
    folders: Collection[Names], objects: Collection[str]
) -> tuple[dict[Names, Split], dict[Names, Names]]:
    """Each folder's split, and the names that are left of it without splits and wrappers."""
    names = {
        folder: tuple(
            name if normalise(name) in objects else without_container_word(name)
            for name in folder
            if normalise(name) in objects or not is_container(name)
        )
        for folder in folders
    }
    names = _unwrapped(names)
    found = splits_in_paths(set(names.values())) or splits_at(
        0, [each for each in names.values() if each[1:]]
    )
    splits = {folder: found[each][0] for folder, each in names.items() if each in found}
    labels = {folder: found[each][1] if each in found else each for folder, each in names.items()}
    labels = {folder: label for folder, label in labels.items() if not _is_bare_split(label)}
    return splits, _unwrapped(labels)


def _is_bare_split(label: Names) -> bool:
    return len(label) == 1 and parse_split(label[0]) is not None


def _unwrapped(labels: Mapping[Names, Names]) -> dict[Names, Names]:
    """Remove the first and last folder levels that all labels share, such as a zip's top folder."""
    labels = {folder: names for folder, names in labels.items() if names}
    while len(first := {names[0] for names in labels.values()}) == 1:
        below = [names[1:] for names in labels.values() if names[1:]]
        # In red/cap and red/belt, the shared level is the attribute.
        single_words = sum(len(names) == len(words_of(names[0])) == 1 for names in below)
        if parse_split(first.pop()) or single_words >= len(below) / 2:
            break
        labels = {folder: names[1:] for folder, names in labels.items() if names[1:]}
    while len({names[-1] for names in labels.values()}) == 1 < len(set(labels.values())):
        if min(map(len, labels.values())) <= 2:
            break
        labels = {folder: names[:-1] for folder, names in labels.items()}
    return labels
