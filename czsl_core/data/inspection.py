"""A dataset's counts, grid and problems, for `czsl inspect` and the app."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from czsl_core.data.boxes import file_of
from czsl_core.data.checks import (
    find_unreadable,
    numeric_words,
    unmeasurable_figures,
    untrained_words,
)
from czsl_core.data.dataset import SPLITS, Dataset, Sample, Split
from czsl_core.data.duplicates import hash_files, hash_photos
from czsl_core.data.listing import count_photos
from czsl_core.data.previews import Preview, make_previews
from czsl_core.data.problems import Problem
from czsl_core.data.spellings import similar_words
from czsl_core.data.wording import counted, some_of
from czsl_core.vocabulary import Pair, Vocabulary

RARE_PAIR_PHOTOS = 3


@dataclass(frozen=True)
class SplitCounts:
    images: int
    seen_pairs: int
    unseen_pairs: int


@dataclass(frozen=True)
class Inspection:
    """`grid` has the photos in each split for every pair that has any."""

    name: str
    images: int
    attributes: int
    objects: int
    pairs: int
    splits: dict[Split, SplitCounts]
    split_was_made: bool
    problems: tuple[Problem, ...]
    unmeasurable: tuple[str, ...]
    notes: tuple[str, ...]
    fields: dict[str, int]
    """How many photos have a value in each field, where the table has a column a field."""
    vocabulary: Vocabulary
    grid: dict[Pair, Counter[Split]]
    readable: tuple[Sample, ...]

    @property
    def remarks(self) -> list[str]:
        """The notes that are not also listed as problems."""
        listed = {problem.message for problem in self.problems}
        return [note for note in self.notes if note not in listed]

    @cached_property
    def previews(self) -> list[Preview]:
        return make_previews(self.readable)

    def to_json(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "attributes": self.attributes,
            "objects": self.objects,
            "pairs": self.pairs,
            "seen_pairs": len(self.vocabulary.seen),
            "splits": {split: asdict(counts) for split, counts in self.splits.items()},
            "split_was_made": self.split_was_made,
            "problems": [asdict(problem) for problem in self.problems],
            "unmeasurable": list(self.unmeasurable),
            "notes": list(self.notes),
            "fields": self.fields,
            "grid": [
                {"attribute": attribute, "object": object_, **{s: photos[s] for s in SPLITS}}
                for (attribute, object_), photos in self.grid.items()
            ],
        }


def inspect_dataset(dataset: Dataset) -> Inspection:
    """Count everything, and read every photo. A problem is reported, never raised."""
    vocabulary = dataset.vocabulary
    pairs = {split: dataset.pairs(split) for split in SPLITS}
    by_pair: dict[Pair, list[Sample]] = defaultdict(list)
    by_field: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        for pair in sample.pairs:
            by_pair[pair].append(sample)
        if sample.attribute in dataset.groups:
            by_field[dataset.groups[sample.attribute]].append(sample)
        if dataset.is_catalogue and sample.object:
            by_field[dataset.object_field].append(sample)
    unreadable = find_unreadable(dataset.samples)
    readable = [sample for sample in dataset.samples if sample not in unreadable]
    return Inspection(
        name=dataset.name,
        images=count_photos(dataset.samples),
        attributes=len(vocabulary.attributes),
        objects=len(vocabulary.objects),
        pairs=len(frozenset[Pair]().union(*pairs.values())),
        splits={
            split: SplitCounts(
                images=count_photos(dataset.split(split)),
                seen_pairs=len(pairs[split] & vocabulary.seen),
                unseen_pairs=len(pairs[split] - vocabulary.seen),
            )
            for split in SPLITS
        },
        split_was_made=dataset.split_was_made,
        problems=(
            *(Problem("unreadable", line) for line in dict.fromkeys(unreadable.values())),
            *dataset.problems,
            *_copies(readable),
            *_divided_crops(readable),
            *_shared_unseen_pairs((pairs["val"] & pairs["test"]) - vocabulary.seen),
            *_word_problems(dataset),
            *(Problem("numbers", sentence) for sentence in numeric_words(dataset)),
            *(Problem("similar-words", sentence) for sentence in similar_words(dataset)),
            # A catalogue's fields are learned apart, so a rare combination does no harm.
            *_rare_pairs({} if dataset.is_catalogue else by_pair),
        ),
        unmeasurable=tuple(unmeasurable_figures(dataset)),
        notes=dataset.notes,
        fields={field: count_photos(samples) for field, samples in by_field.items()},
        vocabulary=vocabulary,
        grid={pair: Counter(s.split for s in by_pair[pair]) for pair in sorted(by_pair)},
        readable=tuple(readable),
    )


def _origins(samples: list[Sample]) -> str:
    return some_of(list(dict.fromkeys(s.origin or s.path.name for s in samples)), limit=4)


def _copies(samples: list[Sample]) -> Iterator[Problem]:
    hashes = hash_photos(sample.path for sample in samples)
    by_content: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_content[hashes.get(sample.path)].append(sample)
    for copies in by_content.values():
        if len(copies) == 1:
            continue
        splits = [split for split in SPLITS if any(copy.split == split for copy in copies)]
        labels = sorted({" ".join(copy.pair) for copy in copies})
        files = count_photos(copies)
        where = _origins(copies)
        if len(splits) > 1:
            yield Problem("leak", f"{where}: the same photo is in {' and '.join(splits)}")
        # One file may have several pairs. Copies of it that differ in their pairs are a mistake.
        if len({(copy.path, copy.pair) for copy in copies}) < files * len(labels):
            yield Problem("conflict", f"{where}: the same photo is labelled {some_of(labels)}")
        elif len(splits) == 1 and len(copies) > len(labels):
            times = max(Counter(copy.pair for copy in copies).values())
            yield Problem("duplicate", f"{where}: the same photo is listed {times} times")


def _divided_crops(samples: list[Sample]) -> Iterator[Problem]:
    if all(file_of(sample.path) == sample.path for sample in samples):
        return
    hashes = hash_files(sample.path for sample in samples)
    by_photo: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_photo[hashes.get(sample.path)].append(sample)
    for parts in by_photo.values():
        splits = [split for split in SPLITS if any(part.split == split for part in parts)]
        if len(splits) > 1 and any(file_of(part.path) != part.path for part in parts):
            where = " and ".join(splits)
            yield Problem("leak", f"{_origins(parts)}: parts of one photo are in {where}")


def _shared_unseen_pairs(shared: frozenset[Pair]) -> Iterator[Problem]:
    if shared:
        yield Problem(
            "leak",
            f"val and test share {counted(len(shared), 'unseen pair')}, which inflates the test "
            f"figures: {some_of([' '.join(pair) for pair in sorted(shared)])}",
        )


def _word_problems(dataset: Dataset) -> Iterator[Problem]:
    if not dataset.split("train"):
        yield Problem(
            "untrained-word",
            "there are no training photos, so this dataset can only be used for evaluation",
        )
        return
    uses: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        uses[f"the attribute '{sample.attribute}'"].append(sample)
        uses[f"the object '{sample.object}'"].append(sample)
    for word in untrained_words(dataset):
        where = _origins(uses[word]) or "the pair lists"
        yield Problem("untrained-word", f"{where}: {word} has no training photo")
    vocabulary = dataset.vocabulary
    for kind, words in (("attribute", vocabulary.attributes), ("object", vocabulary.objects)):
        if len(words) == 1:
            yield Problem("one-word", f"every photo has the same {kind}, '{words[0]}'")


def _rare_pairs(by_pair: dict[Pair, list[Sample]]) -> Iterator[Problem]:
    for pair, samples in sorted(by_pair.items()):
        if len(samples) < RARE_PAIR_PHOTOS:
            photos = counted(len(samples), "photo")
            yield Problem("rare-pair", f"{_origins(samples)}: '{' '.join(pair)}' has only {photos}")
