"""A later source replaces what an earlier one said of the same photo and field."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.data.duplicates import hash_photos
from czsl_core.data.listing import Entry, Listing
from czsl_core.data.wording import counted
from czsl_core.vocabulary import UNGROUPED, Pair

_HELD_OUT = ("val", "test")


def apply_corrections(
    listings: Mapping[str, Listing], groups: Mapping[str, str]
) -> tuple[dict[str, Listing], list[str]]:
    """The listings with each photo in one of them, and notes on what changed.

    A photo stays in the source that had it first, and so in its split there, unless a later source
    holds it out. `groups` gives attributes a field, over their columns.
    """
    hashes = hash_photos(e.path for one in listings.values() for e in one.entries)
    # For each photo, its source and its entries. A missing file is known only by its path.
    photos: dict[str | Path, tuple[str, list[Entry]]] = {}
    notes = []
    for name, listing in listings.items():
        stated: dict[str | Path, list[Entry]] = defaultdict(list)
        for entry in listing.entries:
            key = hashes.get(entry.path, entry.path)
            stated[key] += _completed(entry, photos[key][1]) if key in photos else [entry]
        replaced, changed, kept_out = 0, 0, 0
        for key, new in stated.items():
            if key not in photos:
                photos[key] = name, new
                continue
            home, old = photos[key]
            kept = _still_true(old, new, groups)
            lost = _lost(old, [*kept, *new])
            replaced += len(lost)
            changed += bool(lost)
            splits = {old[0].split, new[0].split}
            if "train" in splits and splits.intersection(_HELD_OUT):
                kept_out += 1
            if new[0].split in _HELD_OUT and new[0].split != old[0].split:
                photos[key] = name, _placed([*_cited(kept, home), *new], new)
            else:
                photos[key] = home, _placed([*kept, *_cited(new, name)], old)
        if replaced:
            notes.append(
                f"{name}: Replaced {counted(replaced, 'earlier label')} of "
                f"{counted(changed, 'photo')}."
            )
        if kept_out:
            notes.append(
                f"{name}: Kept {counted(kept_out, 'photo')} out of training, for being in this or "
                "another source's val or test split."
            )
    entries: dict[str, list[Entry]] = {name: [] for name in listings}
    for home, own in photos.values():
        entries[home] += own
    return {name: replace(listings[name], entries=entries[name]) for name in listings}, notes


def _completed(entry: Entry, old: Sequence[Entry]) -> list[Entry]:
    """The entry, with any unknown word taken from the photo's earlier labels."""
    if not entry.attribute:
        return [replace(entry, attribute=e.attribute, field=e.field) for e in old]
    objects = [entry.object] if entry.object else dict.fromkeys(e.object for e in old)
    return [replace(entry, object=object_) for object_ in objects]


def _lost(old: Sequence[Entry], now: Sequence[Entry]) -> set[Pair]:
    """The earlier labels that no longer hold. Filling in an unknown word loses nothing."""
    held = {(a, o) for e in now for a in (e.attribute, "") for o in (e.object, "")}
    return {entry.pair for entry in old} - held


def _still_true(
    old: Sequence[Entry], new: Sequence[Entry], groups: Mapping[str, str]
) -> list[Entry]:
    """The earlier entries in fields that the later ones say nothing of."""

    def field_of(entry: Entry) -> str:
        return groups.get(entry.attribute, entry.field or (UNGROUPED if groups else ""))

    # A word of no known field could correct any other, or be what any other corrects.
    corrected = {field_of(entry) for entry in new}
    kept = [] if "" in corrected else [e for e in old if field_of(e) not in {"", *corrected}]
    if len({entry.object for entry in old}) == len({entry.object for entry in new}) == 1:
        return [replace(entry, object=new[0].object) for entry in kept]  # It is a field too.
    return kept


def _cited(entries: Sequence[Entry], source: str) -> list[Entry]:
    return [replace(entry, origin=f"by {source}, {entry.origin}") for entry in entries]


def _placed(entries: Sequence[Entry], at: Sequence[Entry]) -> list[Entry]:
    """Each label once for each file and split of `at`."""
    places = dict.fromkeys((e.path, e.split) for e in at)
    labels = {entry.pair: entry for entry in entries}.values()
    return [replace(entry, path=path, split=split) for path, split in places for entry in labels]
