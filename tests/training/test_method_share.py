"""When the trained method gets a share of the scores beside the classifier."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from czsl_core.training.cross_validation import _share_of_method

RIGHT, WRONG, PHOTOS = ("red", "hat"), ("blue", "hat"), 20


@dataclass
class Scripted:
    """An evaluator that is told which photos it names rightly, by filter and by share."""

    right: dict
    trust: float = 0.0
    samples = (SimpleNamespace(pairs=(RIGHT,)),) * PHOTOS

    def with_calibration(self, trust):
        return replace(self, trust=trust)

    def run(self, world, filter="none"):
        right = self.right[filter][self.trust]
        return SimpleNamespace(answers=[(RIGHT if n in right else WRONG, 1) for n in range(PHOTOS)])


@pytest.mark.parametrize(
    ("half", "whole", "share"),
    [
        (range(14), range(10), 0.0),  # Four photos won are just within chance.
        (range(15), range(10), 0.5),
        (range(15), range(16), 1.0),
        (range(10), range(3, 19), 0.0),  # Nine won and three lost.
    ],
)
def test_a_share_must_win_more_photos_than_chance_would(half, whole, share):
    assert _share_of_method(Scripted({"known": {0: range(10), 0.5: half, 1: whole}})) == share


def test_wins_among_withheld_pairs_earn_no_share():
    level = dict.fromkeys((0, 0.5, 1), range(10))
    assert _share_of_method(Scripted({"known": level, "none": level | {1: range(20)}})) == 0
