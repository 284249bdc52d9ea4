import json
import time

import pytest
from huggingface_hub import constants

import czsl_core
from czsl_core.models.record import read_record
from tests.publishing.stand_in import READ_TOKEN, Repo

REPO = "me/patterns"


@pytest.fixture
def photo(tiny_data):
    return tiny_data.with_name("red-ladder-0.png")


def uploaded(hub):
    files = dict(hub.repos["model", REPO].files)
    del files[".gitattributes"]
    return files


def tensor_files(folder):
    return {stored.name for role, stored in read_record(folder).files.items() if role != "photos"}


def test_a_pushed_model_predicts_the_same_by_its_name_and_then_offline(hub, czsl, own, photo):
    pushed = czsl("push", REPO, "--model", own)
    assert (pushed.status, pushed.out) == (0, f"{hub.url}/{REPO}\n")

    local = czsl("predict", photo, "--model", own, "--json").out
    assert czsl("predict", photo, "--model", REPO, "--json").out == local
    hub.stop()
    best = czsl_core.load(REPO).predict(photo).pairs[0]
    assert best.score == pytest.approx(json.loads(local)["pairs"][0]["score"], abs=1e-4)


def test_only_the_model_and_its_card_leave_the_machine(hub, czsl, own, tmp_path):
    (own / "private-notes.txt").write_text("not for the Hub")
    czsl("push", REPO, "--model", own)

    files = uploaded(hub)
    assert set(files) == {"README.md", "config.json", *tensor_files(own)}
    assert f"--model {REPO}" in files["README.md"].decode()
    assert not any(str(tmp_path.parent).encode() in content for content in files.values())


def test_a_dry_run_writes_the_upload_and_calls_nobody(hub, czsl, own, tmp_path):
    assert czsl("push", REPO, "--model", own, "--dry-run", "dry").status == 0
    assert hub.requests == []

    czsl("push", REPO, "--model", own)
    assert {path.name: path.read_bytes() for path in (tmp_path / "dry").iterdir()} == uploaded(hub)


def test_a_second_push_replaces_the_model_and_keeps_the_owners_files(hub, czsl, own, trained):
    czsl("push", REPO, "--model", own)
    assert czsl_core.load(REPO).model.record.method == "cams"
    hub.repos["model", REPO].files["notes.md"] = b"mine"

    czsl("push", REPO, "--model", trained("csp"))
    assert set(uploaded(hub)) == {
        "README.md",
        "config.json",
        "notes.md",
        *tensor_files(trained("csp")),
    }
    assert czsl_core.load(REPO).model.record.method == "csp"


def test_a_repo_that_holds_something_else_needs_overwrite(hub, czsl, refusal, own):
    repo = hub.repos["model", REPO] = Repo()
    repo.files["config.json"] = b"another library's"

    assert "--overwrite" in refusal("push", REPO, "--model", own)
    assert len(repo.commits) == 1
    assert czsl("push", REPO, "--model", own, "--overwrite").status == 0
    assert json.loads(repo.files["config.json"])["method"] == "cams"


def test_a_private_model_needs_a_token_to_fetch(hub, czsl, refusal, own, photo, monkeypatch):
    assert "is private" in czsl("push", REPO, "--model", own).err

    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in refusal("predict", photo, "--model", REPO)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    assert czsl("predict", photo, "--model", REPO).status == 0


def test_public_is_asked_for_once_and_then_stays(hub, czsl, refusal, own):
    assert "contradict" in refusal("push", REPO, "--model", own, "--public", "--private")
    czsl("push", REPO, "--model", own, "--public")
    assert "anyone can download" in czsl("push", REPO, "--model", own).err
    assert not hub.repos["model", REPO].private


def test_private_never_uploads_to_a_public_repo(hub, refusal, own):
    hub.repos["model", REPO] = Repo()
    assert "is public" in refusal("push", REPO, "--model", own, "--private")
    assert hub.large_files == {}


def test_a_failed_upload_leaves_the_earlier_model(hub, czsl, refusal, own, trained):
    czsl("push", REPO, "--model", own)
    before, hub.loses_large_files = uploaded(hub), True

    assert "is as it was" in refusal("push", REPO, "--model", trained("csp"))
    assert uploaded(hub) == before


def test_a_damaged_checkpoint_is_not_uploaded(hub, refusal, own):
    next(own.glob("weights-*")).write_bytes(b"cut short")
    assert "checksum" in refusal("push", REPO, "--model", own)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("repo", "model", "remedy"),
    [
        ("patterns", "cams", "USER/patterns"),
        ("me/two words", "cams", "use user/name"),
        (REPO, "zero-shot", "give a trained model"),
        (REPO, "runs/mistyped", "There is no model"),
    ],
)
def test_a_bad_name_is_refused_before_any_call(hub, refusal, own, repo, model, remedy):
    assert remedy in refusal("push", repo, "--model", model)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (None, "no Hub model of that name"),
        ({}, "it has no config.json"),
        ({"config.json": b'{"model_type": "siglip"}'}, "another library's"),
        ({"config.json": b'{"format_version": 99}'}, "upgrade czsl"),
    ],
)
def test_fetching_what_is_not_a_model_names_the_repo(hub, refusal, photo, files, cause):
    if files is not None:
        hub.repos["model", REPO] = Repo(commits=[files])
    message = refusal("predict", photo, "--model", REPO)
    assert cause in message
    assert REPO in message


@pytest.mark.parametrize("offline_mode", [False, True])
def test_no_connection_says_so(hub, refusal, own, photo, monkeypatch, offline_mode):
    hub.stop()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline_mode)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The client waits between its retries.

    assert "your connection" in refusal("predict", photo, "--model", REPO)
    assert "your connection" in refusal("push", REPO, "--model", own)
