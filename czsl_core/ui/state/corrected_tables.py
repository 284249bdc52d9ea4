"""A table that is uploaded again keeps the photos and the columns of the upload before it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from czsl_core.data.images import find_files, find_photos
from czsl_core.ui.state.workspace import DatasetSource


def beside_earlier_photos(table: Path, earlier: DatasetSource | None) -> Path | None:
    """The table's new place, among copies of the earlier upload's photos, if it had any."""
    if earlier is None or earlier.folder is None:
        return None
    root = earlier.path if earlier.path.is_dir() else earlier.path.parent
    # An upload's files lie in one folder inside the app's, and a table may be deeper in a zip.
    while earlier.folder not in (root, root.parent):
        root = root.parent
    if not (photos := list(find_photos(root))):
        return None
    # A table names its photos from where it lies, so it takes the place of the one it corrects.
    tables = [file for file in find_files(root) if file.suffix.lower() == table.suffix.lower()]
    corrected = min(tables, key=lambda file: file.name != table.name, default=root / table.name)
    for photo in photos:
        (copy := table.parent / photo.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(photo, copy)
        except OSError:  # Some file systems have no hard links.
            shutil.copyfile(photo, copy)
    (place := table.parent / corrected.parent.relative_to(root)).mkdir(parents=True, exist_ok=True)
    return table.rename(place / table.name)


def with_earlier_columns(
    source: DatasetSource, headings: list[str], earlier: DatasetSource, earlier_headings: list[str]
) -> DatasetSource:
    """Another table is read afresh, and so is one that has lost a column that was chosen."""
    columns = earlier.columns
    chosen = {*columns.fields, columns.image, columns.object, columns.label, columns.split} - {None}
    has_same_name = (source.name or source.path) == (earlier.name or earlier.path)
    is_same_table = has_same_name or (bool(headings) and headings == earlier_headings)
    keeps_columns = chosen & set(earlier_headings) <= set(headings)
    return replace(source, columns=columns) if is_same_table and keeps_columns else source
