"""What a detector proposes, and which of its boxes are worth a prediction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from PIL import Image

from czsl_core.data.boxes import Box
from czsl_core.data.broad_words import broad_words

# A speck covers less than this share of the photo, or has a side of fewer pixels.
_MIN_SHARE, _MIN_SIDE = 0.005, 16
# Two boxes show one object if they overlap this much, as intersection over union,
_SAME_PLACE = 0.5
# or if they have one name, and this much of the smaller lies inside the larger.
_INSIDE = 0.8
_MIN_SHARE_OF_BEST = 0.3
"""A box whose score is below this share of the best one's is mostly background."""
_MIN_SHARE_OF_GROUP = 0.5
"""A box with this share of the score of one around it is an object, and not just a part."""
_SIZE_POWER = 0.25
"""How much a box's area counts beside its score, in choosing the main objects."""
_HUMAN_FIGURES = {"crowd", "doll", "statue"}
"""The detector proposes these for a person's own box."""


@dataclass(frozen=True)
class Detection:
    box: Box
    name: str
    score: float


Detector = Callable[[Image.Image, Sequence[str]], Iterable[Detection]]
"""From a picture, and the names of the objects to look for, to boxes in the picture's pixels."""


def main_objects(detections: Iterable[Detection], size: tuple[int, int]) -> list[Detection]:
    """One box per object and no specks, with the large and high-scoring boxes first."""
    visible = [each for each in detections if not _is_speck(each.box, size)]
    threshold = _MIN_SHARE_OF_BEST * max((each.score for each in visible), default=0)
    likely = [each for each in visible if each.score >= threshold]
    kept: list[Detection] = []
    for each in sorted(likely, key=_prominence, reverse=True):
        if not _is_group(each, likely) and not any(_is_double(each, other) for other in kept):
            kept.append(each)
    return kept


def objects_meant_by(name: str) -> set[str]:
    """The detector finds people well, and tells a man from a woman or a child badly."""
    return _people() if name in _people() else {name}


def are_nested(one: Box, other: Box) -> bool:
    return _shared_area(one, other) > _INSIDE * min(area(one), area(other))


def _shared_area(a: Box, b: Box) -> int:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def area(box: Box) -> int:
    left, top, right, bottom = box
    return max(0, right - left) * max(0, bottom - top)


def _prominence(detection: Detection) -> float:
    return detection.score * area(detection.box) ** _SIZE_POWER


def _is_speck(box: Box, size: tuple[int, int]) -> bool:
    left, top, right, bottom = box
    is_thin = min(right - left, bottom - top) < _MIN_SIDE
    return is_thin or area(box) < _MIN_SHARE * size[0] * size[1]


def _is_group(whole: Detection, others: list[Detection]) -> bool:
    """Whether a box holds two separate objects of its name, as that of a row of bottles does."""
    members = [
        each.box
        for each in others
        if each.name == whole.name
        and each.score >= _MIN_SHARE_OF_GROUP * whole.score
        and area(each.box) < area(whole.box) / 2
        and are_nested(each.box, whole.box)
    ]
    return any(not _shared_area(one, other) for one, other in combinations(members, 2))


def _is_double(one: Detection, other: Detection) -> bool:
    if one.name == other.name and are_nested(one.box, other.box):
        return True
    names = {one.name, other.name}
    if names & _people() and names - _people() - _HUMAN_FIGURES:
        return False  # What a person wears, holds or rides can fill that person's box.
    shared = _shared_area(one.box, other.box)
    return shared > _SAME_PLACE * (area(one.box) + area(other.box) - shared)


def _people() -> set[str]:
    return {"person", *broad_words().objects["person"]} - {"crowd"}
