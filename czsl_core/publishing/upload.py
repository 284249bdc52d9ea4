"""Uploading files to the Hugging Face Hub, as a model or as a Space."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    SpaceHardware,
    get_token,
)
from huggingface_hub.utils import validate_repo_id

from czsl_core.errors import UserError
from czsl_core.models.hub import explained
from czsl_core.publishing.repo_files import RepoFiles

log = logging.getLogger(__name__)

MODEL_VARIABLE = "CZSL_MODEL"
ZERO_GPU = "zero-gpu"
HARDWARE = {
    ZERO_GPU if kind == SpaceHardware.ZERO_A10G else kind.value: kind for kind in SpaceHardware
}
_IN_A_NEW_REPO = {".gitattributes", "README.md"}
_LOG_IN = "run 'hf auth login' with a write token from https://huggingface.co/settings/tokens"


def check_name(repo: str) -> None:
    with explained(repo, {}):
        validate_repo_id(repo)
    if "/" not in repo:
        raise UserError(f"'{repo}' names no owner: give USER/{repo}, with your name on the Hub.")


def push_model(
    upload: RepoFiles,
    repo: str,
    *,
    public: bool = False,
    private: bool = False,
    overwrite: bool = False,
) -> str:
    """Create or update the model's repo, and return its address.

    A new repo is private unless `public`. One that exists stays as it is, and `private` refuses
    it if it is public.
    """
    unpaid = f"Your plan has no room for '{repo}': free some storage on the Hub, or upgrade."
    with _writing(repo, {402: unpaid}) as api:
        url = api.create_repo(repo, private=not public, exist_ok=True)
        stale = _stale_files(api, repo, "model", upload, private=private, overwrite=overwrite)
        _commit(api, repo, "model", upload, stale)
        _log_visibility(api, repo, "model")
    return str(url)


def deploy_space(
    upload: RepoFiles,
    repo: str,
    model: str,
    *,
    hardware: str | None = None,
    private: bool = False,
    overwrite: bool = False,
) -> str:
    """Create or update the Space, and return its address. With no `hardware`, it keeps its own."""
    wanted = hardware or ZERO_GPU
    remedy = _plan_remedy(wanted)
    refusals = {
        402: f"Your plan does not allow this Space on {wanted}: {remedy}.",
        # The Hub also answers 403 for a plan that falls short.
        403: f"{_forbidden(repo)} Or else your plan does not allow {wanted}: {remedy}.",
    }
    with _writing(repo, refusals) as api:
        url = api.create_repo(
            repo,
            repo_type="space",
            space_sdk="gradio",
            space_hardware=HARDWARE[wanted],
            private=private or None,
            exist_ok=True,
        )
        stale = _stale_files(api, repo, "space", upload, private=private, overwrite=overwrite)
        if hardware and api.get_space_runtime(repo).requested_hardware != HARDWARE[hardware]:
            api.request_space_hardware(repo, HARDWARE[hardware])
        _commit(api, repo, "space", upload, stale)
        # Setting a variable restarts the Space, even to the value that it had.
        selected = api.get_space_variables(repo).get(MODEL_VARIABLE)
        if selected is None or selected.value != model:
            api.add_space_variable(repo, MODEL_VARIABLE, model)
        _log_visibility(api, repo, "space")
    return str(url)


def _log_visibility(api: HfApi, repo: str, kind: str) -> None:
    if api.repo_info(repo, repo_type=kind).private:
        log.info("%s is private. Its settings on the Hub can make it public.", repo)
    else:
        log.info("%s is public: anyone can download its files.", repo)


def _plan_remedy(hardware: str) -> str:
    if hardware == ZERO_GPU:
        return (
            "a free account needs a verified email, an age of 30 days and at most one other "
            "ZeroGPU Space, so fix that or subscribe at https://huggingface.co/pricing"
        )
    return (
        f"use --hardware {ZERO_GPU}, which free accounts get, or see "
        "https://huggingface.co/settings/billing"
    )


def _forbidden(repo: str) -> str:
    return (
        f"Your token may not write to '{repo}': check that '{repo.partition('/')[0]}' is you or "
        f"your organisation, and {_LOG_IN}."
    )


@contextmanager
def _writing(repo: str, refusals: dict[int, str]) -> Iterator[HfApi]:
    if get_token() is None:
        raise UserError(f"There is no Hugging Face token here: {_LOG_IN}, or set HF_TOKEN.")
    rejected = f"The Hub did not accept your token: {_LOG_IN}, and unset any old HF_TOKEN."
    with explained(repo, {401: rejected, 403: _forbidden(repo), 404: _forbidden(repo)} | refusals):
        yield HfApi()


def _stale_files(
    api: HfApi, repo: str, kind: str, upload: RepoFiles, *, private: bool, overwrite: bool
) -> list[str]:
    """What an earlier upload left that this one lacks, if the repo is a safe place to write."""
    if private and not api.repo_info(repo, repo_type=kind).private:
        raise UserError(
            f"'{repo}' exists and is public: make it private in its settings, or use another name."
        )
    present = set(api.list_repo_files(repo, repo_type=kind))
    ours = any(fnmatchcase(name, upload.mark) for name in present)
    if present - _IN_A_NEW_REPO and not ours and not overwrite:
        raise UserError(
            f"'{repo}' holds something that czsl did not upload: use another name, or add "
            "--overwrite."
        )
    left = sorted(present - upload.files.keys())
    return [name for name in left if any(fnmatchcase(name, owned) for owned in upload.owned)]


def _commit(api: HfApi, repo: str, kind: str, upload: RepoFiles, stale: list[str]) -> None:
    """One commit, so that an interrupted upload leaves the repo as it was."""
    megabytes = sum(map(len, upload.files.values())) / 1e6
    log.info("Uploading %d files (%.1f MB) to %s.", len(upload.files), megabytes, repo)
    if stale:
        log.info("Removing %s. The repo's earlier commits still hold them.", ", ".join(stale))
    operations: list[CommitOperation] = [
        *map(CommitOperationDelete, stale),
        *(CommitOperationAdd(name, content) for name, content in upload.files.items()),
    ]
    try:
        api.create_commit(repo, operations, repo_type=kind, commit_message="Upload with czsl")
    except (RuntimeError, ValueError) as error:  # The client's own, for a lost file or a bad card.
        cause = " ".join(str(error).split()).rstrip(".")
        raise UserError(
            f"The upload failed ({cause}): '{repo}' is as it was, so fix that or try again."
        ) from error
