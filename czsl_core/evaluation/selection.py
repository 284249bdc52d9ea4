"""Choosing the photos to score, so that no model is measured on one that it trained on."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.listing import count_photos
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.data.splits import hash_photos
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.models.model import Model
from czsl_core.models.protocol import Protocol
from czsl_core.scoring.candidates import FilterChoice

Selection = Split | Literal["all"]


@dataclass(frozen=True)
class ChosenPhotos:
    dataset: Dataset
    selection: Selection
    split: Split
    """Where in the dataset the selection's photos are."""
    stored: Sequence[Model]
    """The models that are measured on their own training photos by cross-validation."""
    left_out: Set[str]
    """The digests of the photos that some other model had trained on."""

    def learned_by_one(self, model: Model, rival: Model) -> tuple[int, int]:
        own, theirs = model.photos.trained_on, rival.photos.trained_on
        return len(self.left_out & own - theirs), len(self.left_out & theirs - own)


def choose_photos(
    models: Sequence[Model],
    dataset: Dataset,
    asked: Selection,
    choice: FilterChoice,
    *,
    skip_bad_photos: bool,
) -> ChosenPhotos:
    selection = _selection_for(models[0], dataset, asked)
    dataset = dataset.spelled_as(models[0].record.groups)
    if dataset.is_catalogue and models[0].record.object_field:
        dataset = replace(dataset, object_field=models[0].record.object_field)
    split: Split = "test" if selection == "all" else selection
    if selection == "all":
        dataset = _all_as_test(dataset)
    splits: list[Split] = [split]
    if choice.needs_thresholds and any(choice.kind not in m.record.filters for m in models):
        splits.append("val")
    dataset = require_readable(dataset, skip_bad=skip_bad_photos, splits=splits)
    digests = _digests(dataset, split)
    is_compared = sum(model.trained for model in models) > 1
    stored = [model for model in models if _has_answers_for(model, digests, is_compared)]
    dataset = _without_training_photos(dataset, split, models, stored)
    return ChosenPhotos(dataset, selection, split, stored, digests - _digests(dataset, split))


def split_as_for(
    model: Model,
    sources: Sources,
    split: Selection,
    seed: int | None,
    columns: Columns,
    confine_to: Path | None,
) -> Dataset:
    """The data with the split that was made for the model, unless a seed asks for another."""
    saved = model.photos
    # A model that learned from all its data has no split of its own to make again.
    keep_whole = split == "all" or (bool(saved.cross_validated) and saved.made_split is None)
    return load_dataset(
        sources,
        columns=columns,
        seed=model.record.settings.seed if seed is None else seed,
        saved_split=saved.made_split if seed is None and not keep_whole else None,
        confine_to=confine_to,
        keep_whole=keep_whole,
    )


def _digests(dataset: Dataset, split: Split) -> set[str]:
    return set(hash_photos(sample.path for sample in dataset.split(split)).values())


def _has_answers_for(model: Model, digests: Set[str], is_compared: bool) -> bool:
    """Whether the model's training photos are to be scored by their held-out predictions.

    If there are only a few, they are left out instead, except in a comparison, where they may be
    exactly the photos that were corrected.
    """
    if is_compared and model.record.started_from:
        return False  # Most predictions are its parent's, and would hide any regressions.
    learned = digests & model.photos.trained_on
    is_needed = is_compared or 2 * len(learned) > len(digests)
    return is_needed and bool(learned & model.photos.cross_validated)


def _selection_for(model: Model, dataset: Dataset, asked: Selection) -> Selection:
    """A model's folds took the place of the splits that its data lacks."""
    if not model.photos.cross_validated:
        return asked
    if len(dataset.split("train")) == len(dataset.samples):
        return "all"
    return "train" if asked == "val" and not dataset.split("val") else asked


def _all_as_test(dataset: Dataset) -> Dataset:
    """Every photo in the test split. A given training split still says which pairs are seen."""
    samples = tuple(replace(sample, split="test") for sample in dataset.samples)
    is_split = not dataset.split_was_made and len(dataset.split("train")) < len(samples)
    seen = dataset.pairs("train") if is_split else frozenset()
    return replace(dataset, samples=samples, listed_pairs={"train": seen})


def _without_training_photos(
    dataset: Dataset, split: Split, models: Sequence[Model], stored: Sequence[Model]
) -> Dataset:
    """The dataset without the split's photos that any model trained on, and with notes of that.

    They stay where they were asked for, and where a paper's protocol fixes the split. The
    `stored` models answer from cross-validation, so the photos that it covered stay too.
    """
    hashes = hash_photos(sample.path for sample in dataset.split(split))
    in_training = _digests(dataset, "train")
    notes, left_out = list(dataset.notes), set()
    is_compared = sum(model.trained for model in models) > 1
    for model in models:
        trained_on = model.photos.trained_on
        unusable = trained_on
        if model in stored:
            # In a comparison, a photo that was only withheld with its pair would count for one row.
            covered = model.photos.held_out.keys() if is_compared else model.photos.cross_validated
            unusable = trained_on - covered
        shared = {s for s in dataset.split(split) if hashes.get(s.path) in unusable}
        if not shared:
            continue
        photos = counted(count_photos(shared), "photo")
        is_protocol = model.record.protocol is Protocol.PUBLISHED and trained_on == in_training
        if model not in stored and (split == "train" or is_protocol):
            notes.append(
                f"{model.name} was trained on {photos} of these, which inflates its results."
            )
        else:
            notes.append(f"Left out {photos} that {model.name} was trained on.")
            left_out |= shared
    kept = tuple(sample for sample in dataset.samples if sample not in left_out)
    if left_out and not any(sample.split == split for sample in kept):
        raise UserError(
            f"Every one of these photos of {dataset.name} was used in training, so none can "
            "measure the model: evaluate it on other photos."
        )
    return replace(dataset, samples=kept, notes=tuple(notes))
