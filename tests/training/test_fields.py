"""From a table with a column a field, to filled cells, an export and next week's model."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import czsl_core
from czsl_core.calibration.confidence import fill_threshold
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.predictor import Predictor
from czsl_core.publishing.onnx_export import export_onnx

FIELDS = ("Colour", "luck", "model", "kind")
COLUMNS = Columns(attribute="Colour,luck,model", object="kind")


@pytest.fixture(scope="module")
def catalogue(tiny_data):
    """The colour and the model can be seen. Luck cannot, and is mostly "red", as a colour is."""
    table, random = pd.read_csv(tiny_data), np.random.default_rng(0)
    return pd.DataFrame(
        {
            "image": [str(tiny_data.parent / name) for name in table.image],
            "kind": table.object,
            "Colour": table.attribute.mask(table.index % 7 == 0, ""),
            "luck": random.choice(["red", "bad"], len(table), p=[0.7, 0.3]),
            "model": table.attribute.map({"red": "warm", "yellow": "warm"}).fillna("cool"),
            "split": table.split.replace("val", "train"),
        }
    )


@pytest.fixture(scope="module")
def shop(catalogue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields") / "shop"
    czsl_core.train(catalogue, folder, columns=COLUMNS, backbone="tiny-siglip")
    return folder


def test_a_field_is_filled_only_if_it_can_be_seen(shop):
    fields = czsl_core.load(shop).model.record.fields
    assert 60 < fields["Colour"].photos < fields["kind"].photos <= 78  # A blank cell is unknown.
    assert fields["Colour"].filled_and_right > 50 and fields["kind"].filled_and_right > 50
    assert (fields["luck"].filled, fields["luck"].commonest) == (0, "red")
    assert "luck: right on" in (shop / "README.md").read_text()


def test_the_table_of_tags_agrees_with_evaluate_and_reads_back(czsl, shop, catalogue, tmp_path):
    test, out = catalogue[catalogue.split == "test"].reset_index(), tmp_path / "tags.csv"
    assert czsl("predict", *test.image, "--model", shop, "--csv", out).status == 0
    tags = pd.read_csv(out, dtype=str, keep_default_na=False)
    titles = "Colour", "luck", "model field", "kind"
    assert list(tags.columns[7:]) == [name + end for name in titles for end in ("", "_score")]
    assert set(tags.model) == {"shop"} and set(tags.luck) == {""} != set(tags.luck_score)

    figures = czsl_core.evaluate(shop, catalogue, columns=COLUMNS).to_dict()["fields"]
    labelled = test.Colour != ""
    filled = labelled & (tags.Colour != "")
    assert figures["Colour"]["filled"] == filled.sum() / labelled.sum() > 0.5
    assert figures["Colour"]["filled_accuracy"] == (tags.Colour == test.Colour)[filled].mean()
    assert figures["luck"]["commonest_accuracy"] == test.luck.value_counts(normalize=True).max()

    again = load_dataset(out, keep_whole=True)
    assert again.object_field == "kind" and again.groups["red"] == "Colour"


def test_a_foreign_photo_fills_nothing(shop):
    fields = czsl_core.load(shop).predict(Image.new("RGB", (32, 32), "white")).fields
    assert fields and not any(said.sure for said in fields.values())


def test_fields_are_picked_by_name(czsl, shop, catalogue, tmp_path):
    arguments = "predict", catalogue.image[0], "--csv", tmp_path / "tags.csv", "--fields"
    assert czsl(*arguments, "colour", "--model", shop).status == 0
    assert list(pd.read_csv(tmp_path / "tags.csv").columns[7:]) == ["Colour", "Colour_score"]
    refused = czsl(*arguments, "size", "--model", shop)
    assert refused.status and "no field 'size'" in refused.err and "luck" in refused.err


def test_the_threshold_is_the_lowest_that_keeps_nine_in_ten_with_room_to_spare():
    scores = np.linspace(1, 0.91, 100)
    # 30 answers need 27 + 2.70 right, and 31 need 27.9 + 2.75.
    assert fill_threshold(scores, np.arange(100) < 30) == scores[29]
    # 84 need 75.6 + 4.52, and 83 need 74.7 + 4.50.
    assert fill_threshold(scores, np.arange(100) < 80) == scores[82]
    assert fill_threshold(scores[:20], np.ones(20, dtype=bool)) > 1
    assert fill_threshold(np.full(100, 0.95), np.arange(100) < 50) > 1
    assert fill_threshold(scores / 2, np.ones(100, dtype=bool)) == 0.9


@pytest.mark.slow
def test_an_export_gives_the_answers_of_predict(shop, catalogue, tmp_path):
    model = czsl_core.load(shop)
    export_onnx(model, tmp_path)
    labels = json.loads((tmp_path / "labels.json").read_bytes())
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == labels and metadata["name"] == "shop"
    other = Predictor(model.model.with_calibration(temperature=3.0))
    assert metadata["version"] == model.model.record.version != other.model.record.version

    photos = [*map(Image.open, catalogue.image[::5]), Image.new("RGB", (32, 32), "white")]
    _, sure, values, scores, filled = session.run(None, {"image": np.stack(photos)})
    answers = [model.predict(photo, vocabulary="model") for photo in photos]
    assert sure.tolist() == [answer.sure for answer in answers] and 0 < sure.mean() < 1
    assert [field["name"] for field in labels["fields"]] == list(FIELDS)
    for at, field in enumerate(labels["fields"]):
        expected = [answer.fields[field["name"]] for answer in answers]
        assert [field["values"][word] for word in values[:, at]] == [e.value for e in expected]
        assert filled[:, at].tolist() == [each.sure for each in expected]
        np.testing.assert_allclose(scores[:, at], [each.score for each in expected], atol=1e-4)

    script = [sys.executable, tmp_path / "example.py", catalogue.image[5]]
    assert (
        f"Colour: {answers[1].fields['Colour'].value}" in subprocess.check_output(script).decode()
    )


def test_a_few_validation_photos_do_not_leave_every_field_empty(catalogue, tmp_path):
    table = catalogue.assign(split=np.where(catalogue.index % 8, "train", "val"))
    model = czsl_core.train(table, tmp_path, columns=COLUMNS, backbone="tiny-siglip")
    assert model.model.record.fields["kind"].filled > 6


def test_an_added_word_joins_its_own_column(shop, catalogue, tmp_path):
    added = catalogue[catalogue.split == "test"][:6].assign(split="train").reset_index(drop=True)
    added.loc[0, "luck"] = "purple"
    grown = czsl_core.train(added, tmp_path / "grown", start_from=shop, columns=COLUMNS)
    assert grown.model.record.groups["purple"] == "luck"
    with pytest.raises(czsl_core.UserError, match="no field 'size'"):
        columns = Columns(attribute="Colour,size", object="kind")
        czsl_core.train(added.assign(size="big"), tmp_path / "x", start_from=shop, columns=columns)
    # What it inherited of its parent's answers would show no difference, whatever it broke.
    learned = catalogue[catalogue.split == "train"]
    with pytest.raises(czsl_core.UserError, match="evaluate it on other photos"):
        czsl_core.evaluate(grown, learned, columns=COLUMNS, compare_with=[shop])
