"""The collection that a visitor has open. Its labels, and which one it is, outlast a restart."""

import hashlib
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from czsl_core.collection.index import build_index
from czsl_core.collection.labelling import Labeller, Proposal, label_table, label_words
from czsl_core.collection.labels import Labels
from czsl_core.collection.review import Review, review_labels
from czsl_core.collection.search import Searcher
from czsl_core.data.duplicates import near_duplicates
from czsl_core.data.images import content_hash
from czsl_core.data.readers.archives import MAX_UNPACKED_BYTES, MAX_ZIP_FILES, unpack_zip
from czsl_core.errors import UserError
from czsl_core.models.model import Model
from czsl_core.runtime.files import write_atomically
from czsl_core.ui.options import MB, Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Workspace

BATCH = 24
PUBLIC_PHOTOS = 2_000


@dataclass(frozen=True)
class Origin:
    """Where a collection is. An `unpacked` one may name no photo outside its own folder."""

    name: str
    path: str
    unpacked: bool
    folder_labels: bool


class Collection:
    """The labels, and what one model has worked out about the photos."""

    def __init__(self, origin: Origin, home: Path) -> None:
        self.origin, path = origin, Path(origin.path)
        # An upload's folder is named by its content, so the same upload finds its labels again.
        file = home / "labels" / f"{_digest([path.name if origin.unpacked else path])}.json"
        confine_to = path if origin.unpacked else None
        self.labels = Labels(path, file, folder_labels=origin.folder_labels, confine_to=confine_to)
        self.key = _digest(self.labels.photos)
        """The page names a photo by its position, which means something only with this key."""
        self.position = {photo: at for at, photo in enumerate(self.labels.photos)}
        self.analysis: Analysis | None = None
        self.copies: list[list[Path]] | None = None

    def analyse(self, model: Model, *, find_copies: bool) -> "Analysis":
        """The slow work: indexing and, for a review, comparing the photos' pixels."""
        if (analysis := self.analysis) is None or analysis.searcher.index.model is not model:
            self.analysis = analysis = None  # One index at a time in memory.
            searcher = Searcher(build_index(model, self.labels.photos))
            self.analysis = analysis = Analysis(searcher, self.labels)
        if find_copies and self.copies is None:
            self.copies = near_duplicates(analysis.searcher.index.photos)
        return analysis

    def table(self, *, relative: bool) -> bytes:
        proposals = self.analysis.proposals() if self.analysis else {}
        return label_table(self.labels, proposals, relative=relative)


class Analysis:
    """Proposals and suspects, each worked out again only once the labels have changed."""

    def __init__(self, searcher: Searcher, labels: Labels) -> None:
        self.searcher, self._labels = searcher, labels
        self._labeller: Labeller | None = None
        self._proposals: tuple[int, dict[Path, Proposal]] = 0, {}
        self._review: tuple[int, Review] | None = None
        self._batch: list[Path] = []
        self._skipped: set[Path] = set()

    @property
    def labeller(self) -> Labeller:
        self._labeller = self._labeller or Labeller(self.searcher)
        return self._labeller

    def proposals(self) -> dict[Path, Proposal]:
        if self._proposals[0] != (revision := self._labels.revision):
            confirmed, words = (
                self._labels.confirmed,
                label_words(self._labels, self.searcher.index.model),
            )
            self._proposals = revision, self.labeller.propose(words, confirmed)
        return self._proposals[1]

    def batch(self) -> list[Path]:
        """The most useful photos. They stay on the page until each is confirmed or skipped."""
        proposals = self.proposals()
        if not any(photo in proposals for photo in self._batch):
            if self._skipped.issuperset(proposals):
                self._skipped.clear()
            self._batch = self.labeller.most_useful(proposals, BATCH, self._skipped)
        return self._batch

    def skip_batch(self) -> None:
        self._skipped.update(self._batch)
        self._batch = []

    def return_to(self, photos: Sequence[Path]) -> None:
        """Show again the photos whose labels were taken back, if the page had moved on."""
        if photos and not set(photos) <= set(self._batch):
            self._batch = list(photos[:BATCH])

    def review(self, copies: list[list[Path]]) -> Review:
        revision = self._labels.revision
        if self._review is None or self._review[0] != revision:
            self._review = revision, review_labels(self.searcher, self._labels.entries(), copies)
        return self._review[1]


def current(workspace: Workspace | None) -> Collection | None:
    """The open collection, which after a restart is the one that was open before."""
    if workspace and workspace.collection is None and (last := _last_opened(workspace)).exists():
        with suppress(ValueError, TypeError):  # A damaged note of it only means opening it again.
            origin = Origin(**json.loads(last.read_bytes())["origin"])
            workspace.collection = Collection(origin, _home(workspace))
    return workspace.collection if workspace else None


def open_path(workspace: Workspace, limits: Limits, typed: str, folder_labels: bool) -> None:
    if limits.public:
        raise UserError("This app is public, so it reads no folder of its own: upload a zip.")
    if not (typed := typed.strip().strip('"')):  # Windows' "Copy as path" adds the quotation marks.
        raise UserError("No path was typed: name a folder, a table or a zip on this machine.")
    path = Path(os.path.realpath(os.path.expanduser(typed)))  # noqa: PTH111 (Path's raises on "~x")
    if not path.exists():
        raise UserError(f"There is no folder or file '{typed}': check the path.")
    with workspace.working():
        is_zip = path.is_file() and path.suffix.lower() == ".zip"
        source = unpack_zip(path, _uploads(workspace)) if is_zip else path
        _open(workspace, limits, Origin(path.name, str(source), is_zip, folder_labels))


def open_upload(
    workspace: Workspace, limits: Limits, uploads: Sequence[Upload], folder_labels: bool
) -> None:
    """Open one zip, or photos with or without a table."""
    if not uploads:
        raise UserError("No file was sent: upload a zip, or choose some photos.")
    if sum(upload.path.stat().st_size for upload in uploads) > limits.upload_bytes:
        raise UserError(
            f"These files are past the limit of {limits.upload_bytes // MB:,} MB together: "
            "send fewer or smaller photos."
        )
    with workspace.working():
        try:
            if len(uploads) == 1 and uploads[0].name.lower().endswith(".zip"):
                name, folder = uploads[0].name, _unzip(uploads[0], _uploads(workspace), limits)
            else:
                name, folder = "Your photos", _gather(uploads, _uploads(workspace))
            _open(workspace, limits, Origin(name, str(folder), True, folder_labels))
        finally:
            if limits.public:
                _drop_old_uploads(workspace)


def reopen(workspace: Workspace, limits: Limits, folder_labels: bool) -> None:
    """Read the open collection again, to find what has changed in it."""
    if collection := current(workspace):
        with workspace.working():
            origin = collection.origin
            _open(
                workspace, limits, Origin(origin.name, origin.path, origin.unpacked, folder_labels)
            )


def write_training_table(workspace: Workspace, collection: Collection) -> Path:
    if not collection.labels.confirmed:
        raise UserError("No label is confirmed yet: accept or correct some proposals first.")
    table = _home(workspace) / "for-training.csv"
    write_atomically(table, label_table(collection.labels, {}, relative=False))
    write_atomically(_home(workspace) / "in-training", Path(collection.origin.path).name)
    return table


def _open(workspace: Workspace, limits: Limits, origin: Origin) -> None:
    """After a refusal, the visitor still has the collection that they had."""
    collection = Collection(origin, _home(workspace))
    if limits.public and (count := len(collection.labels.photos)) > PUBLIC_PHOTOS:
        raise UserError(
            f"{origin.name} has {count:,} photos, past this app's limit of {PUBLIC_PHOTOS:,}: "
            "send fewer, or run the app on your own machine."
        )
    _home(workspace).mkdir(parents=True, exist_ok=True)
    write_atomically(_last_opened(workspace), json.dumps({"version": 1, "origin": asdict(origin)}))
    workspace.collection = collection


def _unzip(upload: Upload, into: Path, limits: Limits) -> Path:
    # Photos hardly shrink in a zip, and macOS adds a hidden file for each.
    return unpack_zip(
        upload.path,
        into,
        max_files=5 * PUBLIC_PHOTOS if limits.public else MAX_ZIP_FILES,
        max_bytes=min(5 * limits.upload_bytes, MAX_UNPACKED_BYTES),
    )


def _gather(uploads: Sequence[Upload], into: Path) -> Path:
    name, count = Counter(upload.name for upload in uploads).most_common(1)[0]
    if count > 1:
        raise UserError(f"Several files are named {name}: upload their folder as a zip.")
    folder = into / _digest(sorted((u.name, content_hash(u.path)) for u in uploads))
    if not folder.is_dir():
        into.mkdir(parents=True, exist_ok=True)
        staged = Path(tempfile.mkdtemp(dir=into))
        for upload in uploads:
            shutil.copyfile(upload.path, staged / upload.name)
        staged.rename(folder)
    return folder


def _drop_old_uploads(workspace: Workspace) -> None:
    """A guest keeps the photos that are open, and those that were last sent to Train."""
    sent, collection = _home(workspace) / "in-training", workspace.collection
    needed = {sent.exists() and sent.read_text(), collection and Path(collection.origin.path).name}
    for folder in _uploads(workspace).glob("*"):
        if folder.name not in needed:
            shutil.rmtree(folder, ignore_errors=True)


def _home(workspace: Workspace) -> Path:
    return workspace.kept / "collection"


def _uploads(workspace: Workspace) -> Path:
    return _home(workspace) / "uploads"


def _last_opened(workspace: Workspace) -> Path:
    return _home(workspace) / "open.json"


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(ascii([*map(str, parts)]).encode()).hexdigest()[:16]
