"""`czsl predict --data`, which fills a user's own table, and `--groups`, which needs no labels."""

import csv
import json
import shutil

import pandas as pd
import pytest

import czsl_core
from czsl_core.data.loading import Columns, load_dataset

SHOP = """SKU,Photo,Colour,object,warm,price,note
007,red-fence-6.png,,,,-5,=1+1
008,blue-fence-6.png,Purple,Fence,No,1.50,"two, words"
009,,,,,,no photo
010,missing.png,,Net,,,
011,blue-net-6.png;red-fence-6.png,NULL,,,,
012,red-net-6.png,RED,Net,Yes,,
"""


@pytest.fixture(scope="module")
def model(tiny_data, tmp_path_factory):
    rows = pd.read_csv(tiny_data).query("split == 'train'").rename(columns={"attribute": "colour"})
    rows["warm"] = rows.colour.isin(["red", "yellow"]).map({True: "yes", False: "no"})
    columns = Columns(attribute="colour,warm", photo_folder=tiny_data.parent)
    folder = tmp_path_factory.mktemp("filling") / "model"
    czsl_core.train(rows, folder, columns=columns, backbone="tiny-siglip")
    return folder


@pytest.fixture
def table(tiny_data, tmp_path):
    folder = shutil.copytree(tiny_data.parent, tmp_path / "shop")
    (folder / "shop.csv").write_text(SHOP)
    return folder / "shop.csv"


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_only_blank_cells_are_filled_and_they_are_marked(czsl, model, table):
    out = table.with_name("filled.csv")
    ran = czsl("predict", "--data", table, "--csv", out, "--model", model)
    assert ran.status == 1 and "missing.png" in ran.err and "Filled 6 of 11 blank cells" in ran.err
    rows = read(out)
    assert [list(row.values())[:7] for row in rows] == [
        ["007", "red-fence-6.png", "RED", "Fence", "Yes", "-5", "'=1+1"],
        ["008", "blue-fence-6.png", "Purple", "Fence", "No", "1.50", "two, words"],
        ["009", "", "", "", "", "", "no photo"],
        ["010", "missing.png", "", "Net", "", "", ""],
        ["011", "blue-net-6.png;red-fence-6.png", "blue", "Net", "No", "", ""],
        ["012", "red-net-6.png", "RED", "Net", "Yes", "", ""],
    ]
    every = "Colour;warm;object"
    assert [row["czsl_filled"] for row in rows] == [every, "", "", "", every, ""]
    assert [bool(row["czsl_error"]) for row in rows] == [False, False, True, True, False, False]
    assert rows[1]["Colour_guess"] == "blue" and float(rows[1]["Colour_score"]) > 0.5

    # Filling it again, in place, changes nothing and keeps the earlier file.
    czsl("predict", "--data", out, "--csv", out, "--model", model)
    assert read(out) == rows == read(out.with_name("filled.csv.1.bak"))


def test_a_field_that_the_table_lacks_gets_a_column(czsl, model, table):
    table.write_text("file\nred-fence-6.png\n")
    assert czsl("predict", "--data", table, "--csv", table, "--model", model).status == 0
    (row,) = read(table)
    assert (row["colour"], row["warm"], row["object"]) == ("red", "yes", "fence")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sku,shot\n1,red-fence-6.png", "--image-column"),
        ("image,colour,colour_score\nred-fence-6.png,,5 stars", "'colour_score', which filling"),
        ("image,colour\nred-fence-6.png,red,wool", "more cells than its header in row 2"),
        ("image,colour\nnowhere.png,", "--photo-folder"),
    ],
)
def test_a_table_that_cannot_be_filled_is_refused_with_the_cause(czsl, model, table, text, cause):
    table.write_text(text)
    ran = czsl("predict", "--data", table, "--csv", table, "--model", model)
    assert ran.status and cause in ran.err and table.read_text() == text


def test_a_guess_is_not_read_back_even_in_a_column_called_object(czsl, model, table):
    photos, out = [table.with_name(f"red-{o}-6.png") for o in ("fence", "net")], table
    czsl("predict", *photos, "--csv", out, "--model", model)
    tags = pd.read_csv(out, dtype=str)
    tags.loc[0, ["object field", "warm"]] = ""
    tags.to_csv(out, index=False)
    for columns in (None, Columns(attribute="colour,warm")):
        again = load_dataset(out, columns=columns, keep_whole=True)
        assert again.object_field == "object"
        assert [s.pair for s in again.samples] == [("red", ""), ("red", "net"), ("warm", "net")]


@pytest.mark.parametrize("trained", [False, True])
def test_typed_groups_are_answered_in_the_users_own_fields(czsl, model, table, trained):
    chosen = (
        ["--model", model] if trained else ["--model", "zero-shot", "--backbone", "tiny-siglip"]
    )
    groups = {"Main_tone": ["red", "teal"], "pattern": ["solid", "striped", "plaid"]}
    typed = [f"{name}={','.join(values)}" for name, values in groups.items()]
    objects = ",".join(f"item{number}" for number in range(60))  # Enough to need a shortlist.
    ran = czsl(
        "predict", table.with_name("red-net-6.png"), *chosen, "--objects", objects,
        "--csv", table, "--json", "--min-score", 0, "--groups", *typed,
    )  # fmt: skip
    answer, (row,) = json.loads(ran.out), read(table)
    assert {each["name"].split()[0] for each in answer["attributes"]} == {
        *groups["Main_tone"],
        *groups["pattern"],
    }
    for name, values in groups.items():
        assert row[f"{name}_guess"] == answer["fields"][name]["value"] in values
        assert float(row[f"{name}_score"]) >= 1 / len(values)


def test_typed_attributes_that_no_field_has_are_refused(czsl, model, table):
    photo = table.with_name("red-net-6.png")
    ran = czsl("predict", photo, "--model", model, "--attributes", "red,teal", "--fields", "colour")
    assert ran.status and "teal" in ran.err and "--groups" in ran.err
