import openpyxl
import pytest

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.loading import load_dataset
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.errors import UserError
from czsl_core.vocabulary import Vocabulary

EXPECTED = Vocabulary(("red", "navy blue"), ("hat", "crème", "none"))
FORMS = {
    "table.csv": "attribute,object\nRed,hat\nnavy blue,crème\n,None",
    "windows.csv": "\ufeffMy words\r\nObjects;States\r\nhat;red\r\ncrème;navy blue\r\nnone\r\n",
    "table.txt": "attribute\tobject\nred\that\nnavy blue\tcrème\n\tnone",
    "words.json": '{"Attributes": ["red", "navy blue", "RED"], "objects": "hat, crème, none"}',
    "sections.txt": "My words\nAttributes:\nred\nnavy blue\n\nobjects:\n hat \ncrème\nnone\n",
    "inline.txt": "attributes: red, navy blue\nobjects: hat; crème; none # the rest\n",
    "list.yaml": "attributes:\n  - red\n  - 'navy blue'\nobjects: [hat, crème, none]\n",
    "headings.md": "# Attributes\n* red\n* navy blue\n# Objects\n1. hat\n2. crème\n3. none\n",
    "pairs.txt": "# mine\nred hat\nNavy.Blue crème\n\nnavy_blue none",
}


@pytest.mark.parametrize("name", FORMS)
def test_words_as_people_write_them(table, name):
    assert read_vocabulary(table(FORMS[name], name)) == EXPECTED


def test_words_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for line in FORMS["table.csv"].splitlines():
        book.active.append([cell or None for cell in line.split(",")])
    book.save(tmp_path / "words.xlsx")
    assert read_vocabulary(tmp_path / "words.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("w.txt", "", "lists no attributes"),
        ("w.txt", "attributes: red", "lists no objects"),
        ("w.txt", "red hat\nnavy blue hat", "Line 2 .*navy_blue"),
        ("w.txt", "cat\ndog", "Line 1 .*'objects:'"),
        ("w.csv", "colour,thing\nred,hat", "'attribute' and 'object' columns"),
        ("w.csv", "attribute,object\nred,hat,cap", "Row 2 .*more cells"),
        ("w.json", '{"attributes": ["red",]', "not valid JSON"),
        ("w.json", '{"attributes": [1], "objects": ["hat"]}', "list of words"),
        ("w.json", '["red"]', "lists no attributes"),
    ],
)
def test_other_files_are_refused_with_the_cause(table, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read_vocabulary(table(content, name))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"no vocabulary file .*words\.txt"):
        read_vocabulary(tmp_path / "words.txt")


def test_the_broad_vocabulary_has_everyday_words():
    for pair in [("yellow", "cup"), ("smiling", "woman"), ("white", "rocket"), ("orange", "cat")]:
        assert pair in broad_vocabulary()


def test_the_broad_vocabulary_covers_the_labels_of_states(shared):
    for name in ("everyday.csv", "states.csv"):
        words = load_dataset(shared / "data" / name).vocabulary
        assert set(words.attributes) <= set(broad_vocabulary().attributes)
        assert set(words.objects) <= set(broad_vocabulary().objects)
