"""What the tab shows when searching, labelling and reviewing."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from czsl_core.collection.labelling import Proposal, label_words
from czsl_core.collection.review import Duplicates, Verdict
from czsl_core.collection.search import read_query
from czsl_core.data.wording import counted
from czsl_core.ui.components.markup import join, meter, note, notice, percent, tag
from czsl_core.ui.tabs.collection.grid import (
    Place,
    Tiles,
    button,
    paged,
    pair_name,
    sections,
    selection_bar,
)
from czsl_core.ui.tabs.collection.state import Analysis, Collection
from czsl_core.vocabulary import Pair

_COPIES_SHOWN = 6
_DOUBTS = {
    "attribute": "The attribute is in doubt",
    "object": "The object is in doubt",
    "both": "Both words are in doubt",
}


def search(
    collection: Collection, analysis: Analysis, place: Place, typed: str, outside: Path | None
) -> Markup:
    """`outside` is a photo to find others like, which is not in the collection."""
    index, labels = analysis.searcher.index, collection.labels
    words = index.model.method.vocabulary, label_words(labels, index.model)
    query = read_query(typed, *words) if typed.strip() else None
    asked = [query.describe()] if query else []
    like, example = collection.photo_of.get(place.like, outside), None
    if like in index.row_of:
        example = index.embeddings[index.row_of[like]]
        asked.append(f"similarity to {labels.name_of(like)}")
    elif outside:
        example = analysis.embedding(outside)
        asked.append("similarity to your photo")
    rows, scores = analysis.searcher.rank(query, example, labels.halves | labels.confirmed)
    places, pager = paged(range(len(rows)), place)
    found = {index.photos[rows[at]]: float(scores[at]) for at in places}
    tile = Tiles(collection, found)

    def result(photo: Path, score: float) -> Markup:
        pairs = labels.confirmed.get(photo, ())
        shown = pairs or labels.halves.get(photo)
        return tile(
            photo,
            tag("b", percent(score)) if asked else None,
            button("Similar", "like", Place(like=collection.id_of[photo]), "small"),
            tag("span.given", "✓ ", ", ".join(map(" ".join, pairs))) if pairs else None,
            pair=shown[0] if shown else None,
        )

    heading = f"Ranked by {' and '.join(asked)}." if asked else "All the photos."
    return join(
        [
            _toolbar(
                tag("img.example", src=collection.thumbnail(like), alt="") if like else None,
                note(heading, " Click photos to label them."),
                button("Stop searching by this photo", "go", Place()) if like else None,
                _undo(collection),
            ),
            tag(".tiles", *(result(*each) for each in found.items())),
            pager,
            _selection_bar(collection, analysis),
        ]
    )


def label(collection: Collection, analysis: Analysis, place: Place) -> Markup:
    confirmed, proposals = collection.labels.confirmed, analysis.proposals()
    titles = {
        "": "Most useful",
        "proposed": f"Proposed ({len(proposals):,})",
        "confirmed": f"Confirmed ({len(confirmed):,})",
    }
    photos: Sequence[Path]
    if place.section == "proposed":
        sizes = Counter(proposal.pair for proposal in proposals.values())
        order = {p: (-sizes[x.pair], x.pair, -x.score) for p, x in proposals.items()}
        photos, pager = paged(sorted(order, key=order.__getitem__), place)
        advice = "The commonest pairs come first, and in each pair the most confident photos."
    elif place.section == "confirmed":
        photos, pager = paged(sorted(confirmed, key=confirmed.__getitem__), place)
        advice = "Click photos to change or remove their labels."
    else:
        photos = [photo for photo in analysis.batch() if photo in proposals or photo in confirmed]
        pager = None
        advice = "Click the wrong ones and correct them, then accept the rest."

    waiting = sum(photo in proposals for photo in photos)
    actions = []
    if waiting:
        actions.append(button(f"Accept all {waiting} shown", "accept", kind="primary"))
    if waiting and not place.section:
        actions.append(button("Skip these", "skip"))
    if photos:
        body = _groups(collection, photos, confirmed, proposals)
    elif place.section == "confirmed":
        body = notice("No label is confirmed yet.", "info")
    else:
        body = notice("Every photo has a confirmed label. Review them, or train on them.", "good")
    return join(
        [
            _toolbar(sections(place, titles), _undo(collection)),
            meter(len(confirmed) / max(1, len(confirmed) + len(proposals)), "done"),
            note(advice) if photos else None,
            body,
            tag(".toolbar.actions", *actions) if actions else None,
            pager,
            _selection_bar(collection, analysis),
        ]
    )


def review(collection: Collection, analysis: Analysis, place: Place) -> Markup:
    labels = collection.labels
    if len({pair for pairs in labels.confirmed.values() for pair in pairs}) < 2:
        return notice(
            "A review compares confirmed labels, so it needs at least two pairs. Label some "
            "photos, or open a table of labels.",
            "info",
        )
    found = analysis.review(collection.copies or [])
    suspects = [verdict for verdict in found.suspects if not labels.is_reviewed(verdict.photo)]
    titles = {
        "": f"Suspect labels ({len(suspects):,})",
        "copies": f"Near-duplicates ({len(found.duplicates):,})",
    }
    straddling = sum(group.straddles_splits for group in found.duplicates)
    warning = (
        f"The splits share {counted(straddling, 'group')} of near-duplicates, which inflates a "
        "model’s figures. Remove the labels of the copies, so that training leaves them out."
    )
    if place.section == "copies":
        groups, pager = paged(found.duplicates, place)
        body = _copies(collection, groups) if groups else notice("There are no copies.", "good")
    else:
        verdicts, pager = paged(suspects, place)
        body = (
            _suspects(collection, verdicts) if verdicts else notice("No label is in doubt.", "good")
        )
    return join(
        [
            _toolbar(sections(place, titles), _undo(collection)),
            notice(warning, "warning") if straddling else None,
            body,
            pager,
            _selection_bar(collection, analysis),
        ]
    )


def _groups(
    collection: Collection,
    photos: Sequence[Path],
    confirmed: Mapping[Path, Sequence[Pair]],
    proposals: Mapping[Path, Proposal],
) -> Markup:
    tile = Tiles(collection, photos)
    groups: dict[Pair, list[Path]] = defaultdict(list)
    for photo in photos:
        for pair in confirmed.get(photo) or [proposals[photo].pair]:
            groups[pair].append(photo)

    def member(photo: Path, pair: Pair) -> Markup:
        status = "confirmed" if photo in confirmed else "proposed"
        return tile(photo, status, pair=pair, kind=status)

    def group(pair: Pair, members: list[Path]) -> Markup:
        waiting = sum(photo not in confirmed for photo in members)
        return tag(
            "section.group",
            tag(
                "header",
                tag("h3", pair_name(pair)),
                button("Select all", "select", kind="small") if len(members) > 1 else None,
                button("Accept", "accept", kind="small") if waiting else None,
            ),
            tag(".tiles", *(member(photo, pair) for photo in members)),
            style=f"--photos:{len(members)}",
        )

    ordered = sorted(groups.items(), key=lambda each: (-len(each[1]), each[0][::-1]))
    return tag(".groups", *(group(*each) for each in ordered))


def _suspects(collection: Collection, verdicts: Sequence[Verdict]) -> Markup:
    tile = Tiles(collection, (verdict.photo for verdict in verdicts))
    return tag(
        ".tiles.suspects",
        *(
            tile(
                verdict.photo,
                note(f"{_DOUBTS[verdict.doubt]}: {percent(verdict.score)}"),
                button(
                    join(["Change to ", pair_name(verdict.suggested)]),
                    "fix",
                    json.dumps(verdict.suggested),
                ),
                button(join(["Keep ", pair_name(verdict.label)]), "fix", json.dumps(verdict.label)),
                pair=verdict.label,
            )
            for verdict in verdicts
        ),
    )


def _copies(collection: Collection, groups: Sequence[Duplicates]) -> Markup:
    labels = collection.labels
    tile = Tiles(collection, (photo for g in groups for photo in g.photos[:_COPIES_SHOWN]))

    def member(photo: Path) -> Markup:
        pairs = labels.confirmed.get(photo, ())
        said = ", ".join(map(" ".join, pairs)) or "no label"
        split = (
            tag("span.mark", labels.split_of(photo)) if pairs and labels.split_of(photo) else None
        )
        return tile(photo, said, split, pair=pairs[0] if pairs else None)

    def group(copies: Duplicates) -> Markup:
        shown, title = copies.photos[:_COPIES_SHOWN], counted(len(copies.photos), "photo")
        if copies.straddles_splits:
            title += ", in different splits"
        return tag(
            "section.group",
            tag("header", tag("h3", title)),
            tag(".tiles", *map(member, shown)),
            style=f"--photos:{len(shown)}",
        )

    return tag(".groups", *map(group, groups))


def _toolbar(*children: object) -> Markup:
    return tag(".toolbar", *children)


def _undo(collection: Collection) -> Markup | None:
    history = collection.labels.history
    return button("Undo", "undo", history[-1].name) if history else None


def _selection_bar(collection: Collection, analysis: Analysis) -> Markup:
    words = label_words(collection.labels, analysis.searcher.index.model)
    return selection_bar(words.attributes, words.objects)
