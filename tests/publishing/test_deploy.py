import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import SpaceCard

import czsl_core
from czsl_core.data.examples import example_photos
from czsl_core.models.lookup import SHIPPED
from czsl_core.models.record import read_record
from czsl_core.runtime.paths import assets_dir, shipped_dir
from tests.publishing.stand_in import READ_TOKEN, Repo

SPACE = "me/demo"


def written(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def models_in(files):
    return {name.split("/")[2] for name in files if name.startswith("assets/models/")}


def rename_backbone(folder, backbone):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"backbone": backbone}))


def test_a_new_space_gets_zero_gpu_and_exactly_the_dry_runs_files(hub, czsl, own):
    assert czsl("deploy", SPACE, "--model", own, "--dry-run", "dry").status == 0
    assert hub.requests == []

    deployed = czsl("deploy", SPACE, "--model", own)
    assert (deployed.status, deployed.out) == (0, f"{hub.url}/spaces/{SPACE}\n")
    space = hub.repos["space", SPACE]
    assert space.files == written("dry") | {".gitattributes": b""}
    assert (space.hardware, space.variables) == ("zero-a10g", {"CZSL_MODEL": "patterns"})
    assert models_in(space.files) == {*SHIPPED, "patterns"}
    copy = czsl_core.load("dry/assets/models/patterns").model.record
    assert replace(copy, files={}) == replace(read_record(own), files={})


def test_a_space_holds_the_whole_app_and_nothing_of_a_run(czsl, own):
    czsl("deploy", SPACE, "--model", own, "--dry-run", "dry")
    files = written("dry")

    package = written(Path(czsl_core.__file__).parent)
    assert {f"czsl_core/{name}" for name in package if "__pycache__" not in name} <= set(files)
    assert {f"assets/examples/{photo.name}" for photo in example_photos()} <= set(files)
    assert {"app.py", "requirements.txt", "LICENSE", "assets/examples/GPL-2.txt"} <= set(files)
    assert not [name for name in files if "/run/" in name]


def test_a_photo_dropped_among_the_examples_is_not_published(czsl, tmp_path, monkeypatch):
    copy = shutil.copytree(assets_dir(), tmp_path / "assets")
    shutil.copy(copy / "examples/cat.jpg", copy / "examples/holiday.jpg")
    monkeypatch.setattr("czsl_core.publishing.repo_files.assets_dir", lambda: copy)

    czsl("deploy", SPACE, "--dry-run", "dry")
    assert Path("dry/assets/examples/cat.jpg").exists()
    assert not Path("dry/assets/examples/holiday.jpg").exists()


def test_an_update_swaps_the_model_and_keeps_the_hardware(hub, czsl, own):
    hub.plan.add("cpu-basic")
    czsl("deploy", SPACE, "--model", own, "--hardware", "cpu-basic")
    space = hub.repos["space", SPACE]
    space.files["notes.md"] = b"mine"

    czsl("deploy", SPACE, "--model", "cds")
    assert models_in(space.files) == set(SHIPPED)
    assert (space.hardware, space.variables) == ("cpu-basic", {"CZSL_MODEL": "cds"})
    assert space.files["notes.md"] == b"mine"

    restarts = space.restarts
    czsl("deploy", SPACE, "--model", "cds", "--hardware", "cpu-basic")
    assert space.restarts == restarts
    czsl("deploy", SPACE, "--model", "cds", "--hardware", "zero-gpu")
    assert space.hardware == "zero-a10g"


def test_a_model_on_the_hub_is_copied_into_the_space(hub, czsl, own):
    czsl("push", "me/fruit.v2", "--model", own, "--private")
    czsl("deploy", SPACE, "--model", "me/fruit.v2", "--private")

    space = hub.repos["space", SPACE]
    assert (space.private, space.variables) == (True, {"CZSL_MODEL": "fruit-v2"})
    pushed = hub.repos["model", "me/fruit.v2"].files
    assert space.files["assets/models/fruit-v2/config.json"] == pushed["config.json"]


def test_a_folder_named_like_a_shipped_model_does_not_replace_it(czsl, own):
    result = czsl("deploy", SPACE, "--model", own.rename(own.with_name("cams")), "--dry-run", "dry")
    assert models_in(written("dry")) == {*SHIPPED, "my-cams"}
    assert "CZSL_MODEL=my-cams" in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "weights",
    [["model.safetensors"], ["model-00001-of-00001.safetensors", "model.safetensors.index.json"]],
)
def test_the_files_that_the_models_backbone_needs_are_preloaded_too(hub, czsl, own, weights):
    needed = ["config.json", *weights, "spiece.model"]
    others = ["README.md", "pytorch_model.bin", "flax_model.msgpack", "onnx/config.json"]
    hub.repos["model", "me/siglip"] = Repo(commits=[dict.fromkeys(needed + others, b"")])
    rename_backbone(own, "me/siglip")
    czsl("deploy", SPACE, "--model", own, "--dry-run", "dry")

    card, ours = SpaceCard.load("dry/README.md").data, SpaceCard.load(shipped_dir() / "README.md")
    added = f"me/siglip {','.join(needed)}"
    assert card["preload_from_hub"] == [*ours.data["preload_from_hub"], added]
    assert (card.sdk, card.python_version) == ("gradio", ours.data.python_version)


@pytest.mark.parametrize("backbone", [Repo(private=True), Repo(gated=True)])
def test_a_backbone_that_needs_a_token_is_not_preloaded(hub, czsl, own, backbone):
    hub.repos["model", "me/siglip"] = backbone
    rename_backbone(own, "me/siglip")
    assert "secret HF_TOKEN" in czsl("deploy", SPACE, "--model", own, "--dry-run", "dry").err
    assert "me/siglip" not in Path("dry/README.md").read_text()


def test_a_backbone_that_a_space_cannot_reach_is_refused(hub, refusal, own):
    rename_backbone(own, "local:my-siglip")
    assert "only on this machine" in refusal("deploy", SPACE, "--model", own)
    assert hub.requests == []


def test_someone_elses_app_is_not_overwritten(hub, refusal):
    hub.repos["space", SPACE] = Repo(commits=[{"app.py": b"another app"}])
    assert "--overwrite" in refusal("deploy", SPACE)
    assert hub.repos["space", SPACE].files == {"app.py": b"another app"}


def test_a_dry_run_overwrites_nothing(refusal, own):
    before = written(own)
    assert "new or empty folder" in refusal("deploy", SPACE, "--dry-run", own)
    assert written(own) == before


@pytest.mark.parametrize("command", ["push", "deploy"])
@pytest.mark.parametrize(
    ("token", "repo", "cause"),
    [
        ("", SPACE, "no Hugging Face token"),
        ("expired", SPACE, "did not accept your token"),
        (READ_TOKEN, SPACE, "may not write to 'me/demo'"),
        (None, "others/demo", "'others' is you or your organisation"),
    ],
)
def test_no_token_or_no_rights_says_what_to_do(
    hub, refusal, own, monkeypatch, command, token, repo, cause
):
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    message = refusal(command, repo, "--model", own)
    assert cause in message
    assert "hf auth login" in message
    assert hub.repos == {}


@pytest.mark.parametrize("status", [402, 403])
@pytest.mark.parametrize(
    ("hardware", "remedy"), [("cpu-basic", "--hardware zero-gpu"), ("zero-gpu", "verified email")]
)
def test_a_plan_without_the_hardware_says_what_to_do(hub, refusal, status, hardware, remedy):
    hub.plan, hub.unpaid_status = set(), status
    message = refusal("deploy", SPACE, "--hardware", hardware)
    assert "plan does not allow" in message
    assert remedy in message
    assert message.endswith("The Hub said: A subscription is required")


def test_unknown_hardware_lists_the_known(hub, refusal):
    assert "cpu-basic" in refusal("deploy", SPACE, "--hardware", "cpu")
    assert hub.requests == []
