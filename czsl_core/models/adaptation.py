"""What a model learned from unlabelled photos, as its record stores it. It needs no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from czsl_core.data.wording import counted
from czsl_core.vocabulary import Pair

AdaptedTo = Literal["none", "all", "other-half"]
"""In an evaluation, which of the scored photos the model sees first, without their labels."""
ADAPTED_TO: dict[AdaptedTo, str] = {
    "none": "not adapted",
    "all": "adapted (transductive)",
    "other-half": "adapted on the other half",
}
TRANSDUCTIVE = (
    "Rows marked transductive are from a model that was adapted to the scored photos, without "
    "their labels, so they cannot be compared with published inductive figures. In rows adapted on "
    "the other half, each half of the photos is scored by a model that saw only the other half. "
    "That is what to expect on later photos of the same kind, and it is not inductive either."
)

_MIN_PHOTOS_TO_OCCUR = 2
"""A pair appears to occur if it has this many photos, since a single one is often a mistake."""


@dataclass(frozen=True)
class PairEstimate:
    pair: Pair
    photos: NonNegativeInt
    """For how many of the photos this pair is the adapted model's top-1 prediction."""
    offset: FiniteFloat
    """What is added to the pair's calibrated logit."""


@dataclass(frozen=True)
class Adaptation:
    photos: PositiveInt
    """How many photos the estimate rests on."""
    out_of_distribution: NonNegativeInt
    """How many more photos were left out as out of distribution."""
    sharpness: Annotated[float, Field(gt=0, le=1)]
    """A factor for the logits, which keeps the model as confident on average as it was before."""
    estimates: tuple[PairEstimate, ...]
    """The commonest pair comes first. One that is not listed has no photo and no offset."""

    def __str__(self) -> str:
        said = f"The pair prior was estimated from {counted(self.photos, 'unlabelled photo')}."
        if self.out_of_distribution:
            said += (
                " That leaves out "
                f"{counted(self.out_of_distribution, 'out-of-distribution photo')}."
            )
        return said

    def unseen_pairs(self, seen: frozenset[Pair]) -> list[PairEstimate]:
        """The unseen pairs that appear to occur, the commonest first."""
        occurring = (each for each in self.estimates if each.photos >= _MIN_PHOTOS_TO_OCCUR)
        return [each for each in occurring if each.pair not in seen]
