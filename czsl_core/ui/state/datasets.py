"""Taking in a visitor's dataset: an upload, a folder on this machine, or the sample."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import Dataset
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.listing import count_photos
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.data.readers.archives import MAX_UNPACKED_BYTES, MAX_ZIP_FILES, unpack_zip
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES
from czsl_core.data.sample import make_sample
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.runtime.files import write_atomically
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, Source, Workspace

_SOURCE_FILE = "dataset.json"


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
        _replace(workspace, limits, lambda folder: _gather(uploads, folder))


def read_again(workspace: Workspace, limits: Limits, columns: Columns) -> None:
    """Read the latest source, which may have been refused, with these columns."""
    if (source := workspace.offered) is None:
        raise UserError("There is no dataset to read again: upload one.")
    _replace(workspace, limits, lambda _: replace(source, columns=columns))


def restore(workspace: Workspace, limits: Limits) -> None:
    """Load the dataset that was in use when the app last stopped, if it is still there."""
    if workspace.data is None and workspace.offered is None:
        with suppress(OSError, ValueError, UserError):
            source = TypeAdapter(Source).validate_json((workspace.kept / _SOURCE_FILE).read_bytes())
            _replace(workspace, limits, lambda _: source)


def require_readable_photos(data: Data, skip_bad: bool) -> None:
    bad = sum(problem.kind == "unreadable" for problem in data.inspection.problems)
    if bad and not skip_bad:
        raise UserError(
            f"{counted(bad, 'photo')} of the dataset cannot be read: mend them, or tick “Skip "
            "unreadable photos”."
        )


def for_training(data: Data, skip_bad: bool, *, needs_split: bool = False) -> Dataset:
    """A paper's protocol needs a split, so one is made if the data came without."""
    require_readable_photos(data, skip_bad)
    dataset = _load(data.source, keep_whole=False) if needs_split else data.dataset
    return require_readable(dataset, skip_bad=True) if skip_bad else dataset


def remove_unused(workspace: Workspace) -> None:
    """Delete the uploads that no page shows, and that no job could still resume with."""
    sources = [workspace.offered, workspace.data and workspace.data.source, *workspace.being_read]
    needed = {source.folder for source in sources if source}
    photos = []
    for name, status in workspace.jobs().items():
        if status.state != "finished":
            with suppress(UserError):
                photos += [s.path for s in workspace.job(name).request().dataset.samples[:1]]
    for folder in set(workspace.kept.glob("datasets/*")) - needed:
        if not any(photo.resolve().is_relative_to(folder.resolve()) for photo in photos):
            shutil.rmtree(folder, ignore_errors=True)


def _replace(workspace: Workspace, limits: Limits, fetch: Callable[[Path], Source]) -> None:
    """After a refusal, the visitor still has the dataset that they had."""
    with workspace.working():
        (datasets := workspace.kept / "datasets").mkdir(parents=True, exist_ok=True)
        try:
            workspace.offered = source = fetch(Path(tempfile.mkdtemp(dir=datasets)))
            dataset = _load(source, keep_whole=True)
            _check_size(dataset, limits)
            workspace.data = Data(source, dataset, inspect_dataset(dataset))
            write_atomically(workspace.kept / _SOURCE_FILE, TypeAdapter(Source).dump_json(source))
        finally:
            remove_unused(workspace)


def _load(source: Source, *, keep_whole: bool) -> Dataset:
    dataset = load_dataset(
        source.path, columns=source.columns, confine_to=source.confine_to, keep_whole=keep_whole
    )
    return replace(dataset, name=source.name or dataset.name)


def _check_size(dataset: Dataset, limits: Limits) -> None:
    for count, limit, noun in (
        (count_photos(dataset.samples), limits.dataset_photos, "photos"),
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


def _gather(uploads: list[Upload], folder: Path) -> Source:
    """A browser sends files without their folders, so the table's photos are found by name."""
    tables = [upload for upload in uploads if Path(upload.name).suffix.lower() in MANIFEST_SUFFIXES]
    if not tables or len(tables) == len(uploads):
        raise UserError(
            "That is not a dataset: upload one zip, or choose a table (such as a CSV or xlsx) and "
            "its photos together."
        )
    ((commonest, count),) = Counter(upload.name for upload in uploads).most_common(1)
    if count > 1:
        raise UserError(f"Several files are named {commonest}: upload the folder as a zip.")
    for upload in uploads:
        shutil.copyfile(upload.path, folder / upload.name)
    return Source(tables[0].name, folder if tables[1:] else folder / tables[0].name, folder)
