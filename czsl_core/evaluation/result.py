"""What `evaluate` returns: a model's predictions and metrics, with a summary in sentences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from tabulate import tabulate

from czsl_core.data.wording import percent
from czsl_core.evaluation.comparison import Comparison
from czsl_core.evaluation.field_tables import field_tables
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import HEADINGS, Metrics
from czsl_core.models.adaptation import AdaptedTo
from czsl_core.models.answers import Answer, FirstAnswers, PairResult, Tally, by_pair, worst_pairs
from czsl_core.models.field_figures import FieldJudge, FieldTally, field_sentences
from czsl_core.vocabulary import Vocabulary

TOP_1_HEADINGS = {"trained_accuracy": "seen pairs", "new_accuracy": "unseen pairs"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Metrics):
    """The fields of `czsl evaluate --json`, with the predictions behind them."""

    model: str
    title: str = ""
    """Names the data, the split, the world and the filter."""
    pairs: int
    """How many candidates the standard figures were measured among."""
    ece: float | None
    """Expected calibration error."""
    answers: list[Answer]
    """One prediction for each photo."""
    withheld: list[Answer] = field(default_factory=list)
    """In cross-validation, each photo's prediction by a model for which its pair was unseen."""
    vocabulary: Vocabulary
    min_score: float | None = None
    """The confidence threshold, if it is not the model's own."""
    adapted_to: AdaptedTo = "none"
    """"all" is the transductive setting. With "other-half", no photo informed its own score."""
    notes: tuple[str, ...] = ()
    """Which photos were scored or left out, and anything that inflates the results."""
    rivals: tuple["Result", ...] = ()
    """The models that it was compared with, on the same photos."""
    comparisons: tuple[Comparison, ...] = ()
    """The comparison with each of those models."""
    judge: FieldJudge = field(default_factory=lambda: FieldJudge({}))
    """Says which field each label is in."""
    embeddings: dict[str, NDArray] = field(default_factory=dict, compare=False)
    """Each branch's embeddings (photos, D), in the order of `answers`."""

    @cached_property
    def fields(self) -> dict[str, FieldTally]:
        """Each field's figures, where the labels are in fields."""
        return self.judge.tallies(self.answers, self.min_score)

    @property
    def main_comparison(self) -> Comparison | None:
        """The comparison that is pictured: that with the first other trained model, if any."""
        return min(self.comparisons, key=lambda c: c.rival.lower() == ZERO_SHOT, default=None)

    @property
    def images(self) -> int:
        return len(self.answers)

    @property
    def accuracy(self) -> float | None:
        """The top-1 accuracy of `predict`, on the photos that label both words of its pair."""
        return self.tally.accuracy if self.tally.photos else None

    @property
    def zero_shot_accuracy(self) -> float | None:
        right, photos = self.tally.zero_shot_right, self.tally.photos
        return None if right is None or not photos else right / photos

    def by_pair(self) -> list[PairResult]:
        """How each labelled pair did, the worst first."""
        return by_pair(self._answers_by_label, self.vocabulary.seen)

    def worst_pairs(self, count: int = 5) -> list[PairResult]:
        return worst_pairs(self._answers_by_label, self.vocabulary.seen, count)

    @property
    def _answers_by_label(self) -> list[Answer]:
        return [each for answer in self.answers for each in self.judge.by_label(answer)]

    @property
    def tally(self) -> Tally:
        return Tally.of(self.judge.with_labelled_pair(self.answers), self.min_score)

    @property
    def first_answers(self) -> FirstAnswers:
        answers = self.judge.with_labelled_pair(self.answers + self.withheld)
        return FirstAnswers.of(answers, self.min_score)

    @property
    def trained_accuracy(self) -> float | None:
        """The top-1 accuracy on photos of seen pairs."""
        tally = self.first_answers.trained
        return tally.accuracy if tally else None

    @property
    def new_accuracy(self) -> float | None:
        tally = self.first_answers.new
        return tally.accuracy if tally else None

    def summary(self) -> list[str]:
        """The figures in plain sentences, such as "Unseen pairs: right on 91 of 100 photos"."""
        verdicts = [sentence for each in self.comparisons for sentence in each.sentences()]
        return [*(list(field_sentences(self.fields)) or self.first_answers.sentences()), *verdicts]

    def to_dict(self, name_photo: Callable[[Path], str] = str) -> dict[str, Any]:
        names = (
            "model",
            "title",
            "accuracy",
            "trained_accuracy",
            "new_accuracy",
            "zero_shot_accuracy",
            "pairs",
            "images",
            "ece",
            "notes",
        )
        optional = {
            "adapted_to": self.adapted_to != "none" and self.adapted_to,
            "fields": {name: tally.to_dict() for name, tally in self.fields.items()},
            "rivals": {rival.model: rival.to_dict() for rival in self.rivals},
            "comparisons": {each.rival: each.to_dict(name_photo) for each in self.comparisons},
        }
        present = {name: values for name, values in optional.items() if values}
        tally = self.first_answers.overall
        sure = {
            "sure": tally.sure / tally.photos if tally.photos and tally.sure is not None else None,
            "sure_accuracy": tally.sure_and_right / tally.sure if tally.sure else None,
        }
        return self.figures() | {name: getattr(self, name) for name in names} | sure | present

    def tables(self, style: str = "plain") -> list[str]:
        """Top-1 accuracy and the standard metrics or, for a catalogue, each field's figures.

        `style` is a format of tabulate's.
        """
        if self.fields:
            return [each.render(style) for each in field_tables(self.fields, self.comparisons)]
        return [
            self._table("top-1 accuracy (%)", TOP_1_HEADINGS, style),
            self._table(f"standard CZSL metrics: {self.title} (%)", HEADINGS, style),
        ]

    def _table(self, title: str, headings: dict[str, str], style: str) -> str:
        rows = [
            [result.model, *(percent(getattr(result, name)) for name in headings)]
            for result in (self, *self.rivals)
        ]
        return tabulate(
            rows, [title, *headings.values()], style, disable_numparse=True,
            colalign=("left", *["right"] * len(headings)),
        )  # fmt: skip

    def __repr__(self) -> str:
        figures = {"accuracy": self.accuracy, "hm": self.hm, "auc": self.auc}
        shown = "".join(f", {k}={v:.3f}" for k, v in figures.items() if v is not None)
        return f"Result({self.model!r}, images={self.images}{shown})"

    def _repr_html_(self) -> str:
        return "".join(self.tables("html"))
