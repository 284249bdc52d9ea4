"""The prediction for one photo. Its fields are those of `czsl predict --json`."""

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
    """Whether the pair has a word with no training photo, so that it was scored zero-shot."""
    terms: dict[str, float] = field(default_factory=dict)
    """What each branch and stage added to the pair's logit. The scores are its softmax."""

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
    """The attribute's probability among those of its group, for the best pair's object."""


@dataclass(frozen=True)
class FieldScore:
    value: str
    score: float
    sure: bool
    """Whether the value is confident, so that a table's cell is filled with it."""
    others: list["FieldScore"] = field(default_factory=list)
    """Further values that probably hold too, in a field whose cells may have several."""

    @property
    def guesses(self) -> list[str]:
        return [self.value, *(other.value for other in self.others)]

    @property
    def filled(self) -> list[str]:
        """The values that a table's cell is filled with."""
        return [each.value for each in (self, *self.others) if each.sure] if self.sure else []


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
    """Whether the prediction is confident: its score reaches the threshold, and the photo is in
    distribution.
    """
    doubt: str | None = None
    """Why the prediction is not confident, as a sentence."""
    description: list[GroupScore] = field(default_factory=list)
    """The confident attributes of the top-1 pair's object, starting with that pair's own."""
    fields: dict[str, FieldScore] = field(default_factory=dict)
    """That object's top-1 value in every group of attributes, whether or not it is confident."""
    box: tuple[int, int, int, int] | None = None
    """The part of the photo that was asked about: left, top, right and bottom, in pixels."""
    regions: list["Prediction"] | None = None
    """A prediction for each main object in the photo, if detection was requested."""

    @property
    def summary(self) -> str:
        """The best pair's object with its description, such as "dog: black, wet, running"."""
        attributes = ", ".join(each.name for each in self.description)
        return f"{self.pairs[0].object}: {attributes}" if attributes else self.pairs[0].object

    def to_dict(self) -> dict[str, Any]:
        """`box` and `regions` are there only if they were asked for."""
        fields = asdict(self)
        del fields["box"], fields["regions"]
        if self.box is not None:
            fields["box"] = list(self.box)
        if self.regions is not None:
            fields["regions"] = [region.to_dict() for region in self.regions]
        return fields

    def __repr__(self) -> str:
        best, where = self.pairs[0], f", box={self.box}" if self.box else ""
        return f"Prediction({best.name!r}, score={best.score:.2f}, sure={self.sure}{where})"

    def _repr_html_(self) -> str:
        rows = [(p.attribute, p.object, f"{p.score:.1%}", p.kind) for p in self.pairs]
        return tabulate(rows, ["attribute", "object", "score", ""], "html", disable_numparse=True)
