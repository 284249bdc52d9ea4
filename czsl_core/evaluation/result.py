"""What `evaluate` returns: a model's answers and figures, and the sentences that sum them up."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from tabulate import tabulate

from czsl_core.data.wording import counted
from czsl_core.metrics import HEADINGS, Metrics
from czsl_core.vocabulary import Pair, Vocabulary


@dataclass(frozen=True)
class Answer:
    """What `predict` says of one labelled photo."""

    path: Path
    labels: tuple[Pair, ...]
    pair: Pair
    score: float

    @property
    def is_right(self) -> bool:
        return self.pair in self.labels


@dataclass(frozen=True)
class PairResult:
    pair: Pair
    seen: bool
    photos: int
    correct: int
    confused_with: Pair | None
    """The commonest wrong answer for its photos."""

    @property
    def accuracy(self) -> float:
        return self.correct / self.photos

    def __str__(self) -> str:
        right = f"{' '.join(self.pair)}: right on {self.correct} of {self.photos}"
        return right + (f", taken for {' '.join(self.confused_with)}" if self.confused_with else "")


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Metrics):
    """The fields of `czsl evaluate --json`, with the answers behind them."""

    model: str
    title: str = ""
    """Names the split and the world."""
    pairs: int
    """How many candidates the standard figures were measured among."""
    ece: float
    """Expected calibration error."""
    answers: list[Answer]
    vocabulary: Vocabulary
    zero_shot_accuracy: float | None = None
    notes: tuple[str, ...] = ()
    """Which photos were scored or left out, and anything that flatters the model."""
    rivals: tuple["Result", ...] = ()
    """The models that it was compared with, on the same photos."""
    embeddings: dict[str, NDArray] = field(default_factory=dict, compare=False)
    """Each branch's embeddings (photos, D), in the order of `answers`."""

    @property
    def images(self) -> int:
        return len(self.answers)

    @property
    def accuracy(self) -> float:
        """The share of photos for which `predict`'s first pair is right."""
        return sum(answer.is_right for answer in self.answers) / self.images

    def by_pair(self) -> list[PairResult]:
        """How each labelled pair did, the worst first."""
        answers_of = defaultdict(list)
        for answer in self.answers:
            for label in answer.labels:
                answers_of[label].append(answer)
        results = []
        for pair, answers in answers_of.items():
            wrong = Counter(answer.pair for answer in answers if not answer.is_right)
            commonest = min(wrong, key=lambda other: (-wrong[other], other), default=None)
            correct, seen = len(answers) - wrong.total(), pair in self.vocabulary.seen
            results.append(PairResult(pair, seen, len(answers), correct, commonest))
        return sorted(results, key=lambda result: (result.accuracy, -result.photos, result.pair))

    def worst_pairs(self, count: int = 5) -> list[PairResult]:
        return [result for result in self.by_pair()[:count] if result.confused_with]

    def summary(self) -> list[str]:
        """The figures in plain sentences, such as "Right on 91 of 100 photos; zero-shot 59."."""
        right = (
            f"Right on {round(self.accuracy * self.images):,} of {counted(self.images, 'photo')}"
        )
        if self.zero_shot_accuracy is not None:
            right += f"; zero-shot {round(self.zero_shot_accuracy * self.images):,}"
        return [f"{right}."]

    def to_dict(self) -> dict[str, Any]:
        names = "accuracy", "zero_shot_accuracy", "pairs", "images", "ece", "notes"
        rivals = {"rivals": {r.model: r.to_dict() for r in self.rivals}} if self.rivals else {}
        return self.figures() | {name: getattr(self, name) for name in names} | rivals

    def table(self, style: str = "plain") -> str:
        """One row a model, in percent. `style` is a format of tabulate's."""
        headings = {"accuracy": "accuracy"} | HEADINGS
        rows = [
            [result.model, *(percent(getattr(result, name)) for name in headings)]
            for result in (self, *self.rivals)
        ]
        return tabulate(
            rows, [f"{self.title} (%)", *headings.values()], style, disable_numparse=True,
            colalign=("left", *["right"] * len(headings)),
        )  # fmt: skip

    def __repr__(self) -> str:
        figures = {"accuracy": self.accuracy, "hm": self.hm, "auc": self.auc}
        shown = "".join(f", {k}={v:.3f}" for k, v in figures.items() if v is not None)
        return f"Result({self.model!r}, images={self.images}{shown})"

    def _repr_html_(self) -> str:
        return self.table("html")


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"
