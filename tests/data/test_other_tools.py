"""Labels as other programs, and other countries' Windows, write them."""

import json
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pytest

from czsl_core.data.images import find_photos
from czsl_core.data.loading import Columns, read_listing
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.data.wording import printable
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary, clean_words, singular_and_plural


def labels(source, **columns):
    entries = read_listing(source, columns=Columns(**columns)).entries
    return sorted(f"{entry.path.name}: {entry.attribute}/{entry.object}" for entry in entries)


@pytest.mark.parametrize(
    ("encoding", "attributes", "objects"),
    [
        ("cp1251", "красный синий", "шарф ремень"),
        ("cp1250", "żółty czerwony", "czapka pończochy"),
        ("cp1252", "crème noir", "café sac"),
        ("cp1253", "κόκκινο μπλε", "καπέλο ζώνη"),
        ("cp1254", "kırmızı yeşil", "şapka kemer"),
        ("cp932", "赤い 青い", "帽子 ベルト"),
        ("cp949", "빨간 파란", "모자 벨트"),
    ],
)
def test_a_windows_code_page_is_read_and_named(table, caplog, encoding, attributes, objects):
    pairs = [(a, o) for a in attributes.split() for o in objects.split()]
    rows = "".join(f"{number}.png,{a},{o}\n" for number, (a, o) in enumerate(pairs))
    path = table(f"image,attribute,object\n{rows}".encode(encoding))
    listing = read_listing(path)
    assert [entry.pair for entry in listing.entries] == pairs
    assert encoding in listing.notes[0] and pairs[0][0] in listing.notes[0]
    assert read_vocabulary(path) == Vocabulary.of(attributes.split(), objects.split())
    assert encoding in caplog.text


@pytest.mark.parametrize(
    ("encoding", "folders"),
    [
        ("cp866", ["красный шарф", "синий ремень"]),
        ("cp850", ["grüne mütze", "weißer gürtel"]),
        ("cp932", ["赤い 帽子", "青い 表紙"]),  # 表 ends in the byte of a backslash.
        ("utf-8", ["grüne mütze", "синий ремень"]),
    ],
)
def test_the_names_in_a_zip_that_does_not_mark_them(tmp_path, photo, encoding, folders):
    names = [f"{folder}/1.png".encode(encoding) for folder in folders]
    stand_ins = [letter * len(name) for letter, name in zip("XY", names, strict=True)]
    with zipfile.ZipFile(path := tmp_path / "photos.zip", "w") as zipped:
        for stand_in in stand_ins:
            zipped.write(photo("1.png"), stand_in)
    for stand_in, name in zip(stand_ins, names, strict=True):
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    entries = read_listing(path, confine_to=tmp_path).entries
    assert [" ".join(entry.pair) for entry in entries] == folders


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        *(
            (cell, ["red", "striped"])
            for cell in (
                *(
                    "['red', 'striped']",
                    "['red' 'striped']",
                    "('red', 'striped')",
                    "[red, striped]",
                ),
                *('["red","striped"]', '{"choices": ["red", "striped"]}', "{'red', 'striped'}"),
                *(
                    "red, striped",
                    "red|striped",
                    "red、striped",
                    "red\nstriped",
                    ["red", "striped"],
                ),
            )
        ),
        ("[\"men's\", 'red']", ["men's", "red"]),
        ('["red, dark"]', ["red, dark"]),
        (["a;b"], ["a;b"]),
        ("1,5 cm", ["1,5 cm"]),
        ("wool (fine, soft), red", ["wool (fine, soft)", "red"]),
        ("[]", []),
        ("no_label", []),
    ],
)
def test_several_attributes_in_a_cell(cell, words):
    frame = pd.DataFrame({"image": ["1.png"], "attribute": [cell], "object": ["['cap']"]})
    assert [entry.pair for entry in read_listing(frame).entries] == [(w, "cap") for w in words]


def test_a_comma_is_never_read_without_a_word_of_it(table):
    listing = read_listing(table('image,attr,obj\n1.png,"red, old",cap\n2.png,red,"cap, flat"'))
    assert listing.entries[-1].object == "cap, flat"
    assert "divides attributes in row 2" in listing.notes[0] and "row 3" in listing.notes[1]


def test_several_pairs_in_a_label(table):
    path = table('image,label\n1.png,"red car, blue dog"\n2.png,"navy blue, sun hat"')
    assert labels(path) == ["1.png: blue/dog", "1.png: red/car", "2.png: navy blue/sun hat"]


@pytest.mark.parametrize(
    "cell",
    [
        "a.png, b.png",
        "a.png|b.png",
        "['a.png', 'b.png']",
        "https://example.com/w_9,h_9/a.png?v=1, https://example.com/b.png?v=2",
    ],
)
def test_several_photos_in_a_cell(photo, table, cell):
    for name in ("a.png", "b.png", "c.png,d.png"):
        photo(name)
    path = table(f'image,attr,obj\n"{cell}",red,cap')
    assert labels(path) == ["a.png: red/cap", "b.png: red/cap"]
    assert labels(table('image,attr,obj\n"c.png,d.png",red,cap')) == ["c.png,d.png: red/cap"]


def test_every_annotation_of_a_record_is_read(table):
    things = [
        {"object": "cap", "attributes": ["red", "old"]},
        {"object": "cup", "attributes": "wet"},
    ]
    record = {"image": "1.png", "reviews": [{"stars": 1}, {"stars": 5}], "objects": things}
    for content in ([record], record):
        path = table(json.dumps(content), "l.json")
        assert labels(path) == ["1.png: old/cap", "1.png: red/cap", "1.png: wet/cup"]


def annotation(attribute, **marks):
    words = {"attribute": attribute, "object": "cap"}
    results = [{"from_name": role, "value": {"choices": [word]}} for role, word in words.items()]
    return {"result": results, **marks}


def test_annotators_vote_and_a_cancelled_answer_has_no_say(table):
    tasks = {
        "1.png": [annotation("green"), annotation("red"), annotation("red")],
        "2.png": [annotation("green", was_cancelled=True), annotation("blue")],
        "3.png": [annotation("green"), annotation("red")],
        "4.png": [annotation("green"), annotation("green"), annotation("old", ground_truth=True)],
        "5.png": [annotation("green", was_cancelled=True)],
    }
    export = [{"data": {"image": name}, "annotations": own} for name, own in tasks.items()]
    path = table(json.dumps(export), "export.json")
    assert labels(path) == ["1.png: red/cap", "2.png: blue/cap", "4.png: old/cap"]
    assert "left out in a tie: 3.png" in read_listing(path).notes[1]
    rows = "".join(f"{n},{n},1.png,{word},cap\n" for n, word in enumerate(["old", "red", "red"]))
    path = table("annotation_id,annotator,image,attribute,object\n" + rows)
    assert labels(path) == ["1.png: red/cap"]


def test_a_merged_cell_labels_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Stock"],
        ["image", "attr", "obj"],
        ["1", "red", "cap"],
        ["2", "old"],
        ["3", "wet"],
    ]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "l.xlsx")
    assert labels(tmp_path / "l.xlsx") == ["1: red/cap", "2: old/cap"]


@pytest.mark.parametrize(("yes", "no"), [("1", "-1"), ("1.0", "0.0"), ("1", ""), ("TRUE", "no")])
def test_one_hot_columns_in_any_spelling(table, yes, no):
    path = table(f"image,red,old,cap\n1,{yes},{no},{yes}\n2,{no},{yes},{yes}")
    assert labels(path, object_words="cap") == ["1: red/cap", "2: old/cap"]


@pytest.mark.parametrize("name", ["no_label", "New folder (2)", "untitled folder", "Not labeled"])
def test_a_folder_that_nobody_named_is_no_pair(tmp_path, photo, name):
    for folder in ("red cap", "blue belt", name):
        photo(f"New folder/{folder}/1.png")
    assert labels(tmp_path) == ["1.png: blue/belt", "1.png: red/cap"]
    assert "Left out 1 photo" in read_listing(tmp_path).notes[-1]


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("Images/Caps/1.png", "images/caps/1.png"),
        ("mützen/1.png", unicodedata.normalize("NFD", "mützen/1.png")),
        ("0a1b2c3d-Photo_2_1.png", "Photo 2 (1).png"),
        ("mens-ecran.png", "men's écran.png"),
    ],
)
def test_a_photo_is_found_though_its_path_was_respelled(photo, table, cell, file):
    expected = [photo("other/1.png"), photo(file)]
    path = table(f"image,attr,obj\nother/1.png,red,cap\n{cell},red,cap")
    assert [entry.path for entry in read_listing(path).entries] == expected


def test_other_digits_are_another_photo(photo, table):
    photo("12_3.png")
    assert labels(table("image,attr,obj\n1_23.png,red,cap")) == ["1_23.png: red/cap"]


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("annotations.xml", "<annotations><image name='1.png'/></annotations>", "CVAT's XML"),
        ("JPEGImages/1.xml", "<annotation><filename>1.png</filename></annotation>", "Pascal VOC"),
    ],
)
def test_annotations_in_xml_are_named(tmp_path, photo, table, name, content, title):
    photo("JPEGImages/1.png")
    for source in (table(content, name), tmp_path):
        with pytest.raises(UserError, match=f"{title}.*COCO"):
            read_listing(source)


def test_pictures_in_other_formats_are_counted(tmp_path, photo, table, caplog):
    for name in ("a.CR2", "b.jxl", "notes.txt"):
        table("", name)
    assert [photo("c.png")] == list(find_photos(tmp_path))
    assert "Skipped 2 photos" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "attributes： red、blue\nobjects： cap，belt",
        "**Attributes:**\n- **red**\n- `blue`\n\n---\n**Objects**:\n1. cap\n- [x] belt",
        "```yaml\nattributes: red, blue\nobjects: cap | belt\n```",
        '```json\n{"attributes": ["red", "blue"], "objects": ["cap", "belt"]}\n```',
        "| **attribute** | **object** |\n|:---|---:|\n| red | cap |\n| blue | belt |",
        "```\n- red cap\n- blue belt\n```",
    ],
)
def test_a_word_list_in_markdown_or_with_other_commas(table, content):
    assert read_vocabulary(table(content, "w.txt")) == Vocabulary(("red", "blue"), ("cap", "belt"))


def test_a_title_is_not_taken_for_a_word(table):
    with pytest.raises(UserError, match=r"Line 2 .*Colours"):
        read_vocabulary(table("Attributes:\n**Colours:** red\nObjects: cap", "w.txt"))


def test_typed_words_divide_at_any_scripts_comma():
    assert clean_words("赤い、青い，old", "attribute") == ("赤い", "青い", "old")


@pytest.mark.parametrize(
    ("one", "many"), [("box", "boxes"), ("berry", "berries"), ("knife", "knives")]
)
def test_a_word_is_found_in_either_number(one, many):
    assert one in singular_and_plural(many) and many in singular_and_plural(one)


def test_a_name_is_only_ever_shown():
    assert printable("é\x1b[2J\n\u202eEspa\udcf1a") == r"é\x1b[2J\n\u202eEspa\xf1a"
