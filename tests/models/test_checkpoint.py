"""What a checkpoint holds, and every way in which one is refused."""

import json
import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.errors import UserError
from czsl_core.models.checkpoint import read_tensors, save_checkpoint
from czsl_core.models.record import checkpoint_files, read_record


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained("cams"), tmp_path / "model")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_it_holds_the_trained_tensors_alone_in_float16_and_no_path(trained, tiny_data):
    folder = trained("cams", words="soft", lora_rank=2, lora_targets="all")
    files = checkpoint_files(folder)
    roles = {path.stem.partition("-")[0] for path in files}
    assert roles == {"config", "README", "weights", "text", "photos", "statistics"}
    assert set(folder.iterdir()) == {*files, folder / "run"}
    weights = safetensors.torch.load_file(next(folder.glob("weights-*")))
    assert {tensor.dtype for tensor in weights.values()} == {torch.half}
    in_tower = [name for name in weights if name.startswith("tower.")]
    assert len(in_tower) == 2 * 6 * 2 and all(".lora_" in name for name in in_tower)
    assert not any(str(tiny_data.parents[1]).encode() in path.read_bytes() for path in files)


def test_a_download_predicts_without_the_run_and_without_the_text_tower(
    trained, tmp_path, monkeypatch, tiny_data
):
    folder, photo = trained("cds", words="soft"), tiny_data.parent / "red-fence-6.png"
    expected = czsl_core.load(folder).predict(photo, vocabulary="model")
    for path in checkpoint_files(folder):
        shutil.copy(path, tmp_path)
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "empty"))
    monkeypatch.setitem(vars(load_backbone("tiny-siglip")), "encode_text", None)
    assert czsl_core.load(tmp_path).predict(photo, vocabulary="model") == expected


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights-*", flip_a_bit, "fails its checksum"),
        ("text-*", flip_a_bit, "fails its checksum"),
        ("photos-*", flip_a_bit, "fails its checksum"),
        ("statistics-*", flip_a_bit, "fails its checksum"),
        ("weights-*", lambda path: path.unlink(), "is missing"),
        ("config.json", lambda path: path.unlink(), "has no config.json"),
        ("config.json", lambda path: path.write_bytes(path.read_bytes()[:200]), "not a czsl model"),
        ("config.json", lambda path: path.write_text('{"model_type": "bert"}'), "not a czsl model"),
        ("config.json", lambda path: path.write_text("[]"), "not a czsl model"),
    ],
)
def test_a_damaged_file_is_refused(folder, name, damage, message):
    damage(next(folder.glob(name)))
    with pytest.raises(UserError, match=message):
        czsl_core.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=5, settings=None), "version 5, .* upgrade czsl"),
        (lambda c: c.pop("backbone"), "damaged .* missing 'backbone'"),
        (lambda c: c.update(method="cds"), "damaged .* contradicts itself"),
        (lambda c: c.update(files={}), "damaged .* tensors cannot be read"),
        (lambda c: c.update(attributes=[]), "damaged"),
        (lambda c: c.update(filter="specificity"), "damaged .* contradicts itself"),
        (lambda c: c["objects"].pop(), "damaged .* seen pairs disagree"),
        (lambda c: c["objects"].append("zip"), "damaged .* do not match its settings"),
        (lambda c: c["settings"].update(latents=5), "damaged .* do not match its settings"),
        (lambda c: c["settings"].update(epochs=0), "damaged"),
        (lambda c: c["settings"].update(heads=3), "damaged"),
        (lambda c: c["calibration"].update(temperature=0), "damaged .*calibration.temperature"),
        (lambda c: c["calibration"].update(bias=float("nan")), "damaged"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, change, message):
    edit_config(folder, change)
    with pytest.raises(UserError, match=message):
        czsl_core.load(folder)


def test_tensors_never_load_in_part(folder):
    record = read_record(folder)
    weights, text = read_tensors(folder, record)
    del weights["latents"]
    save_checkpoint(folder, record, weights, text)
    with pytest.raises(UserError, match="do not match its settings"):
        czsl_core.load(folder)


def test_another_backbone_of_the_same_shape_is_refused(folder):
    with pytest.raises(UserError, match=r"other backbone weights .* the weights of tiny-siglip"):
        czsl_core.load(folder, backbone="tiny-clip")


def test_a_local_backbone_is_found_through_the_run_or_the_flag(folder):
    record = read_record(folder)
    save_checkpoint(folder, replace(record, backbone="local:mine"), *read_tensors(folder, record))
    with pytest.raises(UserError, match=r"local backbone \(mine\): say where it is"):
        czsl_core.load(folder)
    assert czsl_core.load(folder, backbone="tiny-siglip").model.trained
    (folder / "run" / "backbone.json").write_text('"tiny-siglip"')
    assert czsl_core.load(folder).model.trained


def test_loading_leaves_the_callers_random_state_alone(folder):
    before = torch.get_rng_state()
    czsl_core.load(folder)
    assert torch.equal(torch.get_rng_state(), before)
