"""`czsl push`."""

import logging
from dataclasses import dataclass

import tyro

from czsl_core.cli.upload_options import UploadOptions
from czsl_core.errors import UserError
from czsl_core.publishing.repo_files import model_repo_files
from czsl_core.publishing.upload import check_name, push_model

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(UploadOptions):
    """Upload a model and its card to the Hugging Face Hub, and print its address."""

    model: str
    """The model to upload: a checkpoint folder or a shipped model."""
    public: bool = False
    """Make a new repo public. It is private otherwise."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl push")
    check_name(options.repo)
    if options.public and options.private:
        raise UserError("--public and --private contradict each other: give one.")
    files = model_repo_files(options.model, options.repo, with_photo_data=options.with_photo_data)
    if options.dry_run:
        files.write(options.dry_run)
        print(options.dry_run)
        return 0
    url = push_model(
        files,
        options.repo,
        public=options.public,
        private=options.private,
        overwrite=options.overwrite,
    )
    print(url)
    log.info("Use it with: czsl predict PHOTO --model %s", options.repo)
    return 0
