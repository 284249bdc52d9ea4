"""Any input gives a dataset or a UserError."""

import io
import json
import os
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from czsl_core.data.images import PhotoError, load_photo
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.errors import UserError

examples = settings(max_examples=int(os.environ.get("CZSL_FUZZ_EXAMPLES", "60")))


def encoded(format):
    stream = io.BytesIO()
    Image.linear_gradient("L").resize((12, 12)).convert("RGB").save(stream, format)
    return stream.getvalue()


PHOTOS = [encoded(format) for format in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")]
NAMES = [
    *("red", "car", "red car", "old_dog", "navy-blue-cap", "_", "-", "1", "é"),
    *("train", "test_images", "a_train", "a_val", "images"),
]
HEADERS = [
    ("image", "attribute", "object"),
    ("file", "attr", "obj", "split", "title"),
    ("image", "label"),
    ("image", "label", "is_test"),
    ("filename", "red", "car"),
]
odd = st.sampled_from(["", "0", "a.png", "a", "red;car", "..", "/", "x" * 300, "\0", "a/\0", '"'])
cells = st.sampled_from(NAMES) | odd | st.text(max_size=3)
values = st.recursive(
    cells | st.none() | st.floats() | st.booleans() | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["value", "from_name", "choices", "image"]), inner)
    ),
    max_leaves=3,
)
options = st.builds(
    Columns, object_words=st.sampled_from([None, "car,cap"]), skip_bad_rows=st.booleans()
)


def tables(cell):
    def with_rows(header):
        row = st.lists(cell, min_size=len(header) - 1, max_size=len(header) + 1)
        return st.tuples(st.just(header), st.lists(row, max_size=3))

    return st.sampled_from(HEADERS).flatmap(with_rows)


def records(table):
    return [dict(zip(table[0], row, strict=False)) for row in table[1]]


def damaged(contents):
    def change(content, at, replacement, is_cut):
        at %= len(content)
        return content[:at] + replacement + (b"" if is_cut else content[at + len(replacement) :])

    return st.builds(change, contents, st.integers(0, 9999), st.binary(max_size=4), st.booleans())


delimited = tables(cells).map(lambda t: "\n".join(map(",".join, [t[0], *t[1]])).encode())
as_json = tables(values).map(lambda table: json.dumps(records(table)).encode())
parquet = st.just(pd.DataFrame([["a.png", "red", "car"]], columns=HEADERS[0]).to_parquet())
files = st.one_of(
    st.tuples(st.just("a.png"), st.sampled_from(PHOTOS)),
    st.tuples(st.sampled_from(["l.csv", "train.csv", "test.tsv"]), delimited | damaged(delimited)),
    st.tuples(st.just("l.json"), as_json | damaged(as_json)),
    st.tuples(st.sampled_from(["l.parquet", "l.xlsx"]), damaged(parquet)),
)
folders = st.lists(st.sampled_from(NAMES), max_size=3)


def load(source, **options):
    try:
        dataset = load_dataset(source, **options)
    except UserError:
        return
    assert all(sample.attribute and sample.object for sample in dataset.samples)
    assert inspect_dataset(dataset).images > 0


def load_tree(tree, columns):
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch) / "data").mkdir()
        for names, (name, content) in tree:
            root.joinpath(*names).mkdir(parents=True, exist_ok=True)
            root.joinpath(*names, name).write_bytes(content)
        load(root, columns=columns, confine_to=root)


@examples
@given(st.lists(folders, max_size=5), options)
def test_any_folders(tree, columns):
    load_tree([(names, ("a.png", PHOTOS[0])) for names in tree], columns)


@examples
@given(st.lists(st.tuples(folders, files), min_size=1, max_size=3), options)
def test_any_files(tree, columns):
    load_tree(tree, columns)


@examples
@given(tables(values), options)
def test_any_frame(tmp_path_factory, table, columns):
    with chdir(tmp_path_factory.mktemp("frame")):
        load(pd.DataFrame(records(table), dtype=object), columns=columns, confine_to=Path.cwd())


@examples
@given(damaged(st.sampled_from(PHOTOS)))
def test_any_photo(content):
    with suppress(PhotoError):
        assert load_photo(content, min_side=8).mode == "RGB"
