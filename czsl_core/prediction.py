"""The answer for one photo. Its fields are those of `czsl predict --json`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tabulate import tabulate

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

    @property
    def kind(self) -> str:
        return "new word" if self.new else "seen" if self.seen else "unseen"


@dataclass(frozen=True)
class WordScore:
    name: str
    score: float
    """The sum of the probabilities of the word's pairs."""
    new: bool = False


@dataclass(frozen=True)
class GroupScore:
    group: str
    name: str
    score: float
    """The attribute's probability among those of its group, for the best object."""


@dataclass(frozen=True, repr=False)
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
    sure: bool = False
    """The best pair's score is high enough, and the photo is like those that the model learned."""
    doubt: str | None = None
    """Why it is not sure, as a sentence."""
    description: list[GroupScore] = field(default_factory=list)
    """The best object's attribute in each group that is sure enough."""

    @property
    def summary(self) -> str:
        """The best object with its description, such as "dog: black, wet, running"."""
        attributes = ", ".join(each.name for each in self.description)
        return f"{self.objects[0].name}: {attributes}" if attributes else self.objects[0].name

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return (
            f"Prediction({self.pairs[0].name!r}, score={self.pairs[0].score:.2f}, sure={self.sure})"
        )

    def _repr_html_(self) -> str:
        rows = [(p.attribute, p.object, f"{p.score:.1%}", p.kind) for p in self.pairs]
        return tabulate(rows, ["attribute", "object", "score", ""], "html", disable_numparse=True)
