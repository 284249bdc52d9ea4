"""The flags of every command that reads a dataset."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from czsl_core.data.box_formats import BoxFormat
from czsl_core.data.checks import require_readable, unmeasurable_figures
from czsl_core.data.dataset import SPLITS, Dataset, Split
from czsl_core.data.loading import Columns, load_dataset

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class DataOptions:
    data: Annotated[list[list[Path]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="PATH ...")]
    """The dataset: a table, a folder of labelled folders, a benchmark's folder or a zip. Several
    can be given.
    """
    image_column: str | None = None
    """The table's column of photo paths, if it has an unusual name."""
    attribute_column: str | None = None
    """The table's column of attributes. For a catalogue, name one column for each field, as in
    colour,material.
    """
    object_column: str | None = None
    """The table's column of objects, if it has an unusual name."""
    label_column: str | None = None
    """The table's column of whole labels, such as 'red cap', if it has an unusual name."""
    split_column: str | None = None
    """The table's column that says train, val or test, or a true/false column such as is_valid."""
    photo_folder: Path | None = None
    """The folder with the table's photos, if they are not found beside the table."""
    object_words: str | None = None
    """The object names, as in 'cap,flip flops'. Give them if it is unclear which part of a label is
    the object.
    """
    box_format: Annotated[BoxFormat | None, tyro.conf.arg(metavar="FORMAT")] = None
    """The format of a table's bounding boxes, if its headers do not show it: xyxy (edges), xywh
    (corner and size) or cxcywh (centre and size). The numbers are in pixels, unless you add
    -fraction or -percent. With none, boxes are ignored and whole photos are used.
    """
    skip_bad_rows: bool = False
    """Skip the rows and folders that cannot be understood, instead of stopping."""
    skip_bad_photos: bool = False
    """Skip the photos that are missing or cannot be read, and bad rows too, instead of stopping."""

    @property
    def sources(self) -> list[Path]:
        """The paths after every --data."""
        return [path for paths in self.data for path in paths]

    @property
    def columns(self) -> Columns:
        return Columns(
            image=self.image_column,
            attribute=self.attribute_column,
            object=self.object_column,
            split=self.split_column,
            label=self.label_column,
            photo_folder=self.photo_folder,
            object_words=self.object_words,
            box_format=self.box_format,
            skip_bad_rows=self.skip_bad_rows or self.skip_bad_photos,
        )

    def load(
        self,
        *,
        seed: int = 0,
        saved_split: Mapping[str, Split] | None = None,
        splits: Collection[Split] = SPLITS,
    ) -> Dataset:
        """The dataset, with every photo in `splits` known to be readable."""
        dataset = load_dataset(
            self.sources, columns=self.columns, seed=seed, saved_split=saved_split
        )
        for note in dataset.notes:
            log.info(note)
        dataset = require_readable(dataset, skip_bad=self.skip_bad_photos, splits=splits)
        if "train" in splits:  # In evaluation it is the model that says which pairs are seen.
            for sentence in unmeasurable_figures(dataset, splits):
                log.warning(sentence)
        return dataset
