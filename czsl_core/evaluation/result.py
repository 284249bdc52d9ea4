"""What `evaluate` returns: a model's answers and figures, and the sentences that sum them up."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from tabulate import tabulate

from czsl_core.metrics import HEADINGS, Metrics
from czsl_core.models.answers import Answer, PairResult, Tally, by_pair, worst_pairs
from czsl_core.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Metrics):
    """The fields of `czsl evaluate --json`, with the answers behind them."""

    model: str
    title: str = ""
    """Names the data, the split, the world and the filter."""
    pairs: int
    """How many candidates the standard figures were measured among."""
    ece: float
    """Expected calibration error."""
    answers: list[Answer]
    vocabulary: Vocabulary
    min_score: float | None = None
    """The least score of a sure answer, if not the model's own."""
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

    @property
    def zero_shot_accuracy(self) -> float | None:
        right = Tally.of(self.answers).zero_shot_right
        return None if right is None else right / self.images

    def by_pair(self) -> list[PairResult]:
        """How each labelled pair did, the worst first."""
        return by_pair(self.answers, self.vocabulary.seen)

    def worst_pairs(self, count: int = 5) -> list[PairResult]:
        return worst_pairs(self.answers, self.vocabulary.seen, count)

    @property
    def tally(self) -> Tally:
        return Tally.of(self.answers, self.min_score)

    def summary(self) -> list[str]:
        """The figures in plain sentences, such as "Right on 91 of 100 photos; zero-shot 59."."""
        return self.tally.sentences()

    def to_dict(self) -> dict[str, Any]:
        names = (
            "model",
            "title",
            "accuracy",
            "zero_shot_accuracy",
            "pairs",
            "images",
            "ece",
            "notes",
        )
        rivals = {"rivals": {r.model: r.to_dict() for r in self.rivals}} if self.rivals else {}
        tally = self.tally
        sure = {
            "sure": None if tally.sure is None else tally.sure / tally.photos,
            "sure_accuracy": tally.sure_and_right / tally.sure if tally.sure else None,
        }
        return self.figures() | {name: getattr(self, name) for name in names} | sure | rivals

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
