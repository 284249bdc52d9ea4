"""Joining several datasets into one, so that none trains on what another holds out."""

from collections.abc import Sequence
from dataclasses import replace

from czsl_core.data.dataset import SPLITS, Dataset
from czsl_core.data.duplicates import hash_files
from czsl_core.data.listing import count_photos
from czsl_core.data.wording import counted, some_of
from czsl_core.vocabulary import Pair


def combine(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset, in which each sample keeps its split and names its source."""
    unseen = frozenset[Pair]().union(*map(_held_out_pairs, datasets))
    hashes = hash_files(sample.path for dataset in datasets for sample in dataset.samples)
    held_out_photos = [
        {hashes[s.path] for s in dataset.samples if s.split != "train" and s.path in hashes}
        for dataset in datasets
    ]
    samples, notes = [], []
    for position, dataset in enumerate(datasets):
        name, train = dataset.name, dataset.split("train")
        elsewhere = set[str]().union(*held_out_photos[:position], *held_out_photos[position + 1 :])
        of_pairs = {sample for sample in train if sample.pair in unseen}
        of_photos = {sample for sample in train if hashes.get(sample.path) in elsewhere} - of_pairs
        samples += [
            replace(sample, source=name, origin=f"{name}, {sample.origin}")
            for sample in dataset.samples
            if sample not in of_pairs and sample not in of_photos
        ]
        notes += [f"{name}: {note}" for note in dataset.notes]
        if of_pairs:
            pairs = some_of(sorted({" ".join(sample.pair) for sample in of_pairs}))
            notes.append(
                f"{name}: Left out {counted(len(of_pairs), 'training row')} of pairs that another "
                f"source holds out as unseen: {pairs}."
            )
        if of_photos:
            notes.append(
                f"{name}: Left out {counted(len(of_photos), 'training row')} of photos that are in "
                "another source's val or test split."
            )
    listed = {
        split: frozenset[Pair]().union(*(d.listed_pairs.get(split, ()) for d in datasets))
        for split in SPLITS
    }
    listed["train"] -= unseen
    name, was_made = " + ".join(d.name for d in datasets), any(d.split_was_made for d in datasets)
    return Dataset(name, tuple(samples), listed, was_made, tuple(notes))


def _held_out_pairs(dataset: Dataset) -> frozenset[Pair]:
    """The pairs that a source keeps out of training on purpose.

    One with no training photos is only a test set. In one with several pairs a photo, a rare
    pair is unseen by chance.
    """
    seen, labels = dataset.pairs("train"), {(s.path, s.pair) for s in dataset.samples}
    if not seen or len(labels) > count_photos(dataset.samples):
        return frozenset()
    return (dataset.pairs("val") | dataset.pairs("test")) - seen
