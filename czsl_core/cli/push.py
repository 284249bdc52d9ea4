"""`czsl push`."""

import logging
from dataclasses import dataclass

import tyro

from czsl_core.cli.upload_options import UploadOptions
from czsl_core.publishing.repo_files import model_repo_files
from czsl_core.publishing.upload import check_name, push_model

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(UploadOptions):
    """Upload a model and its card to the Hugging Face Hub, and print its address."""

    model: str
    """A checkpoint folder, or a shipped model."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl push")
    check_name(options.repo)
    files = model_repo_files(options.model, options.repo)
    if options.dry_run:
        files.write(options.dry_run)
        print(options.dry_run)
        return 0
    print(push_model(files, options.repo, private=options.private, overwrite=options.overwrite))
    log.info("Use it with: czsl predict PHOTO --model %s", options.repo)
    return 0
