"""The shipped models on the real SigLIP, with real photos."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import czsl_core
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.images import load_photo
from czsl_core.errors import UserError
from czsl_core.models.lookup import GENERAL_MODELS, SHIPPED, SHOE_MODELS, find_checkpoint
from czsl_core.predictor import Predictor
from czsl_core.publishing.onnx_export import export_onnx
from czsl_core.regions.detection import Detection
from czsl_core.runtime.paths import assets_dir
from czsl_core.scoring.confidence import OUTSIDE_THE_VOCABULARY

pytestmark = pytest.mark.slow

EXAMPLES = assets_dir() / "examples"


@pytest.fixture(scope="module")
def cams():
    return czsl_core.load()


@pytest.mark.parametrize("name", ["zero-shot", *GENERAL_MODELS])
def test_a_sliced_orange_is_a_sliced_orange(name):
    words = (
        {"attributes": "whole, sliced", "objects": "orange, tomato"} if name == "zero-shot" else {}
    )
    best = czsl_core.load(name).predict(EXAMPLES / "sliced-orange.png", **words).pairs[0]
    assert (best.attribute, best.object) == ("sliced", "orange")


@pytest.mark.parametrize(
    ("photo", "objects"),
    [
        ("cat.jpg", {"cat", "kitten"}),
        ("red-flower.png", {"flower", "rose", "tulip"}),
        ("temple.jpg", {"temple", "building", "tower", "palace"}),
        ("cup-of-coffee.jpg", {"coffee", "cup"}),
    ],
)
def test_any_other_photo_is_named_in_the_broad_words(cams, photo, objects):
    answer = cams.predict(EXAMPLES / photo)
    assert answer.pairs[0].object in objects
    assert (answer.candidates, answer.shortlist) == (len(broad_vocabulary()), None)
    assert "composition" in answer.pairs[0].branches


@pytest.mark.parametrize("name", SHIPPED)
def test_no_shipped_file_is_over_10_mb(name):
    assert max(path.stat().st_size for path in find_checkpoint(name).glob("*.*")) < 10**7


def test_the_default_model_exports_with_its_prior_and_untrained_words(cams, tmp_path):
    photo = load_photo(EXAMPLES / "cat.jpg").resize((224, 224))
    export_onnx(cams, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(["scores"], {"image": np.asarray(photo)[None]})
    np.testing.assert_allclose(scores, czsl_core.load(fast=False).scores(photo), atol=1e-4)


def test_the_latent_units_look_at_different_patches(cams):
    attention = cams.encode(EXAMPLES / "cat.jpg").encoding(cams.model.method).attention[0]
    for block in attention.cpu().numpy():
        assert np.corrcoef(block)[np.triu_indices(len(block), 1)].mean() < 0.9


def test_the_prior_knows_what_exists_and_gives_no_person_a_colour(cams):
    words = broad_vocabulary()
    values = cams.resolver.filter("plausibility", words).values
    real = words.ids([("sliced", "kiwi"), ("parked", "bus"), ("standing", "woman")])
    absurd = words.ids([("parked", "elephant"), ("mashed", "bus"), ("baked", "woman")])
    assert values[real].min() > values[absurd].max() + 2
    people, colours = broad_words().objects["person"], broad_words().attributes["colour"]
    assert values[words.ids((a, o) for a in colours for o in people)].max() < -30


def test_hair_is_no_answer_unless_it_is_typed(cams):
    photo = cams.encode(EXAMPLES / "cat.jpg")
    scores = cams.scores(photo).iloc[0]
    assert scores[scores.index.str.endswith((" hair", " beard", "blond woman"))].max() < 1e-15
    assert cams.predict(photo, objects="hair, bus").pairs[0].object == "hair"


def test_an_odd_colour_costs_far_less_than_an_impossible_state(cams):
    words = broad_vocabulary()
    ids = words.ids([("ripe", "banana"), ("blue", "banana"), ("parked", "banana")])
    ripe, blue, parked = cams.resolver.filter("plausibility", words).values[ids]
    assert parked + 5 < blue < ripe < blue + 3


def test_the_detector_finds_the_bottle_on_the_table(cams):
    regions = cams.detect(EXAMPLES / "room.jpg", objects="bottle", attributes="full", max_regions=1)
    assert [region.box for region in regions] == [pytest.approx((582, 232, 685, 662), abs=40)]


def test_an_objects_name_that_the_detector_would_cut_short_is_refused(cams):
    with pytest.raises(UserError, match="too long for the detector"):
        cams.detect(EXAMPLES / "room.jpg", objects=["very " * 12 + "tall bottle"])


@pytest.fixture(scope="module")
def side_by_side(tmp_path_factory):
    """A folder with a green bus beside a red sock, and the same with the two colours swapped."""
    both, folder = Image.new("RGB", (448, 224)), tmp_path_factory.mktemp("side-by-side")
    for left, name in ((0, "green-bus.png"), (224, "red-sock.png")):
        both.paste(load_photo(EXAMPLES / name).resize((224, 224)), (left, 0))
    both.save(folder / "green-bus.png")
    Image.fromarray(np.asarray(both)[..., [1, 0, 2]]).save(folder / "red-bus.png")
    return folder


@pytest.mark.parametrize("name", ["zero-shot", "cams"])
@pytest.mark.parametrize("colours", [("green", "red"), ("red", "green")], ids=str)
def test_each_of_two_objects_in_a_photo_gets_its_own_colour(side_by_side, name, colours):
    model = czsl_core.load(name)
    photo = model.encode(side_by_side / f"{colours[0]}-bus.png")
    for object_, colour in zip(("bus", "socks"), colours, strict=True):
        answer = model.predict(photo, attributes="red, green, blue, white", objects=object_)
        assert answer.pairs[0].attribute == colour


@pytest.mark.parametrize("colour", ["green", "red"])
def test_a_search_reads_the_colour_from_the_object(cams, side_by_side, colour):
    whole_photo = Predictor(cams.model.with_calibration(focus_weight=0.0))
    best = [czsl_core.search(side_by_side, f"{colour} bus", model=m) for m in (cams, whole_photo)]
    assert [each.image[0].endswith(f"{colour}-bus.png") for each in best] == [True, False]


def test_a_small_typed_object_is_recognised_and_an_absent_one_is_not(cams):
    room = cams.encode(EXAMPLES / "room.jpg")
    assert cams.predict(room, objects="wine glass").doubt is None
    assert cams.predict(room, objects="giraffe").doubt == OUTSIDE_THE_VOCABULARY


def test_a_product_that_is_added_to_the_default_model_is_known_when_typed_or_detected(tmp_path):
    (folder := tmp_path / "new" / "blue sku-114").mkdir(parents=True)
    cap = load_photo(EXAMPLES / "blue-cap.png")
    for angle in (-12, -6, 6, 12):
        cap.rotate(angle, fillcolor="white").save(folder / f"{angle}.png")
    model = czsl_core.train(folder.parent, tmp_path / "model", start_from="cams")
    assert model.predict(cap, objects="sku-114").doubt != OUTSIDE_THE_VOCABULARY
    assert model.predict(EXAMPLES / "cat.jpg", objects="sku-114").doubt == OUTSIDE_THE_VOCABULARY
    (region,) = model.detect(cap, detector=lambda *_: [Detection((0, 0, *cap.size), "cap", 0.9)])
    assert region.pairs[0].name == "blue sku-114"


def test_a_word_with_no_training_photo_is_marked_new(cams):
    answer = cams.predict(
        EXAMPLES / "sliced-orange.png", attributes="sliced", objects="tomato, rocket"
    )
    assert {word.name: word.new for word in answer.objects} == {"tomato": False, "rocket": True}
    assert [pair.new for pair in answer.pairs] == [pair.object == "rocket" for pair in answer.pairs]


def test_a_photo_of_something_else_is_not_sure_among_typed_words(cams):
    fruit = {"attributes": "whole, sliced", "objects": "tomato, orange, lemon"}
    assert cams.predict(EXAMPLES / "whole-tomato.png", **fruit).sure
    assert not cams.predict(EXAMPLES / "cat.jpg", min_score=0, **fruit).sure


def test_the_shoe_models_are_small_and_state_their_terms():
    folders = [*map(find_checkpoint, SHOE_MODELS)]
    assert sum(path.stat().st_size for folder in folders for path in folder.glob("*.*")) < 15e6
    assert all("non-commercial" in (folder / "README.md").read_text() for folder in folders)


def test_a_shoe_model_has_the_benchmarks_words_and_knows_a_cat_is_no_shoe():
    model = czsl_core.load("shoes-cams")
    photo = model.encode(EXAMPLES / "cat.jpg")
    assert model.predict(photo).pairs[0].object in {"cat", "kitten"}
    as_a_shoe = model.predict(photo, vocabulary="model")
    assert (as_a_shoe.candidates, as_a_shoe.sure) == (16 * 12, False)
