"""Taking in a visitor's dataset: an upload, a folder on this machine, or the sample."""

import csv
import io
import secrets
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from czsl_core.data.checks import require_readable
from czsl_core.data.dataset import Dataset
from czsl_core.data.images import find_files, find_photos
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.listing import count_photos
from czsl_core.data.loading import Columns, load_dataset
from czsl_core.data.readers.tables import MANIFEST_SUFFIXES, read_tables
from czsl_core.data.sample import make_sample
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.runtime.files import write_atomically
from czsl_core.ui.options import Limits
from czsl_core.ui.state import corrected_tables, intake
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Data, DatasetSource, Workspace

_SOURCE_FILE = "dataset.json"
_TYPED_LABELS = "labels.csv"


class NoLabelsYet(UserError):
    """Photos came alone. They are kept, for `label_loose_photos`."""


def use_sample(workspace: Workspace, limits: Limits) -> None:
    _replace(workspace, limits, lambda folder: DatasetSource("sample", make_sample(folder), folder))


def use_path(workspace: Workspace, limits: Limits, typed: str) -> None:
    path = Path(intake.typed_path(typed, limits))
    _replace(workspace, limits, lambda _: _as_before(DatasetSource(None, path), workspace))


def use_table(
    workspace: Workspace, limits: Limits, table: Path, name: str, columns: Columns
) -> None:
    """A table that the app itself wrote. It is copied, so later labelling does not change it."""

    def copy(folder: Path) -> DatasetSource:
        return DatasetSource(
            name, Path(shutil.copy(table, folder)), folder, columns=columns, trusted=True
        )

    _replace(workspace, limits, copy)


def use_upload(workspace: Workspace, limits: Limits, uploads: list[Upload]) -> None:
    """One zip, a table with its photos, photos alone, or a corrected table alone."""

    def take_in(folder: Path) -> DatasetSource:
        files = intake.take_in(uploads, folder, limits, limits.dataset_photos)
        if intake.is_one_zip(uploads):
            return DatasetSource(uploads[0].name, files.rename(folder / uploads[0].name), folder)
        tables = [upload.name for upload in uploads if _is_table(Path(upload.name))]
        if not any(find_photos(files)):
            if len(tables) == len(uploads) == 1 and (
                table := corrected_tables.beside_earlier_photos(
                    files / tables[0], workspace.offered
                )
            ):
                return DatasetSource(tables[0], table, folder)
            raise UserError(
                "That is not a dataset: upload one zip, a table (such as a CSV or xlsx) together "
                "with its photos, or photos of one product."
            )
        if not tables:
            return DatasetSource(None, files / _TYPED_LABELS, folder, loose_photos=True)
        return DatasetSource(tables[0], files / tables[0] if len(tables) == 1 else files, folder)

    _replace(workspace, limits, lambda folder: _as_before(take_in(folder), workspace))


def _as_before(source: DatasetSource, workspace: Workspace) -> DatasetSource:
    if (earlier := workspace.offered) is None:
        return source
    headings = column_names(source), column_names(earlier)
    return corrected_tables.with_earlier_columns(source, headings[0], earlier, headings[1])


def require_version(workspace: Workspace, shown: str) -> None:
    """All of a visitor's browser tabs share one dataset, and any of them may have replaced it."""
    if shown != workspace.version:
        raise UserError(
            "The dataset has changed since this page showed it, perhaps in another browser tab: "
            "reload the page, and check it before you try again."
        )


def label_loose_photos(
    workspace: Workspace, limits: Limits, attribute: str | None, object_: str | None
) -> None:
    """Give one pair to all the photos that came alone."""
    source, pair = workspace.offered, ((attribute or "").strip(), (object_ or "").strip())
    if source is None or not source.loose_photos:
        raise UserError("No photos are waiting for their words: upload some.")
    if not all(pair):
        raise UserError("Type the photos’ attribute and object, such as peeled and onion.")
    if workspace.data and workspace.data.source.typed_pair == pair:
        return

    def write_table(_: Path) -> DatasetSource:
        table = io.StringIO()
        writer = csv.writer(table, quoting=csv.QUOTE_ALL)
        writer.writerow(["image", "attribute", "object"])
        writer.writerows([photo.name, *pair] for photo in find_photos(source.path.parent))
        write_atomically(source.path, table.getvalue())
        return replace(source, name=" ".join(pair), typed_pair=pair)

    _replace(workspace, limits, write_table)


def read_again(workspace: Workspace, limits: Limits, columns: Columns) -> None:
    """Read the latest source, which may have been refused, with these columns."""
    if (source := workspace.offered) is None:
        raise UserError("There is no dataset to read again: upload one.")
    _replace(workspace, limits, lambda _: replace(source, columns=columns))


def refresh(workspace: Workspace, limits: Limits) -> None:
    """Catch up with a dataset on this machine, which its owner may have fixed meanwhile."""
    data = workspace.data
    if data is None or data.source.folder is not None:
        return
    had_bad_photos = any(problem.kind == "unreadable" for problem in data.inspection.problems)
    if had_bad_photos or _load(data.source, keep_whole=True) != data.dataset:
        _replace(workspace, limits, lambda _: data.source)


def still_says(source: DatasetSource, dataset: Dataset) -> bool:
    """Whether the source still gives each of these photos the label that it has here."""
    labels = {(sample.path, sample.pair) for sample in _load(source, keep_whole=True).samples}
    return all((sample.path, sample.pair) in labels for sample in dataset.samples)


def column_names(source: DatasetSource) -> list[str]:
    """The headings of the source's table, if it has one that can be read."""
    with suppress(OSError, UserError, RuntimeError):  # The last is for a '~' that names no user.
        path = source.path.expanduser()
        tables = filter(_is_table, find_files(path) if path.is_dir() else [path])
        # A read-me or a file of settings is the table only where there is no other.
        table = min(tables, key=lambda file: file.suffix.lower() in (".txt", ".json"), default=None)
        if table is not None:
            return [name for name in read_tables(table, source.columns.score)[0].header if name]
    return []


def restore(workspace: Workspace, limits: Limits) -> None:
    """Load the dataset that was in use when the app last stopped, if it is still there."""
    if workspace.data is None and workspace.offered is None:
        with suppress(OSError, ValueError, UserError):
            source = TypeAdapter(DatasetSource).validate_json(
                (workspace.kept / _SOURCE_FILE).read_bytes()
            )
            _replace(workspace, limits, lambda _: source)


def require_readable_photos(data: Data, skip_bad: bool) -> None:
    bad = sum(problem.kind == "unreadable" for problem in data.inspection.problems)
    if bad and not skip_bad:
        raise UserError(
            f"{counted(bad, 'photo')} of the dataset cannot be read: fix them, or tick “Skip "
            "unreadable photos”."
        )


def for_training(data: Data, skip_bad: bool, *, needs_split: bool = False) -> Dataset:
    """A paper's protocol needs a split, so one is made if the data came without."""
    require_readable_photos(data, skip_bad)
    dataset = _load(data.source, keep_whole=False) if needs_split else data.dataset
    return require_readable(dataset, skip_bad=True) if skip_bad else dataset


def remove_unused(workspace: Workspace) -> None:
    """Delete the uploads that no page shows, and that no job could still resume with."""
    sources = [workspace.offered, *workspace.being_read]
    if workspace.data:
        sources.append(workspace.data.source)
    needed = {source.folder for source in sources if source}
    photos = []
    for name, status in workspace.jobs().items():
        if status.state != "finished":
            with suppress(UserError):
                photos += [s.path for s in workspace.job(name).request().dataset.samples[:1]]
    for folder in set(workspace.kept.glob("datasets/*")) - needed:
        if not any(photo.resolve().is_relative_to(folder.resolve()) for photo in photos):
            shutil.rmtree(folder, ignore_errors=True)


def _replace(workspace: Workspace, limits: Limits, fetch: Callable[[Path], DatasetSource]) -> None:
    """After a refusal, the visitor still has the dataset that they had.

    Photos that came alone replace it at once, so that nothing can train on the previous product.
    """
    with workspace.working():
        (datasets := workspace.kept / "datasets").mkdir(parents=True, exist_ok=True)
        try:
            workspace.offered = source = fetch(Path(tempfile.mkdtemp(dir=datasets)))
            workspace.version = secrets.token_hex(4)
            if source.loose_photos:
                workspace.data = None
            dataset = _load(source, keep_whole=True)
            _check_size(dataset, limits)
            workspace.data = Data(source, dataset, inspect_dataset(dataset))
            # A page that arrived during the reading has shown the earlier dataset.
            workspace.version = secrets.token_hex(4)
            write_atomically(
                workspace.kept / _SOURCE_FILE, TypeAdapter(DatasetSource).dump_json(source)
            )
        finally:
            remove_unused(workspace)


def _load(source: DatasetSource, *, keep_whole: bool) -> Dataset:
    if source.loose_photos and not source.path.exists():
        photos = counted(len(list(find_photos(source.path.parent))), "photo")
        raise NoLabelsYet(f"{photos} came with no table. Type below what they all show.")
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


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in MANIFEST_SUFFIXES
