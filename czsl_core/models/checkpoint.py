"""Saving and loading a model's folder. docs/checkpoints.md describes the format."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from czsl_core.backbones import load_backbone, text_store
from czsl_core.errors import UserError
from czsl_core.methods import method_class
from czsl_core.models.card import render_card
from czsl_core.models.model import Model
from czsl_core.models.record import (
    CARD_FILE,
    CONFIG_FILE,
    LOCAL_BACKBONE_FILE,
    Record,
    StoredFile,
    damaged,
    read_record,
)
from czsl_core.runtime.files import write_atomically


def save_checkpoint(
    folder: Path, record: Record, weights: dict[str, torch.Tensor], text: text_store.Embeddings
) -> Record:
    """Tensor files are named by their content, so replacing config.json switches all at once."""
    halves = {name: tensor.detach().to("cpu", torch.half) for name, tensor in weights.items()}
    contents = {"weights": safetensors.torch.save(halves)}
    if text:
        contents["text"] = text_store.pack(text)
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for role, content in contents.items():
        digest = hashlib.sha256(content).hexdigest()
        files[role] = StoredFile(f"{role}-{digest[:8]}.safetensors", digest)
        write_atomically(folder / files[role].name, content)
    record = replace(record, files=files)
    write_atomically(folder / CONFIG_FILE, record.to_json())
    write_atomically(folder / CARD_FILE, render_card(record))
    current = {stored.name for stored in files.values()}
    for role in ("weights", "text"):
        for old in folder.glob(f"{role}-{'[0-9a-f]' * 8}.safetensors"):
            if old.name not in current:
                old.unlink()
    return record


def read_tensors(folder: Path, record: Record) -> tuple[dict, text_store.Embeddings]:
    """The weights and the bundled text embeddings, once their checksums agree."""
    contents = {}
    for role, stored in record.files.items():
        path = folder / Path(stored.name).name
        if not path.is_file():
            raise damaged(folder, f"{path.name} is missing")
        contents[role] = path.read_bytes()
        if hashlib.sha256(contents[role]).hexdigest() != stored.sha256:
            raise damaged(folder, f"{path.name} fails its checksum")
    try:
        text = text_store.unpack(contents["text"]) if "text" in contents else {}
        return safetensors.torch.load(contents["weights"]), text
    except (KeyError, ValueError, SafetensorError) as error:
        raise damaged(folder, "its tensors cannot be read") from error


def load_checkpoint(
    folder: Path, *, backbone: str | None = None, device: torch.device | str | None = None
) -> Model:
    record = read_record(folder)
    weights, text = read_tensors(folder, record)
    loaded = load_backbone(backbone or _backbone_source(folder, record), device)
    if loaded.fingerprint != record.backbone_fingerprint:
        raise UserError(
            f"'{folder.name}' was trained on other backbone weights than '{loaded.name}' has: "
            f"give the weights of {record.backbone} with --backbone."
        )
    try:
        with torch.random.fork_rng(devices=[]):
            method = method_class(record.method)(loaded, record.vocabulary, record.settings)
        method.load_weights(weights)
    except (UserError, ValueError) as error:
        raise damaged(folder, "its tensors do not match its settings") from error
    method.prompts.saved_text.update(text)
    method.to(loaded.device).freeze()
    return Model(folder.resolve().name, method, record)


def _backbone_source(folder: Path, record: Record) -> str:
    if not record.backbone.startswith("local:"):
        return record.backbone
    if not (folder / LOCAL_BACKBONE_FILE).is_file():
        raise UserError(
            f"'{folder.name}' was trained on a local backbone ({record.backbone[6:]}): say where "
            "it is with --backbone."
        )
    return json.loads((folder / LOCAL_BACKBONE_FILE).read_bytes())
