"""Which tables a benchmark has, and which runs fill them."""

import math
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any, Literal

from czsl_core.errors import UserError
from czsl_core.experiments.overrides import Overrides
from czsl_core.methods import METHODS, PROBE, ZERO_SHOT
from czsl_core.methods.cds_settings import CdsSettings
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.adaptation import ADAPTED_TO, AdaptedTo
from czsl_core.models.record import FilterKind

CURVE, ADAPTED = "photos-per-pair", "adapted"
_PROBE_TUNED = ("inverse_penalty", "zero_shot_weight")
_PAPERS_FILTERS: tuple[FilterKind, ...] = ("none", "similarity", "specificity")

World = Literal["closed", "open"]
Ablation = Literal["cams", "cds"]


@dataclass(frozen=True)
class Recipe:
    """All that decides one run. Equal recipes are run once, whichever tables they are in."""

    method: str
    backbone: str
    settings: Settings | None = None
    photos_per_pair: int | None = None
    seed: int = 0
    tuned: tuple[str, ...] = ()
    tuned_on: tuple[World, ...] = ()
    """The linear probe's settings that validation chooses, and the worlds whose AUC counts."""
    fast: bool | None = None
    image_size: int = 0


@dataclass(frozen=True)
class Row:
    name: str
    recipes: tuple[Recipe, ...]
    """One a seed, or a single one where no seed could change the result."""
    world: World
    filter: FilterKind
    adapted_to: AdaptedTo | None = None
    """It is set in the table of adaptation, whose rows have more figures than the others."""


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    rows: list[Row]
    comparisons: list[tuple[Row, Row]]
    """Each is reported as the first minus the second."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    methods: tuple[str, ...]
    seeds: tuple[int, ...] = (0,)
    worlds: tuple[World, ...] = ("closed", "open")
    filters: tuple[FilterKind, ...] | None = None
    """For the open world. By default none and, on a paper's preset, the papers' kinds too."""
    split: Literal["val", "test"] = "test"
    preset: str = "quick"
    overrides: Overrides = field(default_factory=dict)
    ablations: tuple[Ablation, ...] = ()
    photos_per_pair: tuple[int, ...] = ()
    adapt: bool = False
    fast: bool | None = None

    def __post_init__(self) -> None:
        if unknown := [method for method in self.methods if method not in METHODS]:
            raise UserError(f"There is no method '{unknown[0]}': use any of {', '.join(METHODS)}.")
        if not (
            self.seeds and self.worlds and self.filters != () and (self.methods or self.ablations)
        ):
            raise UserError("Nothing would run: give at least one method, seed, world and filter.")
        if min(self.photos_per_pair, default=1) < 1:
            raise UserError("A number of photos per pair is below 1: use 1 or more.")
        asked = set(self.filters or ()) - {"none"}
        if asked and "open" not in self.worlds:
            raise UserError(
                "Every pair of the closed world is feasible.", hint="Add open to --worlds."
            )
        if "specificity" in asked and "cds" not in (*self.methods, *self.ablations):
            raise UserError("Only CDS has a specificity filter.", hint="Add cds to --methods.")
        if "frequency" in asked:
            raise UserError(
                "A benchmark's models are not adapted, so they have no frequency filter.",
                hint="--adapt adds a table of adapted models.",
            )
        if self.adapt and not set(self.methods) - {ZERO_SHOT}:
            raise UserError("Only a trained model can be adapted.", hint="Add one to --methods.")
        self.tables()  # Refuses settings that are out of range, before any work.

    @property
    def backbone(self) -> str:
        return self._settings("cams").backbone

    @property
    def image_size(self) -> int:
        return self._settings("cams").image_size

    def tables(self) -> list[Table]:
        rows = [row for method in self.methods for row in self._rows(method, method)]
        pairs = [(b, a) for a, b in combinations(rows, 2) if _comparable(a, b)]
        tables = [Table("methods", "Methods", rows, pairs)]
        if "cams" in self.ablations:
            tables += self._cams_ablations()
        if "cds" in self.ablations:
            tables += self._cds_ablations()
        if self.photos_per_pair:
            tables.append(self._curve())
        if self.adapt:
            tables.append(self._adaptation())
        return [table for table in tables if table.rows]

    def _cams_ablations(self) -> list[Table]:
        branches = {"+".join(b): {"branches": b} for b in ("g", "ao", "gao", "cao", "gcao")}
        gates = {"no gate": {"gate": False}, "gate": {"gate": True}}
        own = self._settings("cams").blocks
        counts = sorted({1, math.ceil(own / 2), own, own + math.ceil(own / 3)})
        blocks = {f"M={count}": {"blocks": count} for count in counts}
        return [
            self._ablation("cams-branches", "CAMS's branches (its Table 3)", branches, "g+c+a+o"),
            self._ablation("cams-gate", "CAMS's gate (its Table 4)", gates, "gate"),
            self._ablation("cams-blocks", "CAMS's blocks (its Figure 5)", blocks, f"M={own}"),
        ]

    def _cds_ablations(self) -> list[Table]:
        modules = {
            "SPM": {"branches": "c", "specificity": "none"},
            "3branch": {"branches": "cao", "specificity": "none"},
            "DDS": {"branches": "cao", "specificity": "diversity"},
            "CDS": {"branches": "cao", "specificity": "learned"},
        }
        recipes = self._rows("CDS", "cds", None, **modules["CDS"])[0].recipes
        filters = _PAPERS_FILTERS if "open" in self.worlds else ()
        rows = [Row("CDS", recipes, "open", filter) for filter in filters]
        pairs = [(b, a) for a, b in combinations(rows, 2)]
        return [
            self._ablation("cds-modules", "CDS-CZSL's modules (its Table 4)", modules, "CDS"),
            Table("cds-filters", "CDS-CZSL's filters (its Table 5)", rows, pairs),
        ]

    def _ablation(self, key: str, title: str, variants: dict[str, Any], whole: str) -> Table:
        method = key.partition("-")[0]
        rows = [row for name in variants for row in self._rows(name, method, **variants[name])]
        pairs = [(a, b) for a in rows for b in rows if a.name == whole and _comparable(a, b)]
        return Table(key, title, rows, pairs)

    def _curve(self) -> Table:
        references = self._rows(ZERO_SHOT, ZERO_SHOT)
        rows = [
            row
            for method in self.methods
            if method != ZERO_SHOT
            for count in (*sorted(self.photos_per_pair), None)
            for row in self._rows(f"{method}, {count or 'all'}", method, count)
        ]
        pairs = [(a, b) for a in rows for b in references if _comparable(a, b)]
        return Table(CURVE, "Training photos per pair", references + rows, pairs)

    def _adaptation(self) -> Table:
        """The runs of the first table, so that nothing more is trained."""
        rows, pairs = [], []
        for method, world in product(self.methods, self.worlds):
            if method != ZERO_SHOT:
                recipes = self._rows(method, method)[0].recipes
                before, *after = (
                    Row(f"{method}, {name}", recipes, world, "none", adapted_to)
                    for adapted_to, name in ADAPTED_TO.items()
                )
                rows += [before, *after]
                pairs += [(row, before) for row in after]
        return Table(ADAPTED, "Adapted to unlabelled photos (transductive)", rows, pairs)

    def _rows(self, name: str, method: str, photos: int | None = None, **changes: Any) -> list[Row]:
        seeds = self.seeds if photos or method not in (ZERO_SHOT, PROBE) else (0,)
        recipes = tuple(self._recipe(method, photos, seed, changes) for seed in seeds)
        return [
            Row(name, recipes, world, filter)
            for world in self.worlds
            for filter in self._filters(world)
            if filter != "specificity" or _has_specificity(recipes[0].settings)
        ]

    def _recipe(
        self, method: str, photos: int | None, seed: int, changes: dict[str, Any]
    ) -> Recipe:
        recipe = Recipe(
            method, self.backbone, None, photos, seed, fast=self.fast, image_size=self.image_size
        )
        if method == ZERO_SHOT:
            return recipe
        if method != PROBE:
            settings = self._settings(method, seed=seed, **changes)
            return replace(recipe, settings=settings, image_size=settings.image_size)
        # The linear probe shares the other methods' backbone and photos, but none of their other
        # settings.
        others, shared = self._settings("cams"), self.overrides.get("*", {})
        given: dict[str, Any] = {
            "image_size": others.image_size,
            "max_photos": others.max_photos,
        }
        given |= {n: shared[n] for n in ("precision", "cache", *_PROBE_TUNED) if n in shared}
        given |= self.overrides.get(PROBE, {})
        return replace(
            recipe,
            settings=make_settings(PROBE, backbone=self.backbone, **given),
            image_size=given["image_size"],
            tuned=tuple(name for name in _PROBE_TUNED if name not in given),
            tuned_on=tuple(sorted(self.worlds)),
        )

    def _filters(self, world: World) -> tuple[FilterKind, ...]:
        if world == "closed":
            return ("none",)
        # The papers' open-world figures are filtered, so theirs need a filtered row to stand by.
        papers = self._settings("cams").as_published
        return self.filters or (_PAPERS_FILTERS if papers else ("none",))

    def _settings(self, method: str, **changes: Any) -> Settings:
        given = self.overrides.get("*", {}) | self.overrides.get(method, {})
        return make_settings(method, self.preset, **given | changes)


def _comparable(a: Row, b: Row) -> bool:
    return a.name != b.name and (a.world, a.filter) == (b.world, b.filter)


def _has_specificity(settings: Settings | None) -> bool:
    if not isinstance(settings, CdsSettings):
        return False
    return "a" in settings.branches and settings.specificity != "none"
