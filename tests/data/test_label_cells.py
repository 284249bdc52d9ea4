"""Labels as shops and databases export them."""

import pytest

from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.errors import UserError


@pytest.fixture
def shop(photo, table):
    """Load rows of fields, each for a cap."""

    def load(header, *rows, fields=None):
        lines = [f"{photo(f'{number}.png').name},cap,{row}" for number, row in enumerate(rows)]
        path = table("\n".join([f"image,object,{header}", *lines]))
        return load_dataset(path, columns=Columns(attribute=fields or header), keep_whole=True)

    return load


def words(dataset):
    return [sample.attribute for sample in dataset.samples]


def problems(dataset, kind):
    return [each.message for each in inspect_dataset(dataset).problems if each.kind == kind]


def test_placeholders_are_blanks_and_are_counted(shop):
    dataset = shop("colour,trim", "red,N/A", "NULL,None", "nan,fur", "blue,n.a.", "NA,N/A")
    assert words(dataset) == ["red", "none", "fur", "blue", ""]
    assert dataset.notes[0].startswith("Read 6 cells as blank")
    assert dataset.samples[-1].object == "cap" and not problems(dataset, "left-out")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Black &amp; White", ["black & white"]),
        ("Black &amp;amp; White;red", ["black & white", "red"]),
        ("men&#39;s;cr&egrave;me", ["men's", "crème"]),
        ("black&notched", ["black&notched"]),
        ("black&notched;red", ["black&notched", "red"]),
        ('"Red\\, dark, Blue"', ["red, dark", "blue"]),
    ],
)
def test_escapes_are_decoded_before_a_cell_is_divided(shop, cell, expected):
    assert words(shop("colour", cell)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Hooded", ("TRUE", "false"), ["hooded", "not hooded"]),
        ("has_lid", ("1", "0", "N/A"), ["lid", "no lid"]),
        ("isWaterproof", ("Y", "n"), ["waterproof", "not waterproof"]),
        ("closure", ("zip", "No"), ["zip", "no closure"]),
        ("heel", ("0", "1", "2"), ["0", "1", "2"]),
    ],
)
def test_yes_and_no_are_named_after_their_header(shop, header, cells, expected):
    assert words(shop(header, *cells)) == expected


@pytest.mark.parametrize(
    "spellings",
    [("gray", "grey"), ("v neck", "v-neck"), ("stripe", "stripes"), ("creme", "crème")],
)
def test_spellings_of_one_word_are_warned_of(shop, spellings):
    (message,) = problems(shop("style", *spellings, "plain"), "similar-words")
    assert "'{}', '{}'".format(*spellings) in message


def test_different_words_and_different_fields_are_not(shop):
    rows = ("1-2 cm,grey", "12 cm,green", "gray,red", "x,rod", "xs,a+", "s,a")
    assert not problems(shop("size,colour", *rows), "similar-words")


def test_a_column_of_values_that_mixes_fields_is_warned_of(shop):
    header = "Option1 Name,Option1 Value,Option2 Name,Option2 Value"
    rows = "Colour,red,Fit,slim", "Material,wool,fit,wide"
    dataset = shop(header, *rows, fields="Option1 Value,Option2 Value")
    (message,) = problems(dataset, "mixed-fields")
    assert message.startswith("'Option1 Value' mixes the fields 'colour', 'material'")


def test_a_json_record_is_not_a_label(shop):
    with pytest.raises(UserError, match="row 2: the label is a JSON record"):
        shop("colour", '"{""colour"": ""red""}"')
