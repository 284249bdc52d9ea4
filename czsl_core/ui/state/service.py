"""Everything that the tabs share on the server."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.predictor import Predictor
from czsl_core.runtime import caches
from czsl_core.ui.options import Limits
from czsl_core.ui.state.models import OWN, ModelRegistry, label, own_label
from czsl_core.ui.state.photos import Photos
from czsl_core.ui.state.uploads import sweep_uploads, upload_folder
from czsl_core.ui.state.workspace import IDLE_SECONDS, Visitors, Workspace
from czsl_core.vocabulary import clean_words

log = logging.getLogger(__name__)

MAX_TOP_K = 20


class Service:
    """`scratch` is for files that may go when the app stops."""

    def __init__(self, registry: ModelRegistry, limits: Limits, scratch: Path, runs: Path) -> None:
        self.registry, self.limits, self.scratch = registry, limits, scratch
        self.photos = Photos(registry.backbone, limits)
        owners_runs = None if limits.public else runs
        self.visitors = Visitors(scratch, owners_runs, held_uploads=2 * limits.batch_photos)

    @contextmanager
    def serving(self, token: str | None) -> Iterator[None]:
        """What the work inside caches, and the uploads that it opens, are this visitor's."""
        workspace = self.visitors.visit(token)
        if workspace is None:
            yield
            return
        try:
            with caches.private(workspace.cache), workspace.uploads.collecting():
                yield
        finally:
            if workspace.is_deleted:
                self._delete(workspace)
            self._delete_discarded(workspace)

    def delete_visitor(self, token: str) -> None:
        if not self.limits.public:
            raise UserError("The app never deletes the owner's runs: remove the folder yourself.")
        if workspace := self.visitors.find(token):
            with workspace.working():
                self._delete(workspace)

    def sweep(self, idle_seconds: float = IDLE_SECONDS) -> None:
        """Delete what is left of the guests who have gone, and uploads that nobody holds."""
        for workspace in self.visitors.idle(idle_seconds):
            if self.limits.public:
                self._delete(workspace)
            else:
                workspace.uploads.discard_all()
                self._delete_discarded(workspace)
        sweep_uploads(self._held_files())

    def _delete(self, guest: Workspace) -> None:
        self.visitors.delete(guest)
        self._delete_discarded(guest)
        self.registry.unload_own()
        self.photos = Photos(self.registry.backbone, self.limits)

    def _delete_discarded(self, workspace: Workspace) -> None:
        """Two visitors who send the same file share one copy."""
        if discarded := workspace.uploads.take_discarded():
            for file in discarded - self._held_files():
                with suppress(OSError):  # Windows keeps a file that is open, until the next sweep.
                    file.unlink()

    def _held_files(self) -> set[Path]:
        return {file for each in self.visitors.all() for file in each.uploads.files()}

    def shared_choices(self) -> list[tuple[str, str]]:
        return [(self.registry.label(name), name) for name in self.registry.names]

    def own_choices(self, token: str | None) -> list[tuple[str, str]]:
        workspace = self.visitors.find(token)
        folders = workspace.models().values() if workspace else ()
        return [(own_label(folder), OWN + folder.name) for folder in folders]

    def choices(self, token: str | None) -> list[tuple[str, str]]:
        """The label and the name of each model that this visitor may use."""
        return self.shared_choices() + self.own_choices(token)

    def listing(self, token: str | None) -> str:
        """Text that changes when the visitor's list of models does."""
        return ", ".join(shown for shown, _ in self.choices(token))

    def own_folder(self, token: str | None, name: str | None) -> Path:
        if not name:
            raise UserError("You have no model of your own yet: train or upload one.")
        workspace = self.visitors.find(token)
        models = workspace.models() if workspace else {}
        if folder := models.get(name.removeprefix(OWN)):
            return folder
        raise UserError(f"There is no model '{label(name)}' here: choose another.")

    def folder(self, token: str | None, name: str | None) -> Path:
        """The checkpoint of a listed model."""
        if name == ZERO_SHOT:
            raise UserError("Zero-shot has learned nothing to add to: train a new model.")
        return self.registry.folders.get(name or "") or self.own_folder(token, name)

    def predictor(self, token: str | None, name: str | None) -> Predictor:
        """Only a listed name is loaded: never a path or a Hub repo."""
        if not name:
            raise UserError("No model is chosen: choose one.")
        if name.startswith(OWN):
            return self.registry.own(self.own_folder(token, name))
        return self.registry.shared(name)

    def words(self, vocabulary: str, attributes: str | None, objects: str | None) -> dict[str, Any]:
        """The options for `Predictor.rank`. A vocabulary is never a file's name here."""
        if vocabulary in ("auto", "model", "broad"):
            return {"vocabulary": vocabulary}
        if vocabulary == "known":
            return {"vocabulary": "model", "filter": "known"}
        if vocabulary != "typed":
            raise UserError(
                f"There is no vocabulary '{vocabulary}': use auto, model, known or broad."
            )
        return self.typed(attributes or "", "attribute") | self.typed(objects or "", "object")

    def typed(self, text: str, kind: str) -> dict[str, Any]:
        words, limit = clean_words(text, kind), self.limits.typed_words
        if len(words) > limit:
            raise UserError(f"{len(words):,} {kind}s is past the limit of {limit:,}: type fewer.")
        return {f"{kind}s": words}

    @staticmethod
    def top_k(asked: Any) -> int:
        if asked not in range(1, MAX_TOP_K + 1):
            raise UserError(f"Ask for 1 to {MAX_TOP_K} answers, as a whole number.")
        return int(asked)

    @staticmethod
    def min_score(typed: str | None) -> float | None:
        """From a percentage. A blank leaves the model's own."""
        if not (percent := (typed or "").strip("% ")):
            return None
        with suppress(ValueError):
            if 0 <= float(percent) <= 100:
                return float(percent) / 100
        raise UserError("The confidence threshold is a percentage: type 0 to 100.")

    def describe(self, error: Exception) -> str:
        """What a visitor is told. A fault of ours goes to the log, and its details stay there."""
        if isinstance(error, UserError):
            return self.without_paths(str(error))
        log.error("A request failed.", exc_info=error)
        return "Something went wrong on the server, and its log has the details: try again."

    def without_paths(self, message: str) -> str:
        """Paths of uploads mean nothing to a visitor, and in public no path is their business."""
        private = [self.scratch, upload_folder()]
        if self.limits.public:
            private += [
                Path.home(),
                Path.cwd(),
                Path(tempfile.gettempdir()),
                Path(__file__).parents[3],
            ]
        roots = sorted({str(path) for path in private if path.name}, key=len, reverse=True)
        return re.sub(
            rf"(?:{'|'.join(map(re.escape, roots))})(?:[/\\][^\s/\\']+)*[/\\]", "", message
        )
