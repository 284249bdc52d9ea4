"""Reading what earlier formats stored. No other module asks which format a file has."""

import json
import math
from pathlib import Path
from typing import Any

from czsl_core.runtime.paths import assets_dir

Json = dict[str, Any]

FORMAT_1_SPLIT_FILE = "run/split.json"
# Format 2 held a classifier's new pairs back about as far as this share of them would.
_FORMAT_2_NEW_PAIRS = 0.02


def upgrade_record(stored: Json) -> Json:
    """A config.json of format 1 or 2 as format 3, with the same answers."""
    if stored["format_version"] >= 3:
        return stored
    settings, calibration = stored["settings"], dict(stored.get("calibration", {}))
    classifier, method_share = calibration.get("classifier"), calibration.get("trust", 1)
    protocol = "cross-validation" if classifier else "validation"
    if settings.get("as_published"):
        protocol = "published"
    if settings.get("vocabulary") == "broad":
        protocol = "general"
    if classifier:
        log_odds = math.log(_FORMAT_2_NEW_PAIRS / (1 - _FORMAT_2_NEW_PAIRS))
        calibration["bias"] -= calibration["temperature"] * log_odds
        calibration["new_pairs"] = _FORMAT_2_NEW_PAIRS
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
    filtered = dict(stored["answers"])
    return stored | {"held_out": filtered.pop("none", {}), "filtered": filtered}


def format_1_split(folder: Path) -> Json | None:
    """Format 1 kept only a split that was made, and kept it in a file of the run's."""
    path = folder / FORMAT_1_SPLIT_FILE
    return json.loads(path.read_bytes()) if path.is_file() else None


def format_2_prior_file(protocol: str, fingerprint: str) -> Path | None:
    """A general model of format 2 stored no prior, so the package keeps the one that it had."""
    path = assets_dir() / "vocabularies" / f"broad.format-2-prior-{fingerprint}.safetensors"
    return path if protocol == "general" and path.is_file() else None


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
