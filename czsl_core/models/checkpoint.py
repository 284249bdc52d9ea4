"""Saving and loading a model's folder. docs/checkpoints.md describes the format."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from czsl_core.backbones import load_backbone, text_store
from czsl_core.backbones.base import Backbone
from czsl_core.errors import UserError
from czsl_core.methods import method_class
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.statistics import PairStatistics
from czsl_core.models.card import render_card
from czsl_core.models.model import ATTRIBUTE_PRIOR, OBJECT_PRIOR, Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.record import (
    CARD_FILE,
    CONFIG_FILE,
    FILE_PATTERNS,
    FILE_SUFFIXES,
    FORMAT_VERSION,
    LOCAL_BACKBONE_FILE,
    Record,
    StoredFile,
    damaged,
    read_record,
)
from czsl_core.older_formats.upgrade import FORMAT_1_SPLIT_FILE, format_1_split, upgrade_weights
from czsl_core.runtime.files import write_atomically

log = logging.getLogger(__name__)


def save_checkpoint(
    folder: Path,
    record: Record,
    weights: dict[str, torch.Tensor],
    text: text_store.Embeddings,
    photos: PhotoLog | None = None,
    statistics: PairStatistics | None = None,
) -> Record:
    """Files are named by their content, so replacing config.json switches all of them at once."""
    contents = {"weights": safetensors.torch.save(as_stored(weights))}
    if text:
        contents["text"] = text_store.pack(text)
    if photos:
        contents["photos"] = photos.to_json()
    if statistics:
        contents["statistics"] = statistics.to_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for role, content in contents.items():
        files[role] = _named_by_content(role, content)
        write_atomically(folder / files[role].name, content)
    record = replace(record, format_version=FORMAT_VERSION, files=files)
    write_atomically(folder / CONFIG_FILE, record.to_json())
    write_atomically(folder / CARD_FILE, render_card(record))
    for role, pattern in FILE_PATTERNS.items():
        for old in folder.glob(pattern):
            # A user's own file can match the pattern, but it is not named after its content.
            is_current = role in files and old.name == files[role].name
            if not is_current and old.is_file() and _is_named_by_content(role, old):
                old.unlink()
    (folder / FORMAT_1_SPLIT_FILE).unlink(missing_ok=True)
    return record


def _named_by_content(role: str, content: bytes) -> StoredFile:
    digest = hashlib.sha256(content).hexdigest()
    return StoredFile(f"{role}-{digest[:8]}.{FILE_SUFFIXES[role]}", digest)


def _is_named_by_content(role: str, path: Path) -> bool:
    return path.name == _named_by_content(role, path.read_bytes()).name


def as_stored(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: t.detach().to("cpu", torch.half, copy=True) for name, t in weights.items()}


def read_tensors(folder: Path, record: Record) -> tuple[dict, text_store.Embeddings]:
    """The weights and the saved text embeddings."""
    try:
        text = text_store.unpack(_read(folder, record, "text")) if "text" in record.files else {}
        return safetensors.torch.load(_read(folder, record, "weights")), text
    except (KeyError, ValueError, SafetensorError) as error:
        raise damaged(folder, "its tensors cannot be read") from error


def read_photo_log(folder: Path, record: Record) -> PhotoLog:
    try:
        if "photos" in record.files:
            return PhotoLog.from_json(_read(folder, record, "photos"))
        return PhotoLog(splits=format_1_split(folder) or {})
    except ValueError as error:
        raise damaged(folder, "its list of photos cannot be read") from error


def load_checkpoint(
    folder: Path,
    *,
    backbone: str | None = None,
    device: torch.device | str | None = None,
    fast: bool | None = None,
) -> Model:
    record = read_record(folder)
    weights, text = read_tensors(folder, record)
    weights = upgrade_weights(weights, record.task, record.backbone_fingerprint)
    photos = read_photo_log(folder, record)
    source = backbone or backbone_source(folder, record)
    loaded = load_backbone(
        source,
        device,
        fast=fast,
        fingerprint=record.backbone_fingerprint,
        image_size=record.settings.image_size,
    )
    if loaded.fingerprint != record.backbone_fingerprint:
        raise UserError(
            f"'{folder.name}' was trained on other backbone weights than '{loaded.name}' has: "
            f"it needs the weights of {record.backbone}.",
            hint="Give them with --backbone.",
        )
    statistics = _read_statistics(folder, record, loaded.embedding_width)
    try:
        model = build_model(loaded, record, weights, text, statistics)
    except (UserError, ValueError) as error:
        raise damaged(folder, "its tensors do not match its settings") from error
    if not record.finished:
        log.warning("'%s' is unfinished. %s", folder.resolve().name, *record.summary())
    return replace(model, name=folder.resolve().name, photos=photos, backbone_source=source)


def build_model(
    backbone: Backbone,
    record: Record,
    weights: dict[str, torch.Tensor],
    text: text_store.Embeddings,
    statistics: PairStatistics | None = None,
) -> Model:
    """A model ready to predict, with its weights rounded as a checkpoint would hold them."""
    with torch.random.fork_rng(devices=[]):
        method = method_class(record.method)(backbone, record.vocabulary, record.settings)
    weights = as_stored(weights)
    prior = ATTRIBUTE_PRIOR, OBJECT_PRIOR
    method.load_weights({name: tensor for name, tensor in weights.items() if name not in prior})
    method.prompts.saved_text.update(text)
    if isinstance(method, FewShot) and statistics:
        method.statistics = statistics
    method.to(backbone.device).freeze()
    return Model(record.method, method, record, statistics=statistics, weights=weights)


def with_backbone(model: Model, backbone: Backbone) -> Model:
    """The same model on a copy of its backbone, such as one in another runtime."""
    if not model.trained:
        return replace(model, method=Model.zero_shot(backbone).method)
    text = model.method.prompts.saved_text
    rebuilt = build_model(backbone, model.record, model.weights, text, model.statistics)
    return replace(model, method=rebuilt.method)


def _read_statistics(folder: Path, record: Record, width: int) -> PairStatistics | None:
    added = {each.pair for each in record.added_pairs}
    if "statistics" not in record.files and not record.answers_from_statistics:
        return None
    try:
        statistics = PairStatistics.from_bytes(_read(folder, record, "statistics"), width)
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise damaged(folder, "its statistics cannot be read") from error
    if not added <= set(statistics.pairs) <= set(record.seen_pairs):
        raise damaged(folder, "its statistics and its seen pairs disagree")
    return statistics


def backbone_source(folder: Path, record: Record) -> str:
    """What `load_backbone` takes to load this checkpoint's backbone."""
    if not record.backbone.startswith("local:"):
        return record.backbone
    if not (folder / LOCAL_BACKBONE_FILE).is_file():
        raise UserError(
            f"'{folder.name}' was trained on a local backbone ({record.backbone[6:]}): say where "
            "it is.",
            hint="Give its path with --backbone.",
        )
    return json.loads((folder / LOCAL_BACKBONE_FILE).read_bytes())


def _read(folder: Path, record: Record, role: str) -> bytes:
    """One of the checkpoint's files, if its checksum agrees."""
    stored = record.files[role]
    path = folder / Path(stored.name).name
    if not path.is_file():
        raise damaged(folder, f"{path.name} is missing")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != stored.sha256:
        raise damaged(folder, f"{path.name} fails its checksum")
    return content
