"""Features in combination: `predict`, `scores`, `evaluate` and an export must all agree."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

import czsl_core
from czsl_core.data.loading import Columns
from czsl_core.errors import UserError
from czsl_core.predictor import Predictor
from czsl_core.publishing.onnx_export import export_onnx

FIXTURES = Path(__file__).parent / "fixtures" / "format-2"
TINY = {"backbone": "tiny-siglip", "precision": "fp32"}
NETWORK = {"epochs": 2, "width": 16}
PHOTOS = [FIXTURES / "photos" / f"1-{number}.png" for number in range(6)]
MODELS = [
    *(("pairs", method) for method in ("few-shot", "linear-probe", "field-queries", "cams", "cds")),
    *(("products", method) for method in ("few-shot", "baseline")),
    *(("fields", method) for method in ("auto", "linear-probe", "cams")),
    ("general", "baseline"),
]
MANY_OBJECTS = ["cup", "sku-900", *(f"item{number}" for number in range(90))]
VOCABULARIES = [
    {},
    {"vocabulary": "model"},
    {"vocabulary": "broad"},
    {"attributes": "red, lot-90, wet", "objects": "cup, sku-900, zeppelin"},
    {"attributes": "red, lot-90, wet", "objects": MANY_OBJECTS},
    {"groups": ["colour=red,teal", "state=wet,dry,lot-90"], "objects": MANY_OBJECTS},
]
FILTERS = [{}, {"filter": "none"}, {"filter": "known"}, {"filter": "similarity", "low": 0.5}]


def table(task):
    rows = pd.read_csv(FIXTURES / "whole.csv")
    rows["image"] = [str(FIXTURES / name) for name in rows.image]
    if task == "products":
        return rows.assign(attribute=rows.attribute + "-" + rows.object, object=rows.index // 3)
    if task == "fields":
        return rows.assign(size=np.where(rows.object == "cup", "small", "large"))
    return rows.assign(split=["train", "train", "val"] * 7) if task == "general" else rows


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    """`model_of(task, method, added)`, where `added` adds a product with `--from`."""
    root = tmp_path_factory.mktemp("combinations")

    @cache
    def train(task, method, added):
        folder = root / f"{task}-{method}"
        columns = Columns(attribute="attribute,size") if task == "fields" else None
        if added:
            train(task, method, False)
            photos = [str(FIXTURES / "photos" / f"1-{number}.png") for number in (6, 7, 8)]
            product = {"image": photos, "attribute": "lot-90", "object": "sku-900"}
            rows = pd.DataFrame(product | ({"size": "small"} if columns else {}))
            return czsl_core.train(rows, f"{folder}-added", start_from=folder, columns=columns)
        options = NETWORK if method in ("cams", "cds") else {}
        options = options | ({"preset": "general", "epochs": 1} if task == "general" else {})
        return czsl_core.train(
            table(task), folder, method=method, columns=columns, **TINY, **options
        )

    return train


@cache
def with_adaptation(model, adapted=True):
    """The model after `adapt`, if that is asked for. A catalogue's cannot adapt."""
    is_possible = model.model.record.task != "fields"
    return model.adapt(FIXTURES / "photos") if adapted and is_possible else model


def rejecting_every_photo(model):
    """The model, for which every photo is out of distribution."""
    return Predictor(model.model.with_calibration(min_object_margin=99, ood_distance_factor=0))


def scores_of(prediction):
    return {pair.name: pair.score for pair in prediction.pairs}


@pytest.mark.parametrize(("task", "method"), MODELS)
def test_the_task_is_chosen_from_the_data_and_kept_by_from(model_of, task, method):
    stored = {model_of(task, method, added).model.record.task for added in (False, True)}
    assert stored == {"pairs" if task == "products" else task}


@settings(max_examples=60)
@given(
    st.sampled_from(MODELS),
    st.booleans(),
    st.booleans(),
    st.sampled_from(VOCABULARIES),
    st.sampled_from([*FILTERS, {"filter": "frequency"}]),
    st.sampled_from([1, 5, 50]),
)
def test_a_photos_scores_depend_on_nothing_but_the_request(
    model_of, kind, added, adapted, words, filter, top_k
):
    model, options = with_adaptation(model_of(*kind, added), adapted), words | filter
    try:
        alone = model.predict(PHOTOS[0], 3, **options)
    except UserError:  # The filter keeps none of these pairs, or needs an adapted model.
        assume(False)
    (_, in_batch), *_ = model.predict_many(PHOTOS[:3], top_k, **options)
    shared = list(scores_of(alone))[:top_k]
    assert list(scores_of(in_batch))[:3] == shared and in_batch.sure == alone.sure
    expected = pytest.approx([scores_of(alone)[name] for name in shared], abs=1e-4)
    assert [scores_of(in_batch)[name] for name in shared] == expected
    if words or alone.vocabulary == "model":
        assert model.scores(PHOTOS[:2], **options).iloc[0][shared].tolist() == expected


@settings(max_examples=30)
@given(st.sampled_from(MODELS), st.booleans(), st.booleans(), st.sampled_from(FILTERS))
def test_evaluate_counts_the_predictions_of_predict(model_of, kind, added, adapted, filter):
    model = with_adaptation(model_of(*kind, added), adapted)
    attribute, object_ = min(model.model.record.seen_pairs)
    rows = pd.DataFrame({"image": map(str, PHOTOS), "attribute": attribute, "object": object_})
    result = czsl_core.evaluate(model, rows, split="all", world="open", **filter)
    assert len(result.answers) == len(PHOTOS)
    for answer in result.answers:
        prediction = model.predict(answer.path, **filter)
        best = prediction.pairs[0]
        assert (answer.pair, answer.sure) == ((best.attribute, best.object), prediction.sure)
        assert answer.score == pytest.approx(best.score, abs=0.01)  # The cache holds float16.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "method", "words"),
    [
        ("pairs", "cams", {"attributes": "red, lot-90, wet", "objects": "cup, sku-900"}),
        ("products", "baseline", {}),
        ("fields", "auto", {}),
        ("general", "baseline", {}),
    ],
)
def test_an_export_gives_the_predictions_of_predict(model_of, task, method, words, tmp_path):
    model = with_adaptation(model_of(task, method, True))
    export_onnx(model, tmp_path, **words)
    photos = [*PHOTOS[:3], FIXTURES / "photos/1-7.png"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    scores, sure = session.run(["scores", "sure"], {"image": np.stack([*map(Image.open, photos)])})
    expected = model.scores(photos, **words)
    pairs = json.loads((tmp_path / "labels.json").read_bytes())["pairs"]
    assert [*map(" ".join, pairs)] == list(expected.columns)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    predictions = model.predict_many(photos, vocabulary="model", **words)
    assert sure.tolist() == [prediction.sure for _, prediction in predictions]


@pytest.mark.parametrize("words", VOCABULARIES[:4], ids=str)
@pytest.mark.parametrize("filter", [{}, {"filter": "none"}], ids=str)
def test_a_share_of_zero_leaves_only_seen_pairs(model_of, words, filter):
    model, unfamiliar = rejecting_every_photo(model_of("pairs", "few-shot", False)), PHOTOS[0]
    assert model.predict(unfamiliar).vocabulary == "broad"
    pairs = model.predict(unfamiliar, 99, new_pairs=0, **words, **filter).pairs
    assert all(pair.seen for pair in pairs)


def test_from_starts_from_the_prior_before_adaptation(model_of, tmp_path):
    expected = model_of("pairs", "few-shot", True).scores(PHOTOS)
    model_of("pairs", "few-shot", False).adapt(FIXTURES / "photos", tmp_path / "adapted")
    photos = [str(FIXTURES / "photos" / f"1-{number}.png") for number in (6, 7, 8)]
    rows = pd.DataFrame({"image": photos, "attribute": "lot-90", "object": "sku-900"})
    grown = czsl_core.train(rows, tmp_path / "grown", start_from=tmp_path / "adapted")
    assert grown.model.record.adaptation is None
    pd.testing.assert_frame_equal(grown.scores(PHOTOS), expected)


def test_a_model_trained_for_seen_pairs_predicts_no_other(tmp_path):
    model = czsl_core.train(table("pairs"), tmp_path, new_pairs=0, **TINY)
    prediction = rejecting_every_photo(model).predict(PHOTOS[0], 99)
    assert all(pair.seen for pair in prediction.pairs) and not prediction.sure


def test_a_catalogues_own_table_has_its_fields_under_the_known_filter(model_of):
    model, columns = model_of("fields", "auto", False), Columns(attribute="attribute,size")
    usual, known = (
        czsl_core.evaluate(model, table("fields"), columns=columns, filter=kind).to_dict()
        for kind in ("auto", "known")
    )
    assert known.keys() == usual.keys() and known["fields"].keys() == usual["fields"].keys()
    assert known["images"] == usual["images"] and known["sure"] == pytest.approx(
        usual["sure"], abs=0.1
    )
