"""From a photo to a prediction for each of its main objects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from czsl_core.data.boxes import Box, clamped
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.photo import Photo
from czsl_core.prediction import Prediction
from czsl_core.regions.detection import Detector, are_nested, area, main_objects, objects_meant_by
from czsl_core.vocabulary import Vocabulary, clean_words

MAX_REGIONS = 8
_SCENERY_KINDS = ("room", "way", "land", "water", "sky", "hair")
"""The kinds of built-in objects that get no box."""
TRIED_A_REGION = 3
"""A user's own model skips the objects that it does not know, so more boxes are tried."""
_MIN_SCORE_TO_OVERRULE = 0.5
"""The score that an object needs, if it is not the one that the detector saw."""
KEPT_SIDE = 448
"""A part of a large photo is reduced to no less than this, to save memory."""

Named = tuple[Photo, Prediction]


def objects_to_find(own_objects: Sequence[str], options: dict[str, Any]) -> tuple[str, ...]:
    """The objects that the user typed, or else everyday objects and the model's own objects.

    A shop's own words may mean nothing to the detector, which still finds a shoe or a bottle.
    """
    return _typed_objects(options) or tuple(dict.fromkeys([*everyday_objects(), *own_objects]))


def uses_own_words(own_objects: Sequence[str], options: dict[str, Any]) -> bool:
    """Whether the model uses its own vocabulary, so that only objects it knows are kept."""
    chose_words = _typed_objects(options) or options.get("vocabulary") == "broad"
    return bool(own_objects) and not chose_words


def everyday_objects() -> list[str]:
    return [*(word for word in broad_vocabulary().objects if word not in _scenery()), "person"]


def cut_things(
    photo: Photo, picture: Image.Image, detector: Detector, names: Sequence[str]
) -> Iterator[Photo]:
    """Each main object of the photo's full picture, or of its box, the most prominent first."""
    searched, x, y = picture, 0, 0
    if photo.box and (inside := clamped(photo.box, picture.size)):
        searched, x, y = picture.crop(inside), inside[0], inside[1]
    for found in main_objects(detector(searched, names), searched.size):
        left, top, right, bottom = found.box
        crop = photo.cut((x + left, y + top, x + right, y + bottom), picture)
        crop.detected_as = found.name
        crop.shrink(KEPT_SIDE)
        yield crop


def predict_crops(
    crops: Iterator[Photo],
    predict_each: Callable[[Sequence[Photo]], list[Prediction]],
    max_regions: int,
    *,
    in_own_words: bool,
) -> list[Named]:
    """The first crops with their predictions, without blurred boxes and duplicates."""
    if in_own_words:
        tried = islice(crops, TRIED_A_REGION * max_regions)
        crops = (each for each in tried if predict_each([each])[0].vocabulary == "model")
    first = list(islice(crops, max_regions))
    named = list(zip(first, predict_each(first), strict=True))
    if not in_own_words:
        named = [(crop, answer) for crop, answer in named if _shows_an_object(crop, answer)]
    return _without_repeats(named)


def _agrees(crop: Photo, answer: Prediction) -> bool:
    return answer.pairs[0].object in objects_meant_by(crop.detected_as or "")


def _shows_an_object(crop: Photo, answer: Prediction) -> bool:
    """A blurred box looks like sky, or a little like anything."""
    if _agrees(crop, answer):
        return True
    is_clear = answer.objects[0].score >= _MIN_SCORE_TO_OVERRULE
    return is_clear and answer.pairs[0].object not in _scenery()


def _without_repeats(named: list[Named]) -> list[Named]:
    """The box of the stairs that a bear stands on is named "bear" too. The bear's own box stays."""
    agreed = [each for each in named if _agrees(*each)]
    overruled = [each for each in named if not _agrees(*each)]
    overruled.sort(key=lambda each: area(_box_of(each[1])))
    kept: dict[Photo, Prediction] = {}
    for crop, answer in agreed + overruled:
        if not any(_repeats(answer, other) for other in kept.values()):
            kept[crop] = answer
    return [(crop, answer) for crop, answer in named if crop in kept]


def _repeats(answer: Prediction, other: Prediction) -> bool:
    is_same_object = answer.pairs[0].object == other.pairs[0].object
    return is_same_object and are_nested(_box_of(answer), _box_of(other))


def _box_of(answer: Prediction) -> Box:
    assert answer.box
    return answer.box


@cache
def _scenery() -> set[str]:
    return {word for kind in _SCENERY_KINDS for word in broad_words().objects[kind]}


def _typed_objects(options: dict[str, Any]) -> tuple[str, ...]:
    if options.get("objects") is not None:
        return clean_words(options["objects"], "object")
    vocabulary = options.get("vocabulary", "auto")
    if isinstance(vocabulary, Vocabulary):
        return vocabulary.objects
    if vocabulary in ("auto", "model", "broad"):
        return ()
    return read_vocabulary(Path(vocabulary)).objects
