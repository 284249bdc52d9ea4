"""Finding the labels that are most likely wrong, and the photos that are near-duplicates."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from czsl_core.collection.classifier import RidgeClassifier, centre
from czsl_core.collection.index import build_index
from czsl_core.collection.search import Searcher
from czsl_core.data.duplicates import near_duplicates
from czsl_core.data.listing import Entry
from czsl_core.data.loading import Columns, Sources, read_listing
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.lookup import load_model
from czsl_core.predictor import Predictor
from czsl_core.runtime import progress
from czsl_core.vocabulary import Pair, Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

FOLDS = 10
_BLOCK = 1_024


@dataclass(frozen=True)
class Verdict:
    """One label, beside the best other pair for its photo."""

    photo: Path
    label: Pair
    suggested: Pair
    score: float
    """The suggestion's probability against the label. Above a half, the label is a suspect."""

    @property
    def is_suspect(self) -> bool:
        return self.score > 0.5

    @property
    def doubt(self) -> Literal["attribute", "object", "both"]:
        if self.label[1] == self.suggested[1]:
            return "attribute"
        return "object" if self.label[0] == self.suggested[0] else "both"

    def to_dict(self) -> dict[str, Any]:
        return {
            "image": str(self.photo),
            "attribute": self.label[0],
            "object": self.label[1],
            "score": self.score,
            "doubt": self.doubt,
            "suggested": {"attribute": self.suggested[0], "object": self.suggested[1]},
        }


@dataclass(frozen=True)
class Duplicates:
    """Photos that are copies or near-copies of one another."""

    photos: list[Path]
    splits: list[str]
    labels: list[Pair]

    @property
    def straddles_splits(self) -> bool:
        return len(self.splits) > 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": list(map(str, self.photos)),
            "splits": self.splits,
            "labels": [{"attribute": a, "object": o} for a, o in self.labels],
        }


@dataclass(frozen=True)
class Review:
    verdicts: list[Verdict]
    """Every label, with the likeliest to be wrong first."""
    duplicates: list[Duplicates]
    """The groups of near-duplicates, starting with those that are in several splits."""

    @property
    def suspects(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.is_suspect]


def review(data: Sources, *, all: bool = False, **options: Any) -> "DataFrame":
    """A frame of the suspect labels, or of `all` of them, with the likeliest to be wrong first.

    Its `attrs["duplicates"]` lists the groups of near-duplicates. The options are those of
    `review_dataset`.
    """
    from pandas import DataFrame

    found = review_dataset(data, **options)
    rows = [
        (str(v.photo), *v.label, v.score, v.doubt, *v.suggested)
        for v in (found.verdicts if all else found.suspects)
    ]
    names = "image attribute object score doubt suggested_attribute suggested_object"
    frame = DataFrame(rows, columns=names.split())
    frame.attrs["duplicates"] = [group.to_dict() for group in found.duplicates]
    return frame


def review_dataset(
    data: Sources,
    *,
    columns: Columns | None = None,
    model: str | Path | Predictor = ZERO_SHOT,
    backbone: str | None = None,
    fast: bool | None = None,
) -> Review:
    """Review any dataset that training reads.

    A `model` that was trained on these labels would agree with their mistakes.
    """
    sources = data if isinstance(data, list | tuple) else [data]
    listings = [read_listing(source, columns=columns) for source in sources]
    for note in (note for listing in listings for note in listing.notes):
        log.info(note)
    entries = [entry for listing in listings for entry in listing.entries if all(entry.pair)]
    _vocabulary([entry.pair for entry in entries])  # Refused before the model loads.
    if isinstance(model, Predictor):
        loaded = model.model
    else:
        loaded = load_model(model, backbone=backbone, fast=fast)
    index = build_index(loaded, list(dict.fromkeys(entry.path for entry in entries)))
    found = review_labels(Searcher(index), entries, near_duplicates(index.photos))
    if straddling := sum(group.straddles_splits for group in found.duplicates):
        log.warning(
            "Warning: the splits share %s of near-duplicates, which inflates a model's measured "
            "accuracy. "
            "Keep each group in one split.",
            counted(straddling, "group"),
        )
    return found


def review_labels(
    searcher: Searcher, entries: Sequence[Entry], copies: Sequence[Sequence[Path]]
) -> Review:
    """Judge each label by a classifier that saw neither its photo nor the photo's `copies`."""
    entries_of: dict[Path, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.path in searcher.index.row_of:
            entries_of[entry.path].append(entry)
    groups = []
    for photos in copies:
        listed = [entry for photo in photos for entry in entries_of.get(photo, ())]
        splits = sorted({entry.split for entry in listed if entry.split})
        groups.append(Duplicates([*photos], [*splits], sorted({entry.pair for entry in listed})))
    groups.sort(key=lambda group: (not group.straddles_splits, len(group.labels) < 2))
    first_copy = {photo: photos[0] for photos in copies for photo in photos}
    # A label is weighed only against the other values of its own field.
    by_field: dict[str, dict[Path, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for photo, listed in entries_of.items():
        for field, pair in sorted({(entry.field, entry.pair) for entry in listed}):
            by_field[field][photo].append(pair)
    varied = [own for own in by_field.values() if len(set[Pair]().union(*own.values())) > 1]
    verdicts = [
        v for own in varied or [*by_field.values()] for v in _judge(searcher, own, first_copy)
    ]
    return Review(sorted(verdicts, key=lambda verdict: -verdict.score), groups)


def _vocabulary(labels: Sequence[Pair]) -> Vocabulary:
    if len(set(labels)) < 2:
        raise UserError("A review compares labels, so it needs photos of at least two pairs.")
    return Vocabulary.of(sorted({a for a, _ in labels}), sorted({o for _, o in labels}))


def _judge(
    searcher: Searcher, labels_of: Mapping[Path, list[Pair]], first_copy: Mapping[Path, Path]
) -> list[Verdict]:
    # Sorted by pair, so that dealing the photos out spreads each pair evenly over the folds.
    listed = sorted((pair, photo) for photo, pairs in labels_of.items() for pair in pairs)
    words = _vocabulary([pair for pair, _ in listed])
    originals = [first_copy.get(photo, photo) for _, photo in listed]
    fold_of = {photo: at % FOLDS for at, photo in enumerate(dict.fromkeys(originals))}
    folds = torch.tensor([fold_of[photo] for photo in originals])
    ids, positions = np.unique(words.ids(pair for pair, _ in listed), return_inverse=True)
    pairs, labels = words.pairs(ids), torch.from_numpy(positions)
    column_of = {pair: column for column, pair in enumerate(pairs)}
    rows = torch.tensor([searcher.index.row_of[photo] for _, photo in listed])
    priors = searcher.word_probabilities(words)
    classifier = RidgeClassifier(centre(searcher.index.embeddings), priors, words)

    verdicts = []
    with progress.stage("checking labels", len(listed), "label") as advance:
        for fold in folds.unique():
            classifier.fit(rows[folds != fold], labels[folds != fold], ids)
            for block in (folds == fold).nonzero()[:, 0].split(_BLOCK):
                for at, logits in zip(
                    block.tolist(), classifier(rows[block]).pairs.numpy(), strict=True
                ):
                    label, photo = listed[at]
                    own = float(logits[column_of[label]])
                    # A photo's other labels do not compete with this one.
                    logits[[column_of[pair] for pair in labels_of[photo]]] = -np.inf
                    score = float(np.exp(-np.logaddexp(0, own - float(logits.max()))))
                    verdicts.append(Verdict(photo, label, pairs[logits.argmax()], score))
                advance(len(block))
    return verdicts
