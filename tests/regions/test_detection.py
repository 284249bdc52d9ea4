import math
from dataclasses import replace

import pytest

import czsl_core
from czsl_core.errors import UserError
from czsl_core.photo import Photo
from czsl_core.prediction import PairScore, Prediction, WordScore
from czsl_core.regions.detection import Detection, main_objects
from czsl_core.regions.naming import predict_crops
from tests.regions.shelf import ON_THE_SHELF, find_on_the_shelf


@pytest.fixture(scope="module")
def zero_shot():
    return czsl_core.load("zero-shot", backbone="tiny-siglip")


def test_doubles_specks_and_faint_boxes_go_and_the_prominent_come_first():
    truck = Detection((0, 0, 600, 400), "truck", 0.6)
    wheel = Detection((50, 300, 150, 400), "wheel", 0.7)
    other_wheel = Detection((400, 300, 500, 400), "wheel", 0.5)
    dropped = [
        Detection((20, 10, 610, 400), "bus", 0.5),
        Detection((0, 0, 200, 200), "truck", 0.5),
        Detection((700, 700, 750, 750), "bird", 0.99),
        Detection((0, 990, 1000, 1000), "pole", 0.9),
        Detection((600, 0, 1000, 1000), "wall", 0.15),
    ]
    kept = main_objects([other_wheel, *dropped, wheel, truck], (1000, 1000))
    assert kept == [truck, wheel, other_wheel]


@pytest.mark.parametrize(("name", "is_kept"), [("shirt", True), ("guitar", True), ("doll", False)])
def test_what_a_person_wears_or_holds_is_no_duplicate_of_them(name, is_kept):
    man, other = Detection((0, 0, 300, 600), "man", 0.6), Detection((0, 90, 300, 600), name, 0.4)
    woman = Detection((0, 0, 300, 590), "woman", 0.3)
    assert main_objects([other, woman, man], (1000, 1000)) == [man, other][: 1 + is_kept]


def test_the_things_in_a_row_are_kept_and_the_rows_own_box_is_not():
    row = Detection((0, 0, 900, 300), "bottle", 0.5)
    bottles = [Detection((left, 0, left + 200, 300), "bottle", 0.4) for left in (0, 300, 600)]
    assert main_objects([row, *bottles], (1000, 1000)) == bottles


def test_each_thing_gets_its_own_answer_and_box(model, shelf):
    regions = model.detect(shelf, detector=find_on_the_shelf)
    assert {region.pairs[0].name: region.box for region in regions} == ON_THE_SHELF
    assert len(model.detect(shelf, detector=find_on_the_shelf, max_regions=1)) == 1
    assert model.detect(shelf, detector=lambda *_: []) == []
    with pytest.raises(UserError, match="at least 1"):
        model.detect(shelf, max_regions=0)


def test_things_inside_a_box_keep_the_whole_photos_pixels(model, shelf):
    def in_the_corner(picture, names):
        assert picture.size == (50, 40)
        return [Detection((0, 0, 32, 32), "box", 0.9)]

    (region,) = model.detect(model.encode(shelf, box=(70, 40, 999, 999)), detector=in_the_corner)
    assert (region.pairs[0].name, region.box) == ("blue net", ON_THE_SHELF["blue net"])


def test_the_detector_looks_for_typed_objects_or_else_for_everyday_things_and_the_models_own(
    model, shelf
):
    asked = []
    for words in ({"objects": "Net, cup"}, {}):
        model.detect(shelf, detector=lambda _, names: asked.append(names) or [], **words)
    assert asked[0] == ("net", "cup")
    assert {"net", "bottle"} <= set(asked[1]) and not {"sky", "hair", "kitchen"} & set(asked[1])


def test_the_detectors_name_multiplies_its_objects_odds_by_100(zero_shot, shelf):
    def odds(photo):
        scores = zero_shot.predict(photo, attributes="red, blue", objects="cup, woman").objects
        by_name = {each.name: each.score for each in scores}
        return by_name["woman"] / by_name["cup"]

    photo = Photo(shelf)
    alone = odds(photo)
    photo.detected_as = "person"
    assert math.isclose(odds(photo) / alone, 100, rel_tol=1e-3)


def test_a_detected_thing_is_not_named_by_repeating_its_object(zero_shot, shelf):
    photo = Photo(shelf)
    words = {"attributes": "glass, full", "objects": "wine glass"}
    alone = {pair.name: pair.score for pair in zero_shot.predict(photo, **words).pairs}
    photo.detected_as = "wine glass"
    detected = {pair.name: pair.score for pair in zero_shot.predict(photo, **words).pairs}
    assert detected["glass wine glass"] < alone["glass wine glass"] / 10


def test_the_detector_has_no_say_among_a_models_own_words(model, shelf):
    photo = model.encode(shelf, box=ON_THE_SHELF["red fence"])
    alone = model.predict(photo)
    photo.detected_as = "net"
    assert model.predict(photo) == alone


def kept_of(model, shelf, script, max_regions=8):
    things, answers = [], {}
    for box, detected_as, object_, score, vocabulary in script:
        things.append(Photo(shelf, box=box))
        things[-1].detected_as = detected_as
        pairs, objects = [PairScore("red", object_, score, False, {})], [WordScore(object_, score)]
        answers[box] = Prediction(None, pairs, [], objects, vocabulary, 1, None)
    named = predict_crops(
        iter(things),
        lambda photos: [replace(answers[photo.box], box=photo.box) for photo in photos],
        max_regions,
        in_own_words=bool(model.own_objects),
    )
    return [answer.box for _, answer in named]


def test_a_box_goes_if_it_is_a_blur_or_only_surrounds_another(zero_shot, shelf):
    stairs = (0, 0, 60, 60), "stairs", "bear", 0.9, "broad"
    bear = (10, 10, 30, 30), "bear", "bear", 0.3, "broad"
    blur = (60, 0, 80, 20), "shoes", "sky", 0.9, "broad"
    guess = (80, 0, 100, 20), "goat", "shirt", 0.2, "broad"
    overruled = (100, 0, 120, 20), "flag", "kite", 0.8, "broad"
    around_it = (80, 0, 120, 60), "poster", "kite", 0.9, "broad"
    kept = kept_of(zero_shot, shelf, [stairs, bear, blur, guess, around_it, overruled])
    assert kept == [bear[0], overruled[0]]


def test_a_users_model_passes_over_things_that_it_does_not_know(model, shelf):
    foreign = (0, 0, 20, 20), "cat", "cat", 0.9, "broad"
    known = (20, 0, 40, 20), "box", "net", 0.3, "model"
    assert kept_of(model, shelf, [foreign, known], max_regions=1) == [known[0]]


def test_a_detector_that_cannot_be_read_is_named(model, shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_DETECTOR", str(tmp_path))
    with pytest.raises(UserError, match=r"detector .* could not be .*no config\.json"):
        model.detect(shelf)
