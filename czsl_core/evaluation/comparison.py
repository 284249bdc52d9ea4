"""Whether one model is better than another, from their predictions for the same photos."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.models.answers import Answer
from czsl_core.models.field_figures import FieldJudge, by_field

_STANDARD_ERRORS = 1.96


@dataclass(frozen=True)
class Change:
    """A photo on which the two models are not equally right."""

    path: Path
    before: str
    """The other model's prediction."""
    after: str

    def __str__(self) -> str:
        return f"{self.before} → {self.after}"


@dataclass(frozen=True)
class FieldDifference:
    """The two models in one field, on the photos that label it."""

    photos: int
    accuracy: float
    rival_accuracy: float
    difference: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    model: str
    rival: str
    photos: int
    accuracy: float
    rival_accuracy: float
    """The other model's top-1 accuracy or, where both models fill fields, its mean accuracy over
    each photo's labelled fields.
    """
    interval: tuple[float, float]
    """A 95% confidence interval for `accuracy` minus `rival_accuracy`."""
    fixed: tuple[Change, ...]
    broken: tuple[Change, ...]
    withheld: "Comparison | None" = field(default=None, kw_only=True)
    """In cross-validation, the same for the predictions made with each photo's pair withheld."""
    has_new_pairs: bool
    """Whether any of the photos shows a pair that is unseen for the model."""
    unusable: int
    """The number of photos that were left out because only one model was trained on them."""
    fields: dict[str, FieldDifference] = field(default_factory=dict)

    @property
    def verdict(self) -> Literal["better", "worse", "undecided"]:
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "undecided"

    def sentences(self) -> list[str]:
        opening = f"{self.model} is {self.verdict} than {self.rival}"
        if self.verdict == "undecided":
            opening = f"These photos cannot decide between {self.model} and {self.rival}"
        photos = counted(self.photos, "photo")
        if not (self.has_new_pairs or self.fields):
            photos += " of seen pairs"
        gain = 100 * (self.accuracy - self.rival_accuracy)
        low, high = (100 * bound for bound in self.interval)
        said = [
            f"{opening}: {self.accuracy:.1%} right against {self.rival_accuracy:.1%} on "
            f"{photos}, {gain:+.1f} points (95% interval {low:+.1f} to "
            f"{high:+.1f}). It fixed {len(self.fixed):,} and broke {len(self.broken):,}."
        ]
        if self.withheld:
            said.append(
                f"Cross-validation also predicted {counted(self.withheld.photos, 'photo')} with "
                f"their pair withheld, as unseen pairs. {self.withheld.sentences()[0]}"
            )
        if self.unusable:
            said.append(
                f"The interval allows for {counted(self.unusable, 'photo')} that only one of them "
                "trained on. Photos that are new to both would narrow it."
            )
        return said

    def to_dict(self, name_photo: Callable[[Path], str]) -> dict[str, Any]:
        changes = {
            name: [
                asdict(change) | {"path": name_photo(change.path)} for change in getattr(self, name)
            ]
            for name in ("fixed", "broken")
        }
        withheld = self.withheld and self.withheld.to_dict(name_photo)
        return asdict(self) | changes | {"verdict": self.verdict, "withheld": withheld}


def compare(
    names: tuple[str, str],
    answers: Sequence[Answer],
    other_answers: Sequence[Answer],
    judge: FieldJudge,
    learned_only_by: tuple[int, int] = (0, 0),
) -> Comparison:
    """`learned_only_by` counts, for each model, the photos that were left out because only that
    model was trained on them.
    """
    theirs = {answer.path: answer for answer in other_answers}
    both = [(own, theirs[own.path]) for own in answers if own.path in theirs]
    if not both:
        raise UserError(f"No photo was held out by both {' and '.join(names)}: use other photos.")
    if any(answer.fields is None for two in both for answer in two):
        judge = FieldJudge({})
    credits = np.array([[judge.credit(answer) for answer in two] for two in both], dtype=float)
    gains = credits[:, 0] - credits[:, 1]
    fixed, broken = (
        tuple(_change(*both[row], judge) for row in np.flatnonzero(rows))
        for rows in (gains > 0, gains < 0)
    )
    accuracy, rival_accuracy = credits.mean(0).tolist()
    return Comparison(
        *names,
        len(both),
        accuracy,
        rival_accuracy,
        _allowing_for(learned_only_by, gains),
        fixed,
        broken,
        any(own.of_new_pair for own, _ in both),
        sum(learned_only_by),
        _field_differences(both, judge, learned_only_by),
    )


def _field_differences(
    both: Sequence[tuple[Answer, Answer]], judge: FieldJudge, learned_only_by: tuple[int, int]
) -> dict[str, FieldDifference]:
    own, theirs = (
        by_field(judge.judge(two[0].labels, two[side].fields) for two in both) for side in (0, 1)
    )
    differences = {}
    for name in own:
        right = np.array([[each.is_right for each in side[name]] for side in (own, theirs)], float)
        accuracy, rival_accuracy = right.mean(1).tolist()
        interval = _allowing_for(learned_only_by, right[0] - right[1])
        differences[name] = FieldDifference(
            len(own[name]), accuracy, rival_accuracy, accuracy - rival_accuracy, interval
        )
    return differences


def _allowing_for(learned_only_by: tuple[int, int], gains: np.ndarray) -> tuple[float, float]:
    """The interval, widened for the photos that were left out because one model trained on them.

    Such photos are often corrections of the other model's mistakes, so each might have favoured the
    model that was trained on it.
    """
    (low, high), (for_model, for_other) = paired_interval(gains), learned_only_by
    return (
        (len(gains) * low - for_other) / (len(gains) + for_other),
        (len(gains) * high + for_model) / (len(gains) + for_model),
    )


def paired_interval(gains: np.ndarray) -> tuple[float, float]:
    """Bonett and Price's (2012) interval for paired proportions.

    It adds one fixed and one broken photo, so that a few photos cannot decide the result.
    """
    values = np.append(gains, [1, -1])
    mean, error = values.mean(), values.std() / np.sqrt(len(values))
    low, high = np.clip([mean - _STANDARD_ERRORS * error, mean + _STANDARD_ERRORS * error], -1, 1)
    return float(low), float(high)


def _change(own: Answer, rival: Answer, judge: FieldJudge) -> Change:
    assert own.path is not None
    after, before = (judge.judge(answer.labels, answer.fields) for answer in (own, rival))
    if not after:
        return Change(own.path, " ".join(rival.pair), " ".join(own.pair))
    changed = [name for name in after if after[name].is_right != before[name].is_right]
    was, now = (
        ", ".join(each[name].said.value or "nothing" for name in changed)
        for each in (before, after)
    )
    return Change(own.path, was, now)
