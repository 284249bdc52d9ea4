"""Predictions as a table that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable

from czsl_core.prediction import Prediction

COLUMNS = ("image", "rank", "attribute", "object", "score", "seen", "new_word", "error")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def predictions_csv(answers: Iterable[tuple[str, Prediction | str]]) -> bytes:
    """A row for each pair of each named photo, or one row with the reason that it has none."""
    text = io.StringIO()
    # All quoted, so that a spreadsheet which splits at semicolons cannot start a cell mid-word.
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for name, answer in answers:
        if isinstance(answer, str):
            writer.writerow({"image": _inert(name), "error": _inert(answer)})
            continue
        for rank, pair in enumerate(answer.pairs, 1):
            words = _inert(pair.attribute), _inert(pair.object)
            cells = _inert(name), rank, *words, round(pair.score, 6), pair.seen, pair.new, ""
            writer.writerow(dict(zip(COLUMNS, cells, strict=True)))
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _inert(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
