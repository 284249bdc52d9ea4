"""Finding the photos that cannot be read, before any work starts on the others."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from czsl_core.data.dataset import SPLITS, Dataset, Sample, Split
from czsl_core.data.images import PhotoError, load_photo, map_photos
from czsl_core.data.listing import count_photos
from czsl_core.data.spellings import similar_words
from czsl_core.data.wording import as_lines, counted, some_of
from czsl_core.errors import UserError

log = logging.getLogger(__name__)


def find_unreadable(samples: Sequence[Sample]) -> dict[Sample, str]:
    """A line that names each bad photo and the cause. Every photo is decoded to its end."""

    def fault(path: Path) -> str | None:
        try:
            load_photo(path, min_side=1)
        except PhotoError as error:
            return error.reason
        return None

    paths = list(dict.fromkeys(sample.path for sample in samples))
    reasons = dict(zip(paths, map_photos(fault, paths, "checking photos"), strict=True))
    return {s: f"{s.origin or s.path.name}: {reasons[s.path]}" for s in samples if reasons[s.path]}


def require_readable(
    dataset: Dataset, *, skip_bad: bool, splits: Collection[Split] = SPLITS
) -> Dataset:
    """The dataset with only readable photos in `splits`. Bad ones stop it, unless skipped."""
    if "train" in splits:
        for sentence in (*numeric_words(dataset), *similar_words(dataset)):
            log.warning(sentence)
    checked = [sample for sample in dataset.samples if sample.split in splits]
    bad = find_unreadable(checked)
    if not bad:
        return dataset
    count, lines = counted(count_photos(bad), "photo"), as_lines(list(dict.fromkeys(bad.values())))
    if all(sample in bad for sample in checked):
        raise UserError(
            f"No photo in {dataset.name} can be read. "
            f"A table's paths are absolute, or relative to the table:{lines}",
            hint="\nIf the photos are elsewhere, name their folder with --photo-folder.",
        )
    if not skip_bad:
        raise UserError(
            f"{count} in {dataset.name} cannot be read. Fix or remove them:{lines}",
            hint="\nAdd --skip-bad-photos to go on without them.",
        )
    log.warning("Skipping %s that cannot be read:%s", count, lines)
    kept = replace(dataset, samples=tuple(s for s in dataset.samples if s not in bad))
    if lost := sorted(set(untrained_words(kept)) - set(untrained_words(dataset))):
        log.warning("That leaves no training photo of %s.", some_of(lost))
    return kept


def untrained_words(dataset: Dataset) -> list[str]:
    """The attributes and objects that no training photo shows, as "the object 'pear'"."""
    train, words = dataset.split("train"), dataset.vocabulary
    attributes = set(words.attributes) - {sample.attribute for sample in train}
    objects = set(words.objects) - {sample.object for sample in train}
    return [
        *(f"the attribute '{word}'" for word in sorted(attributes)),
        *(f"the object '{word}'" for word in sorted(objects)),
    ]


def numeric_words(dataset: Dataset) -> list[str]:
    """A sentence for the attributes, and one for the objects, if any of them is only a number."""
    words = {"attributes": dataset.vocabulary.attributes, "objects": dataset.vocabulary.objects}
    return [
        f"Some {kind} are numbers ({some_of(numbers)}). The backbone cannot read meaning from "
        "numbers, so use words if it is to recognise pairs that it never trained on."
        for kind in words
        if (numbers := [word for word in words[kind] if re.fullmatch(r"[-+]?[\d., ]+", word)])
    ]


def unmeasurable_figures(dataset: Dataset, splits: Collection[Split] = SPLITS) -> list[str]:
    """A sentence for each of val and test that cannot give all the standard figures."""
    if dataset.is_catalogue:  # Its figures are those of each field.
        return []
    seen, sentences = dataset.pairs("train"), []
    for split in SPLITS[1:]:
        kinds = {pair in seen for sample in dataset.split(split) for pair in sample.pairs}
        if split not in splits or len(kinds) == 2:
            continue
        if kinds:
            lacking = "unseen" if True in kinds else "seen"
            sentences.append(
                f"The {split} split has no {lacking} pair, so its {lacking} accuracy, harmonic "
                "mean and AUC cannot be measured."
            )
        else:
            sentences.append(f"The {split} split has no photos, so nothing can be measured on it.")
    return sentences
