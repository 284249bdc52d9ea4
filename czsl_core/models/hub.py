"""Fetching a checkpoint from the Hugging Face Hub, and the Hub's failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import HfApi, errors
from huggingface_hub.utils import httpx

from czsl_core.errors import UserError
from czsl_core.models.record import CARD_FILE, CONFIG_FILE, Record, read_record


@contextmanager
def explained(repo: str, refusals: dict[int, str]) -> Iterator[None]:
    """Turn the Hub client's errors into a message. `refusals` has one for each expected status."""
    try:
        yield
    except errors.HFValidationError as error:
        raise UserError(
            f"'{repo}' is not a name that the Hub allows: use user/name, in letters, digits and "
            "single dots, hyphens or underscores."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        message = refusals.get(status, f"The Hub answered {status} for '{repo}': try again later.")
        reason = " ".join((error.server_message or "").split())
        raise UserError(f"{message} The Hub said: {reason}" if reason else message) from error
    except (httpx.TransportError, errors.OfflineModeIsEnabled) as error:
        raise UserError(
            f"The Hub could not be reached for '{repo}': check your connection, and that "
            "HF_HUB_OFFLINE is not set."
        ) from error


def download_checkpoint(repo: str) -> Path:
    """The folder of the repo's newest checkpoint or, with no connection, of the last fetched."""
    missing = (
        f"There is no folder '{repo}', and no Hub model of that name that you may read: check the "
        "name, and run 'hf auth login' if it is private or gated."
    )
    with explained(repo, dict.fromkeys((401, 403, 404), missing)):
        folder = _fetch(repo, CONFIG_FILE).parent
        names = [Path(stored.name).name for stored in _record(repo, folder).files.values()]
        if wanted := [name for name in names if not (folder / name).is_file()]:
            # The cache names a folder after its commit, so a push meanwhile cannot mix two models.
            with suppress(UserError):
                _fetch(repo, CARD_FILE, folder.name)
            for name in wanted:
                _fetch(repo, name, folder.name)
    return folder


def _fetch(repo: str, name: str, commit: str | None = None) -> Path:
    try:
        return Path(HfApi().hf_hub_download(repo, name, revision=commit))
    except errors.RemoteEntryNotFoundError as error:
        raise _not_a_model(repo, f"it has no {name}") from error
    except errors.LocalEntryNotFoundError as error:
        raise UserError(
            f"There is no folder '{repo}', and the Hub did not supply a model of that name: check "
            "the name and your connection, since the first use has to download it."
        ) from error


def _record(repo: str, folder: Path) -> Record:
    if b'"format_version"' not in (folder / CONFIG_FILE).read_bytes():
        raise _not_a_model(repo, f"its {CONFIG_FILE} is another library's")
    try:
        return read_record(folder)
    except UserError as error:
        raise UserError(str(error).replace(folder.name, repo)) from error


def _not_a_model(repo: str, cause: str) -> UserError:
    return UserError(
        f"'{repo}' is not a czsl model ({cause}): name a repo that 'czsl push' made.",
        hint="If it is a backbone, give it with --backbone.",
    )
