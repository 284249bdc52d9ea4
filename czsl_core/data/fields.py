"""Attributes that came from a column a field, such as colour or material."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from czsl_core.data.listing import Entry, Listing
from czsl_core.data.readers.cells import heading
from czsl_core.vocabulary import plain_word, qualified_word


def spell_fields(listings: Sequence[Listing]) -> list[Listing]:
    """Give a word that is in two fields a spelling for each, the same in all the listings.

    A field takes its first spelling, so "Colour" in one table is "colour" in another.
    """
    entries = (entry for one in listings for entry in one.entries)
    labels = dict.fromkeys((entry.attribute, entry.field) for entry in entries)
    if not any(field for _, field in labels):
        return list(listings)
    names: dict[str, str] = {}
    plain: dict[tuple[str, str], tuple[str, str]] = {}
    fields_of: dict[str, set[str]] = defaultdict(set)
    for attribute, field in labels:
        if field:
            word, name = plain_word(attribute, field), names.setdefault(heading(field), field)
            plain[attribute, field] = word, name
            fields_of[word].add(name)
    spelled = {
        label: (qualified_word(word, name) if len(fields_of[word]) > 1 else word, name)
        for label, (word, name) in plain.items()
    }
    # A table with one column of attributes has the fields that the others give its words.
    spelled |= {(word, ""): (word, name) for word, name in spelled.values()}

    def respell(entries: Sequence[Entry]) -> list[Entry]:
        found = (spelled.get((e.attribute, e.field), (e.attribute, "")) for e in entries)
        return [replace(e, attribute=w, field=f) for e, (w, f) in zip(entries, found, strict=True)]

    return [replace(one, entries=respell(one.entries)) for one in listings]
