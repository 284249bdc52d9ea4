"""Choosing the photos to score, so that no model is measured on one that it trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.listing import count_photos
from czsl_core.data.loading import Columns, Sources, load_dataset
from czsl_core.data.splits import hash_photos
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.models.protocol import Protocol

if TYPE_CHECKING:
    from czsl_core.models.model import Model

Selection = Split | Literal["all"]


def reading_options(columns: Columns | None, skip_bad_photos: bool) -> Columns:
    """Going on without bad photos includes the rows that cannot be read."""
    columns = columns or Columns()
    return replace(columns, skip_bad_rows=True) if skip_bad_photos else columns


def split_as_for(
    model: "Model",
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


def split_to_score(model: "Model", dataset: Dataset, asked: Selection) -> Selection:
    """A model's folds took the place of the splits that its data lacks."""
    if not model.photos.cross_validated:
        return asked
    if len(dataset.split("train")) == len(dataset.samples):
        return "all"
    return "train" if asked == "val" and not dataset.split("val") else asked


def all_as_test(dataset: Dataset) -> Dataset:
    """Every photo in the test split. A given training split still says which pairs are seen."""
    samples = tuple(replace(sample, split="test") for sample in dataset.samples)
    is_split = not dataset.split_was_made and len(dataset.split("train")) < len(samples)
    seen = dataset.pairs("train") if is_split else frozenset()
    return replace(dataset, samples=samples, listed_pairs={"train": seen})


def without_training_photos(
    dataset: Dataset, split: Split, models: Sequence["Model"], stored: Sequence["Model"]
) -> Dataset:
    """The dataset without the split's photos that any model trained on, and with notes of that.

    They stay where they were asked for, and where a paper's protocol fixes the split. The
    `stored` models answer from cross-validation, so the photos that it covered stay too.
    """
    hashes = hash_photos(sample.path for sample in dataset.split(split))
    in_training = set(hash_photos(sample.path for sample in dataset.split("train")).values())
    notes, left_out = list(dataset.notes), set()
    for model in models:
        trained_on = model.photos.trained_on
        unusable = trained_on - model.photos.cross_validated if model in stored else trained_on
        shared = {s for s in dataset.split(split) if hashes.get(s.path) in unusable}
        if not shared:
            continue
        photos = counted(count_photos(shared), "photo")
        is_protocol = model.record.protocol is Protocol.PUBLISHED and trained_on == in_training
        if model not in stored and (split == "train" or is_protocol):
            notes.append(f"{model.name} was trained on {photos} of these, which flatters it.")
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
