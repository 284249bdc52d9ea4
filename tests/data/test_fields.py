"""A column a field, and later sources that correct earlier ones."""

import json
import shutil

import pytest

from czsl_core.data.loading import Columns, load_dataset
from czsl_core.errors import UserError

FIELDS = Columns(attribute="colour, upper,lining", object="category")
SHOP = """image,Category,colour,upper,lining
1.png,boot,black,leather,wool
2.png,clog,red;white,suede,leather
3.png,boot,,suede,
4.png,boot,,,
5.png,,red,suede,wool
"""


@pytest.fixture
def shop(photo, table):
    for number in range(1, 7):
        photo(f"{number}.png")
    return table(SHOP, "shop.csv")


def labels(dataset, name):
    return {" ".join(s.pair).strip() for s in dataset.samples if s.path.name == name}


def test_each_column_is_a_group_and_a_word_in_two_is_two_attributes(shop):
    dataset = load_dataset(shop, columns=FIELDS, keep_whole=True)
    assert labels(dataset, "1.png") == {"black boot", "leather (upper) boot", "wool boot"}
    assert labels(dataset, "3.png") == {"suede boot"}
    assert dataset.groups == {
        **dict.fromkeys(["black", "red", "white"], "colour"),
        **dict.fromkeys(["leather (upper)", "suede"], "upper"),
        **dict.fromkeys(["leather (lining)", "wool"], "lining"),
    }
    assert dataset.vocabulary.group_of == dataset.groups
    assert dataset.object_field == "Category"
    assert load_dataset(shop, columns=FIELDS).groups == dataset.groups


def test_a_blank_cell_is_unknown_in_every_column(shop):
    dataset = load_dataset(shop, columns=FIELDS, keep_whole=True)
    photos = {photo.path.name: photo for photo in dataset.photos("train")}
    assert photos["4.png"].labels == (("", "boot"),) and not dataset.problems
    assert photos["5.png"].labels == (("red", ""), ("suede", ""), ("wool", ""))
    assert photos["5.png"].pairs == () and dataset.vocabulary.objects == ("boot", "clog")


def test_the_fields_keep_the_order_in_which_they_were_named(shop):
    columns = Columns(attribute="Lining,colour", object="category")
    assert load_dataset(shop, columns=columns).fields == ("lining", "colour")


def test_a_later_table_fills_in_an_unknown_word_and_replaces_nothing(shop, table):
    later = table("image,category,colour,upper\n4.png,,red,\n5.png,clog,,")
    dataset = load_dataset([shop, later], columns=FIELDS, keep_whole=True)
    assert labels(dataset, "4.png") == {"red boot"}
    assert labels(dataset, "5.png") == {"red clog", "suede clog", "wool clog"}
    assert not any("Replaced" in note for note in dataset.notes)


def test_a_table_with_no_attribute_column_is_shown_the_flags(czsl, shop, table):
    path = table(
        "sku,image,type,main colour,fit,price\na,1.png,cap,red,slim,5\nb,2.png,cap,red,slim,5"
    )
    refused = czsl("inspect", "--data", path)
    assert "'sku', 'image', 'type', 'main colour', 'fit', 'price'" in refused.err
    assert "--attribute-column 'main colour,fit' --object-column type" in refused.err


@pytest.mark.parametrize("title", ["colour", "colour, main"])
def test_one_column_is_no_field_whatever_its_name(shop, table, title):
    path = table(f'image,object,"{title}",main\n1.png,boot,black,x')
    dataset = load_dataset(path, columns=Columns(attribute=title))
    assert (labels(dataset, "1.png"), dataset.groups) == ({"black boot"}, {})
    assert dataset.object_field == ""


def test_a_misspelled_field_is_refused(shop):
    with pytest.raises(UserError, match="no 'linning' column"):
        load_dataset(shop, columns=Columns(attribute="colour,linning", object="category"))


def test_words_take_a_models_spellings(shop, table):
    known = load_dataset(shop, columns=FIELDS).groups
    other = table("image,category,colour,upper,lining\n6.png,boot,red,wool,leather;wool")
    dataset = load_dataset(other, columns=FIELDS).spelled_as(known)
    assert set(dataset.groups) == {"red", "wool (upper)", "leather (lining)", "wool"}
    assert {sample.attribute for sample in dataset.samples} == set(dataset.groups)


@pytest.mark.parametrize("objects", ["kind", "category"])
def test_our_predictions_are_read_by_their_fields(shop, table, objects):
    path = table(
        "image,attribute,object,score,sure,model,error,"
        f"colour,colour_score,upper,upper_score,{objects},{objects}_score\n"
        "1.png,black,boot,0.5,true,m,,blue,0.9,suede,0.8,clog,0.9\n"
        "2.png,red,clog,0.5,true,m,,,0.2,leather (upper),0.8,clog,0.9\n"
        "3.png,red,boot,0.5,true,m,,red,0.9,,0.3,boot,0.9\n"
    )
    dataset = load_dataset(path, keep_whole=True)
    assert labels(dataset, "1.png") == {"blue clog", "suede clog"}
    assert labels(dataset, "2.png") == {"leather clog"}
    assert (set(dataset.groups.values()), dataset.object_field) == ({"colour", "upper"}, objects)


def test_a_later_source_replaces_only_the_fields_that_it_fills(tmp_path, shop, table):
    shutil.copy(tmp_path / "1.png", tmp_path / "copy.png")
    later = table("image,category,Colour\ncopy.png,boot,brown\n2.png,sandal,red\n6.png,boot,red")
    dataset = load_dataset([shop, later], columns=FIELDS, keep_whole=True)
    assert labels(dataset, "1.png") == {"brown boot", "leather (upper) boot", "wool boot"}
    assert labels(dataset, "2.png") == {"red sandal", "suede sandal", "leather (lining) sandal"}
    assert dataset.groups["brown"] == "colour" and "black" not in dataset.groups
    assert dataset.notes[-1] == "labels.csv: Replaced 5 earlier labels of 2 photos."
    # Sources are balanced in training, which must not repeat a few corrections all epoch.
    assert {s.path.name for s in dataset.samples if s.source == "labels.csv"} == {"6.png"}


def test_a_later_table_may_have_the_usual_columns(shop, table):
    later = table("image,attribute,object\n1.png,red,boot")
    dataset = load_dataset([shop, later], columns=FIELDS)
    assert labels(dataset, "1.png") == {"red boot", "leather (upper) boot", "wool boot"}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (None, {"blue coat", "wet coat"}),
        (
            {"black": "colour", "blue": "colour", "long": "fit"},
            {"blue coat", "wet coat", "long coat"},
        ),
    ],
)
def test_with_no_fields_it_replaces_every_label_or_those_of_its_groups(
    shop, table, groups, expected
):
    first = table(
        "image,attribute,object\n1.png,black,coat\n1.png,long,coat\n2.png,red,cap", "a.csv"
    )
    later = table("image,attribute,object\n1.png,blue,coat\n1.png,wet,coat", "b.csv")
    dataset = load_dataset([first, later], groups=groups)
    assert (labels(dataset, "1.png"), labels(dataset, "2.png")) == (expected, {"red cap"})


def test_a_corrected_test_photo_stays_a_test_photo(czsl, shop, table):
    header = "image,attribute,object,split\n"
    first = table(header + "1.png,red,cap,train\n2.png,red,cap,val\n3.png,old,cap,test", "a.csv")
    later = table("image,attribute,object\n3.png,new,cap", "b.csv")
    found = json.loads(czsl("inspect", "--data", first, later, "--json").out)
    tested = [cell["attribute"] for cell in found["grid"] if cell["test"]]
    assert (found["images"], tested, found["split_was_made"]) == (3, ["new"], False)
    assert found["notes"] == ["b.csv: Replaced 1 earlier label of 1 photo."]


def test_a_correction_with_blank_cells_keeps_the_earlier_words_there(shop, table):
    later = table("image,category,colour,upper\n1.png,,brown,leather\n2.png,sandal,,\n6.png,,red,")
    dataset = load_dataset([shop, later], columns=FIELDS, keep_whole=True)
    assert labels(dataset, "1.png") == {"brown boot", "leather (upper) boot", "wool boot"}
    assert {label.split()[-1] for label in labels(dataset, "2.png")} == {"sandal"}
    assert len(labels(dataset, "2.png")) == 4 and labels(dataset, "6.png") == {"red"}


def test_corrections_to_new_objects_are_still_objects_and_the_unread_column_is_named(shop, table):
    path = table(
        "image,attribute,object,score,sure,model,error,colour,colour_score,kind,kind_score\n"
        "1.png,black,boot,0.5,true,m,,black,0.9,boot,0.9\n"
        "2.png,red,boot,0.5,true,m,,red,0.9,clog,0.9\n"
        "3.png,red,boot,0.5,true,m,,red,0.9,mule,0.9\n"
    )
    dataset = load_dataset(path, keep_whole=True)
    assert labels(dataset, "3.png") == {"red mule"}
    assert "'object' and 'kind' differ in row 3, 4" in " ".join(dataset.notes)
