"""The files that are uploaded to a model's repo, or to a Space."""

import hashlib
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import HfApi, SpaceCard

from czsl_core.errors import UserError
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.hub import explained
from czsl_core.models.lookup import SHIPPED, find_checkpoint
from czsl_core.models.record import CARD_FILE, FILE_PATTERNS, checkpoint_files, damaged, read_record
from czsl_core.runtime.paths import assets_dir, shipped_dir

log = logging.getLogger(__name__)

_SOURCE_SUFFIXES = (".py", ".css", ".js")
_ROOT_FILES = ("app.py", "requirements.txt", "LICENSE")
_BACKBONE_FILES = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer_config.json",
)
_SPACE_TEXT = """
# czsl

Predicts the object in a photo and its attribute, even for pairs that it was never trained on.

`czsl deploy` wrote this Space. Each model's card is in `assets/models`, and the credits of the
example photos are in `assets/examples/CREDITS.md`.
"""


@dataclass(frozen=True)
class RepoFiles:
    files: dict[str, bytes]
    """Keyed by the path in the repo."""
    owned: tuple[str, ...]
    """Patterns of the paths that an earlier upload may have written, and this one replaces."""
    mark: str
    """The pattern of a path that shows a repo to be one of these."""

    def write(self, folder: Path) -> None:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise UserError(f"'{folder}' is in use: give --dry-run a new or empty folder.")
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def model_repo_files(model: str, repo: str, *, with_photo_data: bool = False) -> RepoFiles:
    """A checkpoint whose card says how to use it from `repo`."""
    if model == ZERO_SHOT:
        raise UserError("zero-shot has no weights of its own to push: give a trained model.")
    files = _checkpoint(find_checkpoint(model), with_photo_data=with_photo_data)
    if CARD_FILE in files:
        files[CARD_FILE] = files[CARD_FILE].replace(b"THIS_FOLDER", repo.encode())
    return RepoFiles(files, owned=tuple(FILE_PATTERNS.values()), mark=FILE_PATTERNS["weights"])


def space_files(model: str, *, with_photo_data: bool = False) -> tuple[RepoFiles, str]:
    """The app with the shipped models and `model`, and the name that the latter has there."""
    root = shipped_dir()
    card = SpaceCard((root / "README.md").read_text(encoding="utf-8"))
    name, folders = model, {shipped: find_checkpoint(shipped) for shipped in SHIPPED}
    if model not in (*SHIPPED, ZERO_SHOT):
        name = _name_in_space(model)
        folders[name] = find_checkpoint(model)
        _preload(card, read_record(folders[name]).backbone)

    paths = {file: root / file for file in _ROOT_FILES} | _sources() | _assets()
    files = {file: path.read_bytes() for file, path in paths.items()}
    files["README.md"] = f"---\n{card.data.to_yaml()}\n---\n{_SPACE_TEXT}".encode()
    for each, folder in folders.items():
        # The shipped models were trained on public photos, and are public already.
        checkpoint = _checkpoint(folder, with_photo_data=with_photo_data or each in SHIPPED)
        for file, content in checkpoint.items():
            files[f"assets/models/{each}/{file}"] = content
    return RepoFiles(files, owned=("czsl_core/*", "assets/*"), mark="czsl_core/__init__.py"), name


def _checkpoint(folder: Path, *, with_photo_data: bool) -> dict[str, bytes]:
    """Checked here, since a damaged upload would only be found by whoever fetches it."""
    files = {path.name: path.read_bytes() for path in checkpoint_files(folder)}
    record = read_record(folder)
    for stored in record.files.values():
        if hashlib.sha256(files.get(stored.name, b"")).hexdigest() != stored.sha256:
            raise damaged(folder, f"{stored.name} is missing or fails its checksum")
    if not record.finished:
        log.warning("'%s' is unfinished. %s", folder.resolve().name, *record.summary())
    if with_photo_data:
        return files
    from czsl_core.publishing.privacy import without_photo_data  # --help must not wait for torch.

    return without_photo_data(files, record)


def _sources() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    found = (path.relative_to(package) for path in sorted(package.rglob("*")))
    return {
        f"czsl_core/{path.as_posix()}": package / path
        for path in found
        if path.suffix in _SOURCE_SUFFIXES
        and not any(part.startswith(".") for part in path.parts)
        and package / path != shipped_dir() / "app.py"
    }


def _assets() -> dict[str, Path]:
    """A file among the examples is published only if their credits name it."""
    assets = assets_dir()
    credits = assets / "examples" / "CREDITS.md"
    named = set(re.findall(r"[\w.-]+", credits.read_text(encoding="utf-8")))
    examples = [path for path in sorted(credits.parent.iterdir()) if path.name in named]
    paths = [credits, *examples, *sorted(assets.glob("vocabularies/broad.*"))]
    return {f"assets/{path.relative_to(assets).as_posix()}": path for path in paths}


def _name_in_space(model: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(model).expanduser().resolve().name).strip("-")
    if not name:
        return "my-model"
    return f"my-{name}" if name.lower() in (*SHIPPED, ZERO_SHOT) else name


def _preload(card: SpaceCard, backbone: str) -> None:
    """Have a backbone on the Hub fetched at the build. open_clip fetches its own at the start."""
    if backbone.startswith("local:"):
        raise UserError(
            f"This model's backbone ({backbone.removeprefix('local:')}) is only on this machine, "
            "where a Space cannot reach it: train with a backbone that is on the Hub."
        )
    preloaded = card.data["preload_from_hub"]
    is_hub_repo = "/" in backbone.partition(":")[0]
    if not is_hub_repo or backbone in (entry.split()[0] for entry in preloaded):
        return
    if files := _needed_files(_public_files(backbone)):
        preloaded.append(f"{backbone} {','.join(files)}")
    else:
        log.warning(
            "The backbone %s was not found to be public, so the Space fetches it as it starts. If "
            "it is private or gated, give the Space a read token as the secret HF_TOKEN.",
            backbone,
        )


def _public_files(repo: str) -> list[str]:
    """A Space's build has no token, and fails on a repo that needs one."""
    with suppress(UserError), explained(repo, {}):
        if not HfApi().model_info(repo, token=False).gated:
            return HfApi().list_repo_files(repo, token=False)
    return []


def _needed_files(names: list[str]) -> list[str]:
    """The files that the loader reads. A repo often has the same weights in several formats."""
    weights = ["model.safetensors"]
    if weights[0] not in names:
        weights = ["model.safetensors.index.json", "model-*.safetensors"]
    patterns = (*_BACKBONE_FILES, *weights)
    return sorted(name for name in names if any(fnmatchcase(name, each) for each in patterns))
