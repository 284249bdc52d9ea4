"""From a table with a column a field, to filled cells, an export and next week's model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import czsl_core
from czsl_core.backbones.activations import Activations, View
from czsl_core.calibration.fields import fill_threshold
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.evaluation.report import write_report
from czsl_core.heatmaps import explain
from czsl_core.predictor import Predictor
from czsl_core.publishing.onnx_export import export_onnx
from czsl_core.tasks.folds import deal_combinations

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
    assert list(tags.columns[7:]) == [
        name + end for name in titles for end in ("", "_score", "_guess")
    ]
    assert set(tags.model) == {"shop"} and set(tags.luck) == {""} != set(tags.luck_score)

    figures = czsl_core.evaluate(shop, catalogue, columns=COLUMNS).to_dict()["fields"]
    labelled = test.Colour != ""
    filled = labelled & (tags.Colour != "")
    assert figures["Colour"]["filled"] == filled.sum() / labelled.sum() > 0.5
    assert figures["Colour"]["filled_accuracy"] == (tags.Colour == test.Colour)[filled].mean()
    assert figures["luck"]["commonest_accuracy"] == test.luck.value_counts(normalize=True).max()

    again = load_dataset(out, keep_whole=True)
    assert again.object_field == "kind" and again.groups["red"] == "Colour"
    assert set(tags.luck_guess) <= {"red", "bad"} and "luck" not in again.groups.values()


def test_a_foreign_photo_has_a_guess_in_every_field_and_fills_none(shop):
    fields = czsl_core.load(shop).predict(Image.new("RGB", (32, 32), "white")).fields
    assert list(fields) == list(FIELDS) and not any(said.sure for said in fields.values())


def test_fields_are_picked_by_name(czsl, shop, catalogue, tmp_path):
    arguments = "predict", catalogue.image[0], "--csv", tmp_path / "tags.csv", "--fields"
    assert czsl(*arguments, "colour", "--model", shop).status == 0
    assert list(pd.read_csv(tmp_path / "tags.csv").columns[7:]) == [
        "Colour",
        "Colour_score",
        "Colour_guess",
    ]
    refused = czsl(*arguments, "size", "--model", shop)
    assert refused.status and "no field 'size'" in refused.err and "luck" in refused.err


def test_the_threshold_of_calibrated_scores_is_where_their_mean_is_nine_in_ten():
    random = np.random.default_rng(0)
    scores = random.uniform(0.3, 1, 5_000)
    right = random.random(5_000) < scores
    assert fill_threshold(scores, right) == pytest.approx(0.8, abs=0.02)
    # There is no floor: scores that understate the chance of being right fill the same answers.
    assert fill_threshold(scores / 2, right) == pytest.approx(0.4, abs=0.05)


def test_a_field_is_filled_always_or_never_where_its_scores_tell_nothing():
    scores = np.linspace(0.2, 0.99, 100)
    assert fill_threshold(scores, np.ones(100, dtype=bool)) == 0.2
    assert fill_threshold(scores, np.arange(100) % 2 == 0) > 1
    assert fill_threshold(scores[:9], np.ones(9, dtype=bool)) > 1


def test_min_score_replaces_every_fields_threshold(shop, catalogue):
    model, test = czsl_core.load(shop), catalogue[catalogue.split == "test"]
    said = [answer.fields["luck"] for _, answer in model.predict_many(test.image, min_score=0.6)]
    tally = czsl_core.evaluate(shop, catalogue, columns=COLUMNS, min_score=0.6).fields["luck"]
    assert 0 < sum(each.sure for each in said) == tally.filled < len(test)
    assert all(each.score >= 0.6 for each in said if each.sure)


def test_the_best_pair_is_of_the_first_named_field_even_if_it_is_unseen(shop, catalogue, tmp_path):
    test = catalogue[catalogue.image.str.contains("red-ladder|yellow-net")]
    assert set(test.split) == {"test"}
    pairs = [answer.pairs[0] for _, answer in czsl_core.load(shop).predict_many(test.image)]
    assert [(p.name, p.seen) for p in pairs] == [("red (colour) ladder", False)] * 3 + [
        ("yellow net", False)
    ] * 3
    columns = Columns(attribute="model,Colour", object="kind")
    other = czsl_core.train(catalogue, tmp_path, columns=columns, backbone="tiny-siglip")
    assert {a.pairs[0].attribute for _, a in other.predict_many(test.image)} == {"warm"}


def test_rows_with_no_object_teach_their_fields(catalogue, tmp_path):
    table = catalogue.assign(kind=catalogue.kind.mask(catalogue.image.str.contains("/green"), ""))
    model = czsl_core.train(table, tmp_path, columns=COLUMNS, backbone="tiny-siglip")
    assert model.model.record.training_photos == 78
    fields = czsl_core.evaluate(model, table, columns=COLUMNS).fields
    assert fields["Colour"].values["green"].recall == 1
    assert fields["kind"].photos == ((table.split == "test") & (table.kind != "")).sum() < 18


def test_a_field_with_several_values_predicts_several(catalogue, tmp_path):
    table = catalogue.assign(model=catalogue.model.replace("warm", "warm;bright"))
    model = czsl_core.train(table, tmp_path, columns=COLUMNS, backbone="tiny-siglip")
    test = table[table.split == "test"].drop_duplicates("model")
    filled = [set(answer.fields["model"].filled) for _, answer in model.predict_many(test.image)]
    assert filled == [set(cell.split(";")) for cell in test.model] and len(filled) == 2


def test_folds_hold_out_each_photo_once_and_withhold_half_by_combination(catalogue):
    table = catalogue.assign(Colour=catalogue.image.str.extract(r"(\w+)-\w+-\d.png")[0])
    data = load_dataset(table, columns=COLUMNS, keep_whole=True)
    held, unseen = [], 0
    for fold in deal_combinations(data, 0, withheld_share=0.5, max_photos=1_000):
        held += [photo.path for photo in fold.photos("val")]
        unseen += sum(photo.pairs[0] not in fold.pairs("train") for photo in fold.photos("val"))
        assert fold.words("train") == data.words("train")
    assert sorted(held) == sorted(photo.path for photo in data.photos("train"))
    assert unseen == 3 + 3 + 5 * 6  # The rarest combinations that fit in half of the 78 photos.


def test_only_a_sample_of_the_photos_has_its_tokens_cached(catalogue, tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    options = {"method": "field-queries", "query_photos": 12, "backbone": "tiny-siglip"}
    model = czsl_core.train(catalogue, tmp_path / "model", columns=COLUMNS, **options).model
    paths = [*map(Path, catalogue.image[catalogue.split == "train"])]
    tokens = Activations.for_scoring(model.backbone, paths, model.method.reads)
    cached = len(paths) - len(tokens.missing([*map(View, range(len(paths)))]))
    assert 12 <= cached <= 36 and model.record.fields["Colour"].accuracy > 0.9


def test_each_field_has_a_map_of_its_own(shop, catalogue):
    maps = explain(czsl_core.load(shop), catalogue.image[0], ("blue", "board")).fields
    assert list(maps) == list(FIELDS)
    np.testing.assert_allclose([each.sum() for each in maps.values()], 1, atol=1e-5)
    # The colour is in the upper half of these photos, and the kind in the lower.
    assert maps["Colour"][:2].sum() > maps["kind"][:2].sum()


def test_a_pair_counts_only_if_its_own_field_is_right(czsl, shop, catalogue, tmp_path):
    test = catalogue[catalogue.split == "test"].assign(model="odd")
    result = czsl_core.evaluate(shop, test, columns=COLUMNS, compare_with=["zero-shot"])
    assert {each.correct for each in result.by_pair() if each.pair[0] == "odd"} == {0}
    odd = result.to_dict()["fields"]["model"]["values"]["odd"]
    assert odd["recall"] == 0 and set(odd["taken_for"]) == {"warm", "cool"}
    assert {c.field for c in write_report(result, tmp_path).confusions} <= {"model", "luck"}
    differences, (rival,) = result.comparisons[0].fields, result.rivals
    assert {name: each.difference for name, each in differences.items()} == pytest.approx(
        {name: result.fields[name].accuracy - rival.fields[name].accuracy for name in FIELDS}
    )
    assert differences["kind"].difference > 0.3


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


@pytest.mark.parametrize(
    ("field", "value", "photos"), [("Colour", "blue", "/blue"), ("kind", "net", "-net-")]
)
def test_an_added_value_wins_its_photos_and_changes_no_other_field(
    catalogue, tmp_path, field, value, photos
):
    is_new, is_test = catalogue.image.str.contains(photos), catalogue.split == "test"
    base = czsl_core.train(
        catalogue[~is_new], tmp_path / "base", columns=COLUMNS, backbone="tiny-siglip"
    )
    added = catalogue[is_new & ~is_test].assign(kind="", Colour="", luck="", model="")
    added[field] = value
    grown = czsl_core.train(
        added, tmp_path / "grown", start_from=tmp_path / "base", columns=COLUMNS
    )
    for photo, shows_it in zip(catalogue.image[is_test], is_new[is_test], strict=True):
        before, after = base.predict(photo).fields, grown.predict(photo).fields
        assert after[field].value == (value if shows_it else before[field].value)
        for name in set(FIELDS) - {field}:
            assert after[name].value == before[name].value
            assert after[name].score == pytest.approx(before[name].score, abs=1e-3)
    assert "--attribute-column Colour,luck,model --object-column kind" in grown.summary()[-1]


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
