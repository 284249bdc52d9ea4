"""Tables in which several annotators answered for one photo."""

from collections import Counter, defaultdict
from dataclasses import replace

from czsl_core.data.problems import Problem
from czsl_core.data.readers.box_headers import PERCENT_BOX
from czsl_core.data.readers.cells import tags_in
from czsl_core.data.readers.columns import Layout
from czsl_core.data.readers.label_studio import ANNOTATION_COLUMNS
from czsl_core.data.readers.tables import Sheet, SheetRow
from czsl_core.data.wording import counted, some_of
from czsl_core.vocabulary import normalise


def by_vote(table: Sheet, layout: Layout) -> Sheet:
    """Keep the rows of each photo's commonest answer, and none in a tie."""
    if not set(ANNOTATION_COLUMNS) <= set(table.header):
        return table
    # Other tools give each box an annotation_id, so an annotator's boxes make one answer.
    has_other_boxes = layout.boxes.box and PERCENT_BOX[0] not in table.header
    annotation = table.header.index(ANNOTATION_COLUMNS[1 if has_other_boxes else 0])
    photos: dict[str, dict[str, list[SheetRow]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        if any(row[at] for at in layout.labels):
            photos[row[layout.at["image"]]][row[annotation]].append(row)

    def answer(rows: list[SheetRow]) -> frozenset[tuple[int, str]]:
        cells = ((at, row[at]) for row in rows for at in layout.labels)
        return frozenset((at, normalise(word)) for at, cell in cells for word in tags_in(cell))

    rows = [row for row in table.rows if row[layout.at["image"]] not in photos]
    outvoted, tied = [], []
    for photo, annotations in photos.items():
        (best, votes), *others = Counter(map(answer, annotations.values())).most_common()
        if others and others[0][1] == votes:
            tied.append(photo)
            continue
        rows += next(own for own in annotations.values() if answer(own) == best)
        if others:
            outvoted.append(photo)

    def conflict(names: list[str], outcome: str) -> str:
        count = counted(len(names), "photo")
        return f"Annotations conflict for {count}, {outcome}: {some_of(names, 4)}."

    notes = [conflict(outvoted, "and the commonest counts")] if outvoted else []
    rows.sort(key=lambda row: row.number)
    table = replace(table, rows=rows, notes=(*table.notes, *notes))
    return table.warned(Problem("left-out", conflict(tied, "left out in a tie"))) if tied else table
