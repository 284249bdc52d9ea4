"""Reading the files that earlier formats stored. It needs no torch."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat

from czsl_core.runtime.paths import assets_dir

Json = dict[str, Any]

FORMAT_1_SPLIT_FILE = "run/split.json"
# Format 2 penalised a classifier's unseen pairs about as much as this expected share of them would.
_FORMAT_2_UNSEEN_SHARE = 0.02
# Up to format 3 this was a constant of the code, and applied to any model with composed words.
_FORMAT_3_ZERO_SHOT_WEIGHT = 0.4
_FORMAT_3_CALIBRATION_NAMES = {
    "rough_likeness": "ood_distance_factor",
    "familiar_margin": "min_object_margin",
    "rival_allowances": "object_allowances",
}


@dataclass(frozen=True)
class Blend:
    """A format-2 model's method may have only a share of each score. `blends.py` applies it."""

    method_share: Annotated[float, Field(ge=0, le=1)]
    classifier: dict[Literal["nearness", "words", "name"], FiniteFloat] | None = None
    """The weights of few-shot's terms, which have the rest. Without them, zero-shot has it."""

    def __str__(self) -> str:
        partner = "few-shot" if self.classifier else "zero-shot"
        return f"{partner} gives {1 - self.method_share:.0%} of each score."


def upgrade_record(stored: Json) -> Json:
    """Convert a config.json of any format to the current one, keeping its predictions."""
    if stored["format_version"] < 3:
        stored = _as_format_3(stored)
    return _as_format_4(stored) if stored["format_version"] == 3 else stored


def _as_format_4(stored: Json) -> Json:
    """Format 3 stored no task, which follows from its protocol and its columns."""
    names, protocol = _FORMAT_3_CALIBRATION_NAMES, stored.get("protocol", "validation")
    calibration = {names.get(key, key): value for key, value in stored["calibration"].items()}
    if stored["settings"].get("words") == "composed":
        calibration["zero_shot_weight"] = _FORMAT_3_ZERO_SHOT_WEIGHT
    task = "fields" if stored.get("object_field") else "pairs"
    if protocol == "general":
        task, protocol = "general", "validation"
    blend = calibration.pop("blend", None)
    return stored | {
        "format_version": 4,
        "task": task,
        "protocol": protocol,
        "calibration": calibration,
        "blend": blend,
        "statistics_embedding": "frozen" if blend and blend["classifier"] else "tower",
    }


def _as_format_3(stored: Json) -> Json:
    settings, calibration = stored["settings"], dict(stored.get("calibration", {}))
    classifier, method_share = calibration.get("classifier"), calibration.get("trust", 1)
    protocol = "cross-validation" if classifier else "validation"
    if settings.get("as_published"):
        protocol = "published"
    if settings.get("vocabulary") == "broad":
        protocol = "general"
    if classifier:
        log_odds = math.log(_FORMAT_2_UNSEEN_SHARE / (1 - _FORMAT_2_UNSEEN_SHARE))
        calibration["bias"] -= calibration["temperature"] * log_odds
        calibration["new_pairs"] = _FORMAT_2_UNSEEN_SHARE
    if method_share != 1:
        weights = classifier and {
            "nearness": classifier["nearness"],
            "words": classifier.get("words", 0),
            "name": classifier["zero_shot"],
        }
        calibration["blend"] = {"method_share": method_share, "classifier": weights}
    calibration["rival_allowances"] = calibration.get("allowed_leads", {})
    if not (classifier or stored.get("added_pairs")):
        calibration["rough_likeness"] = 0
    return stored | {
        "format_version": 3,
        "protocol": protocol,
        "finished": "text" in stored["files"],  # Only the last save of a run wrote that file.
        "calibration": calibration,
    }


def upgrade_photo_log(stored: Json) -> Json:
    """Format 2 kept whole answers under each filter, where "none" meant the model's own."""
    if "answers" not in stored:
        return stored
    answers = dict(stored["answers"])
    held_out = answers.pop("none", {})
    filtered = {kind: {"held_out": own} for kind, own in answers.items()}
    return stored | {"held_out": held_out, "filtered": filtered}


def format_1_split(folder: Path) -> Json | None:
    """Format 1 kept only a split that was made, and kept it in a file of the run's."""
    path = folder / FORMAT_1_SPLIT_FILE
    return json.loads(path.read_bytes()) if path.is_file() else None


def upgrade_weights(weights: dict[str, Any], task: str, fingerprint: str) -> dict[str, Any]:
    """A general model of format 2 stored no prior, so the package keeps the one that it had."""
    path = assets_dir() / "vocabularies" / f"broad.format-2-prior-{fingerprint}.safetensors"
    if task != "general" or "prior.attributes" in weights or not path.is_file():
        return weights
    from safetensors.torch import load_file

    return load_file(path) | weights


def upgrade_plan(stored: Json, folder: Path) -> Json:
    """A run's plan.json. Its `format_version` stays, to say what wrote the run's state."""
    if stored["format_version"] == 1:
        return stored | {"split": format_1_split(folder)}
    return stored


def upgrade_history(stored: list[Json]) -> list[Json]:
    return [{"validation_score": epoch.get("merit")} | epoch for epoch in stored]


def state_is_of_a_trial(format_version: int, protocol: str) -> bool:
    """Format 2's epochs on data with no split ran on part of it, and cannot be continued."""
    return format_version < 3 and protocol == "cross-validation"
