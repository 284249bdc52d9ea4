"""A model's predictions for labelled photos, and their accuracy in plain sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from czsl_core.data.wording import counted
from czsl_core.prediction import FieldScore
from czsl_core.vocabulary import Pair


@dataclass(frozen=True)
class Answer:
    """The prediction of `predict` for one labelled photo."""

    labels: tuple[Pair, ...]
    pair: Pair
    score: float
    sure: bool | None = None
    """Whether the prediction is confident. None if it is a benchmark's, and not `predict`'s."""
    familiar: bool = True
    """Whether the photo is in distribution, so that a high enough score makes it confident."""
    zero_shot: Pair | None = None
    """The zero-shot prediction of the untrained backbone."""
    path: Path | None = None
    of_new_pair: bool = False
    """Whether all the labelled pairs were unseen for the model that made the prediction."""
    fields: dict[str, FieldScore] | None = field(default=None, hash=False)
    """None unless the labels are in fields."""

    @property
    def is_right(self) -> bool:
        return self.pair in self.labels

    def is_sure(self, min_score: float | None = None) -> bool:
        return bool(self.sure) if min_score is None else self.familiar and self.score >= min_score


@dataclass(frozen=True)
class Tally:
    """Counts of photos."""

    photos: int
    right: int
    zero_shot_right: int | None
    sure: int | None
    sure_and_right: int

    @classmethod
    def of(cls, answers: Sequence[Answer], min_score: float | None = None) -> "Tally":
        sure = [answer for answer in answers if answer.is_sure(min_score)]
        compared = all(answer.zero_shot for answer in answers)
        return cls(
            len(answers),
            sum(answer.is_right for answer in answers),
            sum(answer.zero_shot in answer.labels for answer in answers) if compared else None,
            len(sure) if all(answer.sure is not None for answer in answers) else None,
            sum(answer.is_right for answer in sure),
        )

    @property
    def accuracy(self) -> float:
        return self.right / self.photos

    @property
    def beats_zero_shot(self) -> bool:
        return self.zero_shot_right is None or self.right > self.zero_shot_right

    def trade_off(self) -> str:
        """The coverage and the precision of the confident predictions, as a sentence."""
        if not self.sure:
            return "The model is not confident on any photo."
        return (
            f"The model is confident on {self.sure / self.photos:.0%} of photos (coverage), and "
            f"{self.sure_and_right / self.sure:.0%} of those predictions are right (precision)."
        )

    def count(self, photos: str) -> str:
        """Such as "91 of 100 photos; zero-shot is right on 59"."""
        right = f"{self.right:,} of {counted(self.photos, photos)}"
        return (
            right
            if self.zero_shot_right is None
            else f"{right}; zero-shot is right on {self.zero_shot_right:,}"
        )

    def verdicts(self) -> list[str]:
        said = [] if self.beats_zero_shot else ["Training did not beat zero-shot on them."]
        return said if self.sure is None else [*said, self.trade_off()]

    def sentences(self, photos: str = "photo") -> list[str]:
        return [f"Right on {self.count(photos)}.", *self.verdicts()]


@dataclass(frozen=True)
class FirstAnswers:
    """Top-1 accuracy, on photos of seen pairs (`trained`) and of unseen pairs (`new`)."""

    overall: Tally
    trained: Tally | None
    new: Tally | None

    @classmethod
    def of(cls, answers: Sequence[Answer], min_score: float | None = None) -> "FirstAnswers":
        trained = [answer for answer in answers if not answer.of_new_pair]
        new = [answer for answer in answers if answer.of_new_pair]
        parts = (Tally.of(part, min_score) if part else None for part in (trained, new))
        return cls(Tally.of(answers, min_score), *parts)

    def accuracy(self, new_pairs: float) -> float:
        """The expected accuracy if this share of the photos shows an unseen pair."""
        if self.trained is None or self.new is None:
            return self.overall.accuracy
        return (1 - new_pairs) * self.trained.accuracy + new_pairs * self.new.accuracy

    def sentences(self, photos: str = "photo") -> list[str]:
        kinds = {"Seen": self.trained, "Unseen": self.new}
        counts = [f"{kind} pairs: right on {t.count(photos)}." for kind, t in kinds.items() if t]
        return counts + self.overall.verdicts()


@dataclass(frozen=True)
class PairResult:
    pair: Pair
    seen: bool
    photos: int
    correct: int
    confused_with: Pair | None
    """The commonest wrong prediction for the pair's photos."""

    @property
    def accuracy(self) -> float:
        return self.correct / self.photos

    def __str__(self) -> str:
        right = f"{' '.join(self.pair)}: right on {self.correct} of {self.photos}"
        return right + (
            f", most often confused with {' '.join(self.confused_with)}"
            if self.confused_with
            else ""
        )


def by_pair(answers: Sequence[Answer], seen: Set[Pair]) -> list[PairResult]:
    """How each labelled pair did, the worst first."""
    answers_of = defaultdict(list)
    for answer in answers:
        for label in answer.labels:
            answers_of[label].append(answer)
    results = []
    for pair, own in answers_of.items():
        wrong = Counter(answer.pair for answer in own if not answer.is_right)
        commonest = min(wrong, key=lambda other: (-wrong[other], other), default=None)
        results.append(
            PairResult(pair, pair in seen, len(own), len(own) - wrong.total(), commonest)
        )
    return sorted(results, key=lambda result: (result.accuracy, -result.photos, result.pair))


def worst_pairs(answers: Sequence[Answer], seen: Set[Pair], count: int = 5) -> list[PairResult]:
    return [result for result in by_pair(answers, seen)[:count] if result.confused_with]
