"""A labelled set of photos, whatever form it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from czsl_core.data.problems import Problem
from czsl_core.vocabulary import Pair, Vocabulary, normalise, plain_word, qualified_word

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True)
class Sample:
    """One photo with its normalised words. `origin` says where it was listed, for messages.

    The path of a part of a photo also names its box: see `boxes.crop_path`. In a catalogue, the
    attribute or the object is "" where the row's cells are blank, which means that it is unknown.
    """

    path: Path
    attribute: str
    object: str
    split: Split
    origin: str = ""
    source: str = ""
    other_labels: tuple[Pair, ...] = ()
    """The photo's other labels, where `Dataset.photos` has joined its rows."""

    @property
    def pair(self) -> Pair:
        return self.attribute, self.object

    @property
    def labels(self) -> tuple[Pair, ...]:
        return self.pair, *self.other_labels

    @property
    def pairs(self) -> tuple[Pair, ...]:
        """The labels of which both words are known."""
        return tuple(filter(all, self.labels))


@dataclass(frozen=True)
class Dataset:
    """`listed_pairs` holds a benchmark's own pair lists, which may name pairs with no photo."""

    name: str
    samples: tuple[Sample, ...]
    listed_pairs: Mapping[Split, frozenset[Pair]] = field(default_factory=dict)
    split_was_made: bool = False
    notes: tuple[str, ...] = ()
    groups: Mapping[str, str] = field(default_factory=dict)
    """Each attribute's column, where the table has a column a field."""
    fields: tuple[str, ...] = ()
    """The columns of attributes, in the order in which the user named them."""
    object_field: str = ""
    """The name of such a table's column of objects."""
    problems: tuple[Problem, ...] = ()
    """The notes that report something wrong, such as photos that were left out."""

    @property
    def is_catalogue(self) -> bool:
        """Whether it has a column a field, so that a photo has a pair for each."""
        return bool(self.object_field)

    def split(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def photos(self, split: Split) -> list[Sample]:
        """One sample a photo, with all the pairs that its rows state."""
        rows: dict[Path, dict[Pair, Sample]] = {}
        for sample in self.split(split):
            rows.setdefault(sample.path, {}).setdefault(sample.pair, sample)
        return [replace(next(iter(r.values())), other_labels=tuple(r)[1:]) for r in rows.values()]

    def pairs(self, split: Split) -> frozenset[Pair]:
        photographed = frozenset(pair for sample in self.split(split) for pair in sample.pairs)
        return photographed | self.listed_pairs.get(split, frozenset())

    def spelled_as(self, known: Mapping[str, str]) -> "Dataset":
        """With a model's spellings, given its attributes' groups.

        Whether "leather" is "leather (lining)" depends on the other columns of its own table.
        """
        names = {normalise(name): name for name in known.values()}
        columns = {word: names.get(normalise(name), name) for word, name in self.groups.items()}
        spelling = {}
        for attribute, column in columns.items():
            word = plain_word(attribute, column)
            if qualified_word(word, column) in known:
                spelling[attribute] = qualified_word(word, column)
            elif known.get(word) == column:
                spelling[attribute] = word
        samples = (
            replace(s, attribute=spelling.get(s.attribute, s.attribute)) for s in self.samples
        )
        groups = {spelling.get(word, word): column for word, column in columns.items()}
        return replace(self, samples=tuple(samples), groups=groups)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The words of every split, sorted, with the training pairs as the seen ones."""
        attributes, objects = self.words(*SPLITS)
        if self.is_catalogue and not (attributes and objects):  # It can still add to a model.
            return Vocabulary(tuple(attributes), tuple(objects)).with_groups(self.groups)
        return Vocabulary.of(attributes, objects, self.pairs("train")).with_groups(self.groups)

    def words(self, *splits: Split) -> tuple[list[str], list[str]]:
        """The sorted attributes and objects that these splits name."""
        labels = {sample.pair for sample in self.samples if sample.split in splits}
        labels.update(*(self.listed_pairs.get(split, ()) for split in splits))
        return sorted({a for a, _ in labels if a}), sorted({o for _, o in labels if o})
