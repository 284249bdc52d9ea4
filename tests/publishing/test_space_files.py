"""The top-level files that make the repository a Space."""

import ast
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import czsl_core
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.regions import owl_vit
from czsl_core.runtime.paths import shipped_dir


def requirements():
    """Parsing fails on `.` or `-e .`, which a Space cannot install."""
    lines = (shipped_dir() / "requirements.txt").read_text().splitlines()
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


def imported_modules():
    for path in Path(czsl_core.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_requirements_name_every_library_that_is_imported():
    supplied = {*sys.stdlib_module_names, "czsl_core", "spaces"}
    libraries = {module.partition(".")[0] for module in imported_modules()} - supplied
    providers, listed = packages_distributions(), set(requirements())

    assert "torch" in libraries
    assert not {m for m in libraries if not listed & set(map(canonicalize_name, providers[m]))}


def test_the_front_matter_agrees_with_the_code():
    card = SpaceCard.load(shipped_dir() / "README.md").data

    assert card.sdk_version in requirements()["gradio"].specifier
    assert (shipped_dir() / card.app_file).is_file()
    preloaded = dict(entry.split() for entry in card["preload_from_hub"])
    assert [*preloaded] == [DEFAULT_BACKBONE, owl_vit.REPO]
    assert set(preloaded[owl_vit.REPO].split(",")) == {"config.json", *owl_vit._FILES}
    assert len(card["short_description"]) <= 60  # The Hub refuses a longer one.


def test_zero_gpu_can_install_it():
    assert SpaceCard.load(shipped_dir() / "README.md").data.python_version in ("3.10", "3.12")
    assert "2.11.0" in requirements()["torch"].specifier
    assert "0.26.0" in requirements()["torchvision"].specifier
