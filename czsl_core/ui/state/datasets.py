"""Taking in a visitor's dataset: an upload, a folder on this machine, or the sample."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import Dataset, Split
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.data.readers.archives import MAX_UNPACKED_BYTES, MAX_ZIP_FILES, unpack_zip
from czsl_core.data.readers.manifest import read_manifest
from czsl_core.data.readers.tables import TABLE_SUFFIXES
from czsl_core.data.sample import make_sample
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, Source, Workspace


def use_sample(workspace: Workspace, limits: Limits) -> None:
    _replace(workspace, limits, lambda folder: Source("sample", make_sample(folder), folder))


def use_path(workspace: Workspace, limits: Limits, path: str) -> None:
    if limits.public:
        raise UserError("This app is public, so it reads no folder of its own: upload a zip.")
    if not path.strip():
        raise UserError("No path was typed: name a folder, a table or a zip on this machine.")
    # Windows' "Copy as path" adds the quotation marks.
    _replace(workspace, limits, lambda _: Source(None, Path(path.strip().strip('"'))))


def use_table(workspace: Workspace, limits: Limits, table: Path, name: str) -> None:
    """A table that the app itself wrote. It is copied, so later labelling does not change it."""

    def copy(folder: Path) -> Source:
        return Source(name, Path(shutil.copy(table, folder)), folder, trusted=True)

    _replace(workspace, limits, copy)


def use_upload(workspace: Workspace, limits: Limits, uploads: list[Upload]) -> None:
    if sum(upload.path.stat().st_size for upload in uploads) > limits.upload_bytes:
        raise UserError(
            f"These files are past the limit of {limits.upload_bytes // MB:,} MB together: "
            "send fewer or smaller photos."
        )
    if len(uploads) == 1 and uploads[0].name.lower().endswith(".zip"):
        _replace(workspace, limits, lambda folder: _unzip(uploads[0], folder, limits))
    else:
        _replace(workspace, limits, lambda folder: _lay_out(uploads, folder))


def usable(data: Data, skip_bad: bool, saved_split: Mapping[str, Split] | None = None) -> Dataset:
    """The dataset for a job, divided by a model's saved split if it came without one."""
    bad = sum(problem.kind == "unreadable" for problem in data.inspection.problems)
    if bad and not skip_bad:
        raise UserError(
            f"{counted(bad, 'photo')} of the dataset cannot be read: mend them, or tick “Skip "
            "unreadable photos”."
        )
    divide = saved_split and data.dataset.split_was_made
    dataset = _load(data.source, saved_split) if divide else data.dataset
    return require_readable(dataset, skip_bad=True) if bad else dataset


def _replace(workspace: Workspace, limits: Limits, fetch: Callable[[Path], Source]) -> None:
    """After a refusal, the visitor still has the dataset that they had."""
    with workspace.working():
        datasets = workspace.kept / "datasets"
        datasets.mkdir(parents=True, exist_ok=True)
        try:
            source = fetch(Path(tempfile.mkdtemp(dir=datasets)))
            dataset = _load(source)
            _check_size(dataset, limits)
            workspace.data = Data(source, dataset, inspect_dataset(dataset))
        finally:
            needed = {user.source.folder for user in (workspace.data, workspace.training) if user}
            for folder in set(datasets.iterdir()) - needed:
                shutil.rmtree(folder, ignore_errors=True)


def _load(source: Source, saved_split: Mapping[str, Split] | None = None) -> Dataset:
    dataset = load_dataset(
        source.path, saved_split=saved_split, confine_to=None if source.trusted else source.folder
    )
    return replace(dataset, name=source.name or dataset.name)


def _check_size(dataset: Dataset, limits: Limits) -> None:
    for count, limit, noun in (
        (len(dataset.samples), limits.dataset_photos, "photos"),
        (len(dataset.vocabulary), limits.dataset_pairs, "attribute × object pairs"),
    ):
        if limit and count > limit:
            raise UserError(
                f"{dataset.name} has {count:,} {noun}, past this app's limit of {limit:,}: send "
                "fewer, or run the app on your own machine."
            )


def _unzip(upload: Upload, folder: Path, limits: Limits) -> Source:
    # Photos hardly shrink in a zip, and macOS adds a hidden file for each.
    photos = limits.dataset_photos
    unpacked = unpack_zip(
        upload.path,
        folder,
        max_files=5 * photos + 1_000 if photos else MAX_ZIP_FILES,
        max_bytes=min(5 * limits.upload_bytes, MAX_UNPACKED_BYTES),
    )
    return Source(upload.name, unpacked.rename(folder / upload.name), folder)


def _lay_out(uploads: list[Upload], folder: Path) -> Source:
    """A browser sends files without their folders, so each goes where the table expects it."""
    tables = [upload for upload in uploads if Path(upload.name).suffix.lower() in TABLE_SUFFIXES]
    if not tables or len(tables) == len(uploads):
        raise UserError(
            "That is not a dataset: upload one zip, or choose a table (CSV, TSV or xlsx) and its "
            "photos together."
        )
    for upload in uploads:
        shutil.copyfile(upload.path, folder / upload.name)
    entries = read_manifest([folder / table.name for table in tables], Columns()).entries
    listed = {entry.path for entry in entries}
    for names in ([upload.name for upload in uploads], [path.name for path in listed]):
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise UserError(f"Several photos are named {name}: upload the folder as a zip.")
    for path in listed:
        sent = folder / path.name
        if sent.is_file() and not path.exists() and folder in path.resolve().parents:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            sent.rename(path.resolve())
    return Source(tables[0].name, folder, folder)
