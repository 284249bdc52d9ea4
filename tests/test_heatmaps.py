import json
import shutil

import numpy as np
import pytest
from PIL import Image

import czsl_core
from benchmarks import heatmaps as checks
from czsl_core.errors import UserError
from czsl_core.heatmaps import explain, overlay
from czsl_core.methods import TRAINABLE

PAIR = "red", "ladder"


@pytest.fixture
def photo(tiny_dataset):
    return next(sample.path for sample in tiny_dataset.samples if sample.pair == PAIR)


@pytest.mark.parametrize("method", TRAINABLE)
def test_every_model_has_evidence_and_only_cams_claims_attention(trained, photo, method):
    predictor = czsl_core.load(trained(method))
    maps, other = explain(predictor, photo, PAIR), explain(predictor, photo, ("Rusty", "net"))

    assert maps.attribute.shape == maps.object.shape == maps.looked_at().shape == (4, 4)
    assert (maps.object.min(), maps.object.max()) == (0, 1)
    assert other.pair == ("rusty", "net")
    assert not np.allclose(maps.object, other.object)
    assert ("not attention" in maps.description) == (maps.attention is None) == (method != "cams")


def test_the_attention_is_the_models_own_by_block_and_unit(trained, photo):
    predictor = czsl_core.load(trained(backbone="tiny-clip", lora_rank=2))
    encoded = predictor.encode(photo)
    maps, own = explain(predictor, encoded, PAIR), encoded.encoding(predictor.model.method)

    assert maps.blocks == (3, 4)
    assert maps.looked_at(0, 3).ravel() == pytest.approx(own.attention[0, 0, 3].numpy())
    assert maps.looked_at().ravel() == pytest.approx(own.attention[0, 1].mean(0).numpy())
    assert maps.gate == pytest.approx(own.gate[0].numpy())
    assert explain(czsl_core.load(trained(gate=False)), photo, PAIR).gate is None
    with pytest.raises(UserError, match="2 blocks of 4 latent units"):
        maps.looked_at(0, 4)


@pytest.mark.parametrize("backbone", ["tiny-siglip", "tiny-clip"])
@pytest.mark.parametrize("size", [(1600, 640), (320, 800)])
def test_a_hot_patch_is_drawn_on_the_pixels_that_the_backbone_put_there(backbone, size):
    predictor, black = czsl_core.load("zero-shot", backbone=backbone), Image.new("RGB", size)
    grid = np.zeros((4, 4), dtype=np.float32)
    grid[3, 1] = 1

    drawn = overlay(black, grid, explain(predictor, black, PAIR).box, opacity=1)

    assert drawn.width / drawn.height == pytest.approx(size[0] / size[1], rel=0.01)
    pixels = predictor.model.backbone.preprocess(drawn)
    brightness = pixels.sum(0).view(4, 8, 4, 8).mean((1, 3)).flatten()
    assert brightness.argmax() == grid.argmax()


def test_no_opacity_shows_the_photo_and_greys_what_was_cropped():
    red = Image.new("RGB", (900, 300), "red")
    drawn = overlay(red, np.ones((4, 4), dtype=np.float32), (300, 0, 600, 300), opacity=0)

    assert drawn.getpixel((450, 150)) == (255, 0, 0)
    assert len(set(drawn.getpixel((100, 150)))) == 1
    assert overlay(red.resize((5000, 1)), np.eye(4), (2499.5, 0, 2500.5, 1)).size == (1024, 1)


def test_predict_keeps_the_maps_of_photos_with_one_name_apart(czsl, trained, photo, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        shutil.copy(photo, tmp_path / folder / "same.png")
    (tmp_path / "broken.png").write_text("not a photo")
    flags = ("--model", trained(), "--vocabulary", "model", "--json")

    result = czsl("predict", tmp_path, *flags, "--heatmaps", tmp_path / "maps")

    answers = [json.loads(line) for line in result.out.splitlines()]
    assert (result.status, len(answers)) == (1, 3)
    assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == ["same", "same-2"]
    numbers = json.loads((tmp_path / "maps/same/maps.json").read_text())
    assert numbers["object"] == next(a["pairs"][0]["object"] for a in answers if "pairs" in a)
    names = {"attribute", "object", "attention-block-03", "attention-block-04"}
    assert {path.stem for path in tmp_path.glob("maps/same/*.png")} == set(numbers["maps"]) == names


def test_the_deletion_test_hides_the_patches_that_it_is_told_to():
    image = Image.new("RGB", (80, 40), "white")
    image.paste("black", (0, 0, 40, 40))
    hidden = checks.hide(image, np.array([[False, True], [False, False]]), (20, 0, 60, 40))

    changed = (np.asarray(hidden) != np.asarray(image)).any(-1)
    assert changed[:20, 40:60].all()
    assert changed.sum() == 400


@pytest.mark.slow
def test_on_real_weights_the_evidence_peaks_in_the_objects_corner():
    predictor = czsl_core.load("cams")
    for _, _, corner, scene in list(checks.scenes(predictor, "blue-cap.png"))[::5]:
        assert checks.peak_quarter(explain(predictor, scene, ("blue", "cap")).object) == corner
