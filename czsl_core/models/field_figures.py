"""The accuracy, coverage and precision of each field of a catalogue."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from czsl_core.data.wording import counted
from czsl_core.models.answers import Answer
from czsl_core.prediction import FieldScore, Prediction
from czsl_core.vocabulary import Pair, plain_word

_UNANSWERED = FieldScore("", 0.0, sure=False)


@dataclass(frozen=True)
class ValueTally:
    """Counts of the photos that are labelled with one value."""

    photos: int
    recalled: int
    taken_for: dict[str, int]
    """The wrong top-1 values that were predicted for them, the commonest first."""

    @property
    def recall(self) -> float:
        return self.recalled / self.photos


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
    values: dict[str, ValueTally] = field(default_factory=dict)
    """The commonest first."""

    @property
    def accuracy(self) -> float:
        return self.right / self.photos

    @property
    def coverage(self) -> float:
        return self.filled / self.photos

    @property
    def precision(self) -> float | None:
        return self.filled_and_right / self.filled if self.filled else None

    @property
    def commonest_accuracy(self) -> float:
        return self.commonest_right / self.photos

    def to_dict(self) -> dict[str, Any]:
        return {
            "photos": self.photos,
            "accuracy": self.accuracy,
            "filled": self.coverage,
            "filled_accuracy": self.precision,
            "commonest": self.commonest,
            "commonest_accuracy": self.commonest_accuracy,
            "values": {
                value: {"photos": own.photos, "recall": own.recall, "taken_for": own.taken_for}
                for value, own in self.values.items()
            },
        }

    def __str__(self) -> str:
        accuracy = (
            f"right on {self.accuracy:.0%} of {counted(self.photos, 'photo')}; always predicting "
            f"'{self.commonest}' would score {self.commonest_accuracy:.0%}."
        )
        if self.precision is None:
            return f"{accuracy} The model is never confident enough to fill this field."
        return (
            f"{accuracy} It is filled for {self.coverage:.0%} of photos (coverage), with "
            f"{self.precision:.0%} precision."
        )


@dataclass(frozen=True)
class Judged:
    """One photo's prediction in one field."""

    said: FieldScore
    labels: set[str]

    @property
    def is_right(self) -> bool:
        """Whether the best value is one of those in the labelled cell."""
        return self.said.value in self.labels


@dataclass(frozen=True)
class FieldJudge:
    group_of: Mapping[str, str]
    object_field: str = ""

    def fields_of(self, prediction: Prediction) -> dict[str, FieldScore]:
        """A model that was not trained on a catalogue predicts the object field from its pair."""
        object_ = FieldScore(
            prediction.pairs[0].object, prediction.objects[0].score, prediction.sure
        )
        return prediction.fields | {
            self.object_field: prediction.fields.get(self.object_field, object_)
        }

    def field_of(self, answer: Answer) -> str:
        """The field that the prediction's top-1 pair is about, if it is judged by field."""
        return "" if answer.fields is None else self.group_of.get(answer.pair[0], "")

    def judge(
        self, labels: Iterable[Pair], said: Mapping[str, FieldScore] | None
    ) -> dict[str, Judged]:
        """Judge the prediction in each field in which a photo with these labels has a value."""
        if said is None:
            return {}
        values = defaultdict(set)
        for attribute, object_ in labels:
            if group := self.group_of.get(attribute):
                values[group].add(plain_word(attribute, group))
            if self.object_field and object_:
                values[self.object_field].add(object_)
        return {name: Judged(said.get(name, _UNANSWERED), own) for name, own in values.items()}

    def every_field(self, answers: Iterable[Answer]) -> list[Judged]:
        return [each for a in answers for each in self.judge(a.labels, a.fields).values()]

    def with_labelled_pair(self, answers: Iterable[Answer]) -> list[Answer]:
        """The predictions whose top-1 pair can be judged, since both its fields are labelled."""
        return [
            answer
            for answer in answers
            if not (name := self.field_of(answer))
            or any(object_ and self.group_of.get(a) == name for a, object_ in answer.labels)
        ]

    def by_label(self, answer: Answer) -> Iterator[Answer]:
        """A prediction for each labelled pair: the object, with the value of that pair's field."""
        if answer.fields is None:
            yield answer
            return
        for attribute, object_ in filter(all, answer.labels):
            name = self.group_of.get(attribute, "")
            said = answer.fields.get(name, _UNANSWERED)
            named = attribute if plain_word(attribute, name) in said.guesses else said.value
            yield replace(answer, labels=((attribute, object_),), pair=(named, answer.pair[1]))

    def credit(self, answer: Answer) -> float:
        """The share of the photo's labelled fields that are right or, with none, of its pair."""
        judged = self.every_field([answer])
        return sum(each.is_right for each in judged) / len(judged) if judged else answer.is_right

    def tallies(
        self, answers: Sequence[Answer], min_score: float | None = None
    ) -> dict[str, FieldTally]:
        """Each field's counts. `min_score` replaces the fields' own confidence thresholds."""
        photos = (self.judge(answer.labels, _refilled(answer, min_score)) for answer in answers)
        return {name: _tally(own) for name, own in by_field(photos).items()}


def by_field(photos: Iterable[Mapping[str, Judged]]) -> dict[str, list[Judged]]:
    found = defaultdict(list)
    for photo in photos:
        for name, judged in photo.items():
            found[name].append(judged)
    return dict(sorted(found.items()))


def field_sentences(tallies: Mapping[str, FieldTally]) -> Iterator[str]:
    return (f"{name}: {tally}" for name, tally in tallies.items())


def _refilled(answer: Answer, min_score: float | None) -> dict[str, FieldScore] | None:
    if min_score is None or answer.fields is None:
        return answer.fields

    def refill(said: FieldScore) -> FieldScore:
        sure = answer.familiar and said.score >= min_score
        return replace(said, sure=sure, others=[*map(refill, said.others)])

    return {name: refill(said) for name, said in answer.fields.items()}


def _tally(judged: Sequence[Judged]) -> FieldTally:
    filled = [each for each in judged if each.said.sure]
    labelled_as = defaultdict(list)
    for each in judged:
        for value in sorted(each.labels):
            labelled_as[value].append(each)
    commonest_first = sorted(labelled_as, key=lambda value: -len(labelled_as[value]))
    values = {value: _value_tally(value, labelled_as[value]) for value in commonest_first}
    return FieldTally(
        len(judged),
        sum(each.is_right for each in judged),
        len(filled),
        sum(each.labels.issuperset(each.said.filled) for each in filled),
        commonest_first[0],
        values[commonest_first[0]].photos,
        values,
    )


def _value_tally(value: str, judged: Sequence[Judged]) -> ValueTally:
    missed = [each for each in judged if value not in each.said.guesses]
    wrong = Counter(each.said.value for each in missed if each.said.value and not each.is_right)
    return ValueTally(len(judged), len(judged) - len(missed), dict(wrong.most_common()))
