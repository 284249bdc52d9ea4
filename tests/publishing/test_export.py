"""An exported model against `predict`."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import czsl_core
from czsl_core.data.images import load_photo
from czsl_core.errors import UserError
from czsl_core.predictor import Predictor
from czsl_core.publishing.export_folder import check_free, write_export
from czsl_core.publishing.onnx_example import read_rgb
from czsl_core.publishing.onnx_export import export_onnx

CLIP_WITH_LORA = {"backbone": "tiny-clip", "lora_rank": 2}


@pytest.fixture
def photos(tiny_data):
    names = "blue-net-1.png", "red-ladder-0.png", "green-board-2.png"
    return [tiny_data.with_name(name) for name in names]


def assert_same_scores(folder, expected, photos, tolerance):
    pairs = json.loads((folder / "labels.json").read_bytes())["pairs"]
    assert [" ".join(pair) for pair in pairs] == list(expected.columns)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (scores,) = session.run(["scores"], {"image": np.stack([Image.open(p) for p in photos])})
    np.testing.assert_allclose(scores, expected, atol=tolerance)
    assert np.ptp(scores, axis=0).max() > 3 * tolerance


# Tracing takes seconds, so these stand for the rest: the other methods are parts of CAMS.
@pytest.mark.slow
@pytest.mark.parametrize(("method", "settings"), [("cds", {}), ("cams", {"words": "composed"})])
def test_it_gives_the_scores_of_predict(trained, photos, tmp_path, method, settings):
    predictor = czsl_core.load(trained(method, **settings))
    export_onnx(predictor, tmp_path)
    check_free(tmp_path)  # It can be exported again.
    assert_same_scores(tmp_path, predictor.scores(photos), photos, 1e-4)
    assert (
        str(Path(czsl_core.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()
    )


@pytest.mark.slow
def test_a_model_of_ones_own_photos_exports_with_its_classifier(tiny_data, photos, tmp_path):
    table = pd.read_csv(tiny_data).drop(columns="split")
    table["image"] = [tiny_data.with_name(name) for name in table.image]
    czsl_core.train(table[7:], tmp_path / "base", backbone="tiny-siglip", method="few-shot")
    grown = czsl_core.train(table[:7], tmp_path / "grown", start_from=tmp_path / "base")
    soft = Predictor(grown.model.with_calibration(temperature=5.0))
    export_onnx(soft, tmp_path / "out")
    assert_same_scores(tmp_path / "out", soft.scores(photos), photos, 1e-4)


@pytest.mark.slow
def test_a_blended_model_exports_with_its_added_words(photos, tmp_path):
    stored = czsl_core.load(Path(__file__).parents[1] / "fixtures/format-2/from-classifier-blend")
    model = Predictor(stored.model.with_record(added_objects=("teapot",)))
    export_onnx(model, tmp_path)
    assert_same_scores(tmp_path, model.scores(photos), photos, 1e-4)


@pytest.mark.slow
def test_int8_is_close_and_its_example_needs_no_torch(czsl, trained, photos, tmp_path):
    folder, out = trained("cams", **CLIP_WITH_LORA), tmp_path / "out"
    words = {"attributes": "red,blue,green,café"}
    options = "--model", folder, "--out", out, "--attributes", words["attributes"]
    assert czsl("export", *options, "--int8").status == 0
    predictor = czsl_core.load(folder)
    assert_same_scores(out, predictor.scores(photos, **words), photos, 0.05)
    nodes = onnx.load(out / "model.onnx").graph.node[0].attribute[0].g.node
    # A block has four products. Three frozen ones score the new word, beside the two with LoRA.
    assert sum(node.op_type == "MatMulInteger" for node in nodes) == (3 + 2) * 4

    wide = Image.new("RGB", (96, 32), "yellow")
    wide.paste(Image.open(photos[0]), (32, 0))
    for blocked in ("torch", "czsl_core"):
        (out / f"{blocked}.py").write_text("raise ImportError")

    def example(photo):
        photo.save(file := tmp_path / "photo.png")
        return subprocess.check_output([sys.executable, out / "example.py", file], text=True)

    best = predictor.predict(photos[0], vocabulary="model", **words).pairs[0]
    assert example(wide).startswith(best.name)
    transparent = Image.new("RGBA", (32, 32), (255, 0, 0, 0))
    assert example(transparent) == example(Image.new("RGB", (32, 32), "white"))


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("a.png", np.uint16, 65_535), ("a.tif", np.float32, 1), ("a.tif", np.int32, 65_535)],
)
def test_the_example_reads_a_deep_picture_as_predict_does(tmp_path, name, dtype, white):
    grey = np.arange(256).reshape(16, 16)
    Image.fromarray((grey * white / 255).astype(dtype)).save(path := tmp_path / name)
    np.testing.assert_array_equal(np.asarray(read_rgb(path))[..., 0], grey)
    np.testing.assert_array_equal(read_rgb(path), load_photo(path))


def write_named(folder, name):
    graph = onnx.ModelProto(ir_version=10, producer_name="czsl", doc_string=name)
    write_export(folder, graph.SerializeToString(), {"pairs": name})


def names_in(folder):
    """What the graph and, if they are there, the labels were written as."""
    labels = [json.loads(file.read_bytes())["pairs"] for file in folder.glob("labels.json")]
    return [onnx.load(folder / "model.onnx").doc_string, *labels]


def test_a_kill_at_any_step_never_mixes_two_exports(tmp_path, monkeypatch):
    write_named(tmp_path, "old")
    left, replace = [], Path.replace

    def watched(source, target):
        left.append(names_in(tmp_path))
        check_free(tmp_path)  # What a kill would leave can be exported over.
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    write_named(tmp_path, "new")
    assert {tuple(names) for names in left} == {("old", "old"), ("old",), ("new",)}
    assert names_in(tmp_path) == ["new", "new"]


@pytest.mark.parametrize("files_that_fit", [0, 1, 2])
def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch, files_that_fit):
    write_named(tmp_path, "old")
    room = [None] * files_that_fit

    def flush(_):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", flush)
    with pytest.raises(UserError, match="No space left"):
        write_named(tmp_path, "new")
    assert names_in(tmp_path) == ["old", "old"]
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.slow
def test_it_replaces_no_file_of_the_users(trained, tmp_path):
    (tmp_path / "example.py").write_text("mine")
    with pytest.raises(UserError, match="holds files that an export would replace"):
        export_onnx(czsl_core.load(trained("cams")), tmp_path)
    assert (tmp_path / "example.py").read_text() == "mine"


@pytest.mark.slow
def test_a_model_in_the_int8_runtime_exports_in_float32(trained, photos, tmp_path):
    folder = trained("cams", **CLIP_WITH_LORA)
    export_onnx(czsl_core.load(folder, fast=True), tmp_path)
    assert_same_scores(tmp_path, czsl_core.load(folder, fast=False).scores(photos), photos, 1e-4)
