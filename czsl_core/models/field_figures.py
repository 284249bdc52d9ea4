"""How often each field of a catalogue is answered rightly, and how often it is filled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from czsl_core.data.wording import counted
from czsl_core.models.answers import Answer
from czsl_core.prediction import FieldScore
from czsl_core.vocabulary import Pair, plain_word

_UNANSWERED = FieldScore("", 0.0, sure=False)


@dataclass(frozen=True)
class FieldTally:
    """Counts of the photos that have a label in one field."""

    photos: int
    right: int
    filled: int
    filled_and_right: int
    commonest: str
    """The value that most of these photos have."""
    commonest_right: int

    def to_dict(self) -> dict[str, float | str | None]:
        return {
            "photos": self.photos,
            "accuracy": self.right / self.photos,
            "filled": self.filled / self.photos,
            "filled_accuracy": self.filled_and_right / self.filled if self.filled else None,
            "commonest": self.commonest,
            "commonest_accuracy": self.commonest_right / self.photos,
        }

    def __str__(self) -> str:
        accuracy = (
            f"right on {self.right / self.photos:.0%} of {counted(self.photos, 'photo')}; always "
            f"'{self.commonest}' {self.commonest_right / self.photos:.0%}."
        )
        if not self.filled:
            return f"{accuracy} Never filled."
        return (
            f"{accuracy} Filled for {self.filled / self.photos:.0%}, and then right on "
            f"{self.filled_and_right / self.filled:.0%}."
        )


@dataclass(frozen=True)
class Judged:
    """One photo's answer in one field."""

    said: FieldScore
    labels: set[str]

    @property
    def is_right(self) -> bool:
        """Of several values in a cell, any one counts."""
        return self.said.value in self.labels


@dataclass(frozen=True)
class FieldJudge:
    group_of: Mapping[str, str]
    object_field: str = ""

    def judge(
        self, pairs: Iterable[Pair], said: Mapping[str, FieldScore] | None
    ) -> dict[str, Judged]:
        """For each field in which a photo with these pairs has a label."""
        if said is None:
            return {}
        labels = defaultdict(set)
        for attribute, object_ in pairs:
            if group := self.group_of.get(attribute):
                labels[group].add(plain_word(attribute, group))
            if self.object_field:
                labels[self.object_field].add(object_)
        return {name: Judged(said.get(name, _UNANSWERED), own) for name, own in labels.items()}

    def credit(self, answer: Answer) -> float:
        """The share of the photo's labelled fields that are right or, with none, of its pair."""
        judged = self.judge(answer.labels, answer.fields).values()
        return sum(each.is_right for each in judged) / len(judged) if judged else answer.is_right

    def tallies(self, answers: Sequence[Answer]) -> dict[str, FieldTally]:
        judged = by_field(self.judge(answer.labels, answer.fields) for answer in answers)
        return {name: _tally(own) for name, own in judged.items()}


def by_field(photos: Iterable[Mapping[str, Judged]]) -> dict[str, list[Judged]]:
    found = defaultdict(list)
    for photo in photos:
        for name, judged in photo.items():
            found[name].append(judged)
    return dict(sorted(found.items()))


def field_sentences(tallies: Mapping[str, FieldTally]) -> Iterator[str]:
    return (f"{name}: {tally}" for name, tally in tallies.items())


def _tally(judged: Sequence[Judged]) -> FieldTally:
    filled = [each for each in judged if each.said.sure]
    values = Counter(value for each in judged for value in sorted(each.labels))
    return FieldTally(
        len(judged),
        sum(each.is_right for each in judged),
        len(filled),
        sum(each.is_right for each in filled),
        *values.most_common(1)[0],
    )
