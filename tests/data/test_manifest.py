import json
from urllib.parse import quote

import openpyxl
import pandas as pd
import pytest

from czsl_core.data import listing
from czsl_core.data.loading import BadRowsError, Columns, load_dataset, read_listing
from czsl_core.data.readers import tables
from czsl_core.errors import UserError

CLEAN = """image,attribute,object,split
p/a.png,red,apple,train
p/b.png,none,flip flops,val
p/é.png,na,crème,test
"""
EXPECTED = [
    ("p/a.png", "red", "apple", "train"),
    ("p/b.png", "none", "flip flops", "val"),
    ("p/é.png", "na", "crème", "test"),
]
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def joined(rows):
    return "\n".join(",".join(row) for row in rows)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "Excel's CSV": CLEAN.replace(",", ";").encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "a row with no photo": CLEAN + ",red,apple,train",
    "a split column with another name": CLEAN.replace("split", "Usage"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Photos, with labels, 2024, by me, v2\n\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "spaces": CLEAN.replace(",", " ,  "),
    "quotes and spaces": joined([f' "{cell}" ' for cell in row] for row in ROWS),
    "case": CLEAN.replace("red", " RED").replace("none", "None").replace(",na,", ",NA,"),
    "other names": CLEAN.replace("image,attribute,object,split", "File Name,STATE,Obj,Set"),
    "other order": joined(row[::-1] for row in ROWS),
    "other columns": joined(["", *row, '"a, b\nc"'] for row in ROWS),
    "split spellings": CLEAN.replace("train", "Training").replace("val", "dev"),
    "decomposed accents": CLEAN.replace("é", "e\u0301").replace("è", "e\u0300"),
    "repeated header": CLEAN.replace("p/b", "image,attribute,object,split\np/b"),
    "code fence": f"```csv\n{CLEAN}```",
    "comment": CLEAN + "# checked, twice\n",
}


@pytest.fixture
def read(tmp_path, photo):
    for name, *_ in EXPECTED:
        photo(name)

    def rows(source, **options):
        return [
            (s.path.relative_to(tmp_path).as_posix(), *s.pair, s.split)
            for s in load_dataset(source, **options).samples
        ]

    return rows


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, table, form):
    assert read(table(SAVED_AS[form])) == EXPECTED


def test_utf_8_is_never_taken_for_another_encoding(table):
    assert read_listing(table("image,attr,obj\n0.jpg,crème,€5\n")).entries[0].pair == (
        "crème",
        "€5",
    )


def test_a_workbook_with_a_title_and_other_sheets(tmp_path, read):
    path = workbook(tmp_path / "l.xlsx", about=[["Read me"]], labels=[["Title"], [], *ROWS])
    assert read(path) == EXPECTED
    assert load_dataset(path).samples[0].origin == "row 4 (p/a.png)"


def test_sheets_or_files_named_after_splits(tmp_path, read, table):
    parts = {row[3]: [ROWS[0][:3], row[:3]] for row in ROWS[1:]}
    for split, rows in parts.items():
        table(joined(rows), f"{split}.csv")
    assert sorted(read(tmp_path)) == EXPECTED
    assert read(workbook(tmp_path / "l.xlsx", **parts)) == EXPECTED


def test_several_sheets_or_tables_are_not_guessed_between(tmp_path, table):
    with pytest.raises(UserError, match=r"several sheets \(old, new\)"):
        load_dataset(workbook(tmp_path / "l.xlsx", old=ROWS, new=ROWS))
    table(CLEAN)
    workbook(tmp_path / "l.xlsx", only=ROWS)
    with pytest.raises(UserError, match=r"several tables \(l.xlsx, labels.csv\)"):
        load_dataset(tmp_path)


def test_a_folder_with_one_table_uses_it(tmp_path, read, table):
    assert load_dataset(table(CLEAN)).name == "labels.csv"
    table("", "~$labels.xlsx")
    assert read(tmp_path) == EXPECTED


def test_columns_can_be_named(read, table):
    path = table(CLEAN.replace("image,attribute,object,split", "Bild,Farbe,Ding,Teil"))
    assert read(path, columns=Columns("bild", "Farbe", "DING", "teil")) == EXPECTED
    with pytest.raises(UserError, match=r"no 'fold' column.*'Teil'"):
        read(path, columns=Columns("bild", "Farbe", "DING", "fold"))


@pytest.mark.parametrize("content", ["set\np/a.png,red,apple,kitchen", "split\np/a.png,red,apple,"])
def test_a_column_that_names_no_split_is_ignored(read, table, content):
    assert read(table(f"image,attribute,object,{content}")) == EXPECTED[:1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "lists no photos"),
        (CLEAN.replace("attribute", "colour"), "no 'attribute' column.*'colour'"),
        ("image\na.png", "no 'attribute' column; its header has 'image'"),
        (CLEAN.replace("image,", "file,").replace("split", "path"), "could be the image"),
        (CLEAN.replace("val", ""), "row 3: no split"),
        (CLEAN.replace("val", "holdout"), "row 3: the split 'holdout'"),
        (CLEAN.replace("flip flops", "flip, flops"), "row 3: more cells than the header"),
        (CLEAN.replace("none", '"none'), "row 3 on .*quotation mark"),
        (CLEAN.replace("none", "none\0"), "row 3: the attribute holds"),
        (CLEAN.replace("none", "x" * 200), "too long"),
        (CLEAN.replace("flip flops", "cap;belt"), "row 3: several objects"),
        (b"\x81\x8d\x90", "not text in UTF-8"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_faulty_table_is_refused_with_the_cause(table, content, cause):
    with pytest.raises(UserError, match=cause):
        load_dataset(table(content))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("l.xlsx", "not a workbook"), ("l.xls", "save it as .xlsx"), ("l.jpg", "not a dataset")],
)
def test_other_kinds_of_file_are_refused(table, name, cause):
    with pytest.raises(UserError, match=cause):
        load_dataset(table(CLEAN, name))


def test_a_missing_dataset_is_named(tmp_path):
    with pytest.raises(UserError, match=r"no file or folder .*nowhere"):
        load_dataset(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("module", "limit"),
    [(tables, "MAX_TABLE_BYTES"), (tables, "MAX_TABLE_ROWS"), (listing, "MAX_PHOTOS")],
)
def test_a_table_past_a_limit_is_refused(table, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(UserError, match="past the limit"):
        load_dataset(table(CLEAN))


@pytest.mark.parametrize("cell", ["../private.png", "..\\private.png", "{absolute}", "link.png"])
def test_an_uploaded_table_cannot_point_outside_its_upload(tmp_path, photo, table, cell):
    private = photo("private.png")
    path = table(f"image,attr,obj\n{cell.format(absolute=private)},red,cup", "upload/l.csv")
    (tmp_path / "upload/link.png").symlink_to(private)
    assert load_dataset(path).samples[0].path.samefile(private)
    with pytest.raises(UserError, match=r"(?s)outside the upload.*row 2"):
        load_dataset(path, confine_to=path.parent)


RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
LABEL_STUDIO = [
    {
        "id": number,
        "predictions": [{"result": [{"from_name": "object", "value": {"choices": ["guess"]}}]}],
        "annotations": [
            {
                "result": [
                    {"from_name": role, "value": {"choices": [record[role]]}}
                    for role in ("attribute", "object", "split")
                ]
            }
        ],
        "data": {"image": f"/data/upload/7/0a1b2c3d-{quote(record['image'][2:])}"},
    }
    for number, record in enumerate(RECORDS)
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.json", json.dumps(RECORDS, indent=1)),
        ("l.json", json.dumps({"version": 1, "photos": RECORDS})),
        ("l.json", json.dumps(LABEL_STUDIO)),
        ("l.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("l.jsonl", "\n".join(json.dumps(r | {"attribute": [r["attribute"]]}) for r in RECORDS)),
        ("l.parquet", pd.DataFrame(RECORDS).to_parquet()),
        ("l.txt", CLEAN),
    ],
    ids=["list", "object", "label studio", "lines", "lists", "parquet", "text"],
)
def test_records_read_as_a_table_does(tmp_path, read, table, name, content):
    assert read(table(content, name)) == read(tmp_path) == EXPECTED


@pytest.mark.parametrize("label", ["{} {}", "{}_{}", "{}-{}", "{}/{}", '"{}, {}"', "{1};{0}"])
def test_one_column_may_hold_both_words(table, label):
    pairs = [("red", "car"), ("blue", "dog")]
    path = table("image,Class\n" + "\n".join(f"{p[0]}.png,{label.format(*p)}" for p in pairs))
    assert [entry.pair for entry in read_listing(path).entries] == pairs


def test_one_hot_columns_ask_for_the_objects_unless_they_are_everyday_words(table):
    one_hot = "filename, {}, red, Unlabeled, wet\na.png,1,1,0,1\nb.png,0,0,1,0"
    listing = read_listing(table(one_hot.format("car")))
    assert [entry.pair for entry in listing.entries] == [("red", "car"), ("wet", "car")]
    assert [path.name for path in listing.unlabelled] == ["b.png"]
    path = table(one_hot.format("grommet"))
    with pytest.raises(UserError, match="which words are the objects") as caught:
        read_listing(path)
    assert "--object-words" in caught.value.hint
    answered = read_listing(path, columns=Columns(object_words="Grommet"))
    assert answered.entries[0].pair == ("red", "grommet")


@pytest.mark.parametrize(
    ("title", "cells", "named", "splits"),
    [
        ("is_valid", "False,TRUE", True, ["train", "val"]),
        ("is_valid", "False,TRUE", False, [None, None]),
        ("validation", "0,1", False, ["train", "val"]),
        ("is_test", "no,yes", False, ["train", "test"]),
        ("is_train", "1,0", False, ["train", "test"]),
    ],
)
def test_a_true_or_false_column_is_a_split(table, title, cells, named, splits):
    rows = [f"{cell}.png,red,car,{cell}" for cell in cells.split(",")]
    path = table("\n".join([f"image,attribute,object,{title}", *rows]))
    listing = read_listing(path, columns=Columns(split=title if named else None))
    assert [entry.split for entry in listing.entries] == splits
    assert bool(listing.notes) == (None in splits)


def test_bad_rows_are_counted_and_can_be_left_out(table):
    path = table(
        "image,attribute,object,title\n"
        "a.png,red,cap,Cap\n"
        "b.png,blue,cap,Cap, two pack\n"
        "c.png,red, dark,cap,Cap\n"
        "d.png,#N/A,cap,Cap\n"
        "e.png"
    )
    with pytest.raises(BadRowsError, match=r"1 row to fix.*\n  row 4: more cells") as caught:
        read_listing(path)
    assert "--skip-bad-rows" in caught.value.hint
    listing = read_listing(path, columns=Columns(skip_bad_rows=True))
    assert [entry.path.name for entry in listing.entries] == ["a.png", "b.png"]
    assert [path.name for path in listing.unlabelled] == ["d.png", "e.png"]
    assert "Left out 1 row" in listing.notes[-1]
