"""The tables that we write read back as they were written."""

import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from czsl_core.collection.csv_export import open_table
from czsl_core.data.loading import read_listing
from czsl_core.data.readers.cells import is_blank
from czsl_core.prediction import PairScore, Prediction
from czsl_core.vocabulary import normalise

AWKWARD = [*"ab1 ,;|'\"#=-@[](){}\\`?、é", ".jpg", "https:", "#N/A"]
words = (
    st.lists(st.sampled_from(AWKWARD), max_size=6)
    .map(lambda parts: normalise("".join(parts)))
    .filter(lambda word: not is_blank(word))
)
names = st.builds(
    lambda parts, suffix: "".join(parts).replace("/", "") + suffix,
    st.lists(st.sampled_from([*AWKWARD, *"\n\r\t\x1b\ufeff\udcf1"]), min_size=1, max_size=6),
    st.sampled_from([".jpg", ".jpg", ""]),
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(names, st.tuples(words, words), min_size=1, max_size=4))
@example({"# 1 front.jpg": ("a;b", "a;b"), " a.jpg": ("red", "cap"), "a.jpg": ("'=1", "a, b")})
def test_predictions_read_back_as_written(answers):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with open_table(folder / "out.csv", "cams") as table:
            for name, (attribute, object_) in answers.items():
                (folder / name).touch()
                best = PairScore(attribute, object_, 0.5, True, {})
                table.add(folder / name, Prediction(None, [best], [], [], "model", 1, None))
        entries = read_listing(folder / "out.csv").entries
    assert [(e.path, e.pair) for e in entries] == [
        (folder / n, pair) for n, pair in answers.items()
    ]
