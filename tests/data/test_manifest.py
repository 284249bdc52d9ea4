import openpyxl
import pytest

from czsl_core.data import listing
from czsl_core.data.loading import Columns, load_dataset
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
        (CLEAN.replace("attribute", "colour"), "no 'attribute' column.*'colour'.*--attribute-col"),
        ("image\na.png", "no 'attribute' column; its header has 'image'"),
        (CLEAN.replace("image,", "file,").replace("split", "path"), "could be the image"),
        (CLEAN.replace("val", ""), "row 3: no split"),
        (CLEAN.replace("val", "holdout"), "row 3: the split 'holdout'"),
        (CLEAN.replace("flip flops", "flip, flops"), "row 3: more cells than the header"),
        (CLEAN.replace("none", '"none'), "row 3 on .*quotation mark"),
        (CLEAN.replace("none", "none\0"), "row 3: the attribute holds"),
        (CLEAN.replace("none", "x" * 200), "too long"),
        (CLEAN.encode("cp1252"), r"not UTF-8 text \(see line 4\)"),
        (CLEAN.encode("utf-16"), "not UTF-8 text"),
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
