"""The models that a page can choose from, each loaded when it is first used."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import Backbone
from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.models.lookup import find_checkpoint
from czsl_core.models.model import Model
from czsl_core.models.record import CONFIG_FILE, read_record
from czsl_core.predictor import Predictor
from czsl_core.runtime.device import exclusive
from czsl_core.runtime.paths import assets_dir

OWN = "yours:"
"""Starts the name of a visitor's own model, so that it never hides a shared one."""
_LABELS = {
    "auto": "Automatic",
    "cams": "CAMS",
    "cds": "CDS",
    "csp": "CSP",
    "baseline": "Baseline",
    "shoes-baseline": "Shoes baseline",
    "shoes-cams": "Shoes CAMS",
    "shoes-cds": "Shoes CDS",
    "few-shot": "Few-shot",
    "linear-probe": "Linear probe",
    "field-queries": "Field queries",
    ZERO_SHOT: "Zero-shot",
}
_LOADED_OWN_MODELS = 6


def label(name: str) -> str:
    """What the page calls a model."""
    return f"{name.removeprefix(OWN)} (yours)" if name.startswith(OWN) else _LABELS.get(name, name)


def own_label(folder: Path) -> str:
    return (
        f"{folder.name} (yours, unfinished)" if _is_unfinished(folder) else f"{folder.name} (yours)"
    )


def _is_unfinished(folder: Path) -> bool:
    """A run that stopped early has a model too, from its best epoch so far."""
    with suppress(UserError):  # A damaged model says so when it is chosen.
        return not read_record(folder).finished
    return False


class ModelRegistry:
    """`folders` are the checkpoints that every visitor sees. `first` is selected at the start."""

    def __init__(
        self,
        folders: Mapping[str, Path],
        first: str,
        backbone: str | None = None,
        *,
        fast: bool | None = None,
    ):
        self.fast = fast
        self.folders, self.first, self._backbone = dict(folders), first, backbone
        self._shared: dict[str, Predictor] = {}
        self._own = lru_cache(_LOADED_OWN_MODELS)(lambda folder, _: self.load(folder))
        self._loading = threading.RLock()

    @classmethod
    def shipped(
        cls, model: str, backbone: str | None = None, *, fast: bool | None = None
    ) -> "ModelRegistry":
        """Every model in the assets, and the owner's choice, which may come from elsewhere."""
        configs = sorted((assets_dir() / "models").glob(f"*/{CONFIG_FILE}"))
        folders = {config.parent.name: config.parent for config in configs}
        if model in folders or model == ZERO_SHOT:
            return cls(folders, model, backbone, fast=fast)
        folder = find_checkpoint(model)
        name = folder.resolve().name if Path(model).expanduser().is_dir() else model
        if name in (*folders, ZERO_SHOT):
            name += " (other)"
        return cls(folders | {name: folder}, name, backbone, fast=fast)

    @property
    def names(self) -> list[str]:
        return [*self.folders, ZERO_SHOT]

    @cached_property
    def backbone(self) -> Backbone:
        """The first model's. zero-shot and the presets for a CPU use it too."""
        if self.first == ZERO_SHOT:
            return load_backbone(self._backbone or DEFAULT_BACKBONE, fast=self.fast)
        return self.shared(self.first).model.backbone

    def label(self, name: str) -> str:
        is_unfinished = name in self.folders and _is_unfinished(self.folders[name])
        return f"{label(name)} (unfinished)" if is_unfinished else label(name)

    def source_of(self, backbone: str) -> str:
        """What to load for a backbone's public name, which for a local one is not its path."""
        return self._backbone if self._backbone and backbone == self.backbone.name else backbone

    def shared(self, name: str) -> Predictor:
        if name not in self.names:
            raise UserError(f"There is no model '{name}' here: choose another.")
        if name not in self._shared:
            with self._loading:
                if name not in self._shared:
                    self._shared[name] = self._load_shared(name)
        return self._shared[name]

    def load_all(self) -> None:
        """So that no visitor waits. A model that does not load says why when it is chosen."""
        for name in self.names:
            with suppress(UserError), exclusive():
                self.shared(name)

    def own(self, folder: Path) -> Predictor:
        """A visitor's model. It is loaded again if it has been trained again."""
        with self._loading:
            return self._own(folder, (folder / CONFIG_FILE).stat().st_mtime_ns)

    def unload_own(self) -> None:
        self._own.cache_clear()

    def load(self, folder: Path) -> Predictor:
        """A visitor's model, on the app's own backbone if that is the one that it names."""
        named = read_record(folder).backbone
        source = self.source_of(named)
        backbone = None if source == named else source
        predictor = czsl_core.load(folder, backbone=backbone, fast=self.fast)
        predictor.model.name = own_label(folder)
        return predictor

    def _load_shared(self, name: str) -> Predictor:
        if name == ZERO_SHOT:
            predictor = Predictor(Model.zero_shot(self.backbone).with_focus())
        else:
            backbone = self._backbone if name == self.first else None
            predictor = czsl_core.load(self.folders[name], backbone=backbone, fast=self.fast)
        predictor.model.name = self.label(name)
        return predictor
