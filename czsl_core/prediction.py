"""The answer for one photo. Its fields are those of `czsl predict --json`."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

VocabularyName = Literal["model", "broad", "typed"]


@dataclass(frozen=True)
class PairScore:
    attribute: str
    object: str
    score: float
    seen: bool
    """The pair had training photos."""
    branches: dict[str, float]
    """Each branch's own probability: of the pair, of its attribute or of its object."""
    new: bool = False
    """It holds a word that the model never trained on, so the frozen backbone scored it."""

    @property
    def name(self) -> str:
        return f"{self.attribute} {self.object}"


@dataclass(frozen=True)
class WordScore:
    name: str
    score: float
    """The sum of the probabilities of the word's pairs."""
    new: bool = False


@dataclass(frozen=True)
class Prediction:
    image: str | None
    pairs: list[PairScore]
    attributes: list[WordScore]
    objects: list[WordScore]
    vocabulary: VocabularyName
    candidates: int
    """The pairs that the filter kept."""
    shortlist: int | None
    """How many of them were scored, if not all."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
