"""`czsl deploy`."""

import logging
from dataclasses import dataclass

import tyro

from czsl_core.cli.upload_options import UploadOptions
from czsl_core.errors import UserError
from czsl_core.models.lookup import DEFAULT_MODEL
from czsl_core.publishing.repo_files import space_files
from czsl_core.publishing.upload import HARDWARE, MODEL_VARIABLE, check_name, deploy_space

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(UploadOptions):
    """Create or update a Hugging Face Space that runs the app, and print its address."""

    model: str = DEFAULT_MODEL
    """The model that is selected when the app opens. A checkpoint folder or a Hub repo is offered
    in addition to the shipped models.
    """
    hardware: str | None = None
    """The Space's hardware: zero-gpu (the default for a new Space), cpu-basic, or paid hardware
    such as t4-small.
    """


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl deploy")
    check_name(options.repo)
    if options.hardware not in (None, *HARDWARE):
        raise UserError(f"There is no hardware '{options.hardware}': use {', '.join(HARDWARE)}.")
    files, model = space_files(options.model, with_photo_data=options.with_photo_data)
    if options.dry_run:
        files.write(options.dry_run)
        print(options.dry_run)
        log.info("The Space would also get the variable %s=%s.", MODEL_VARIABLE, model)
        return 0
    url = deploy_space(
        files,
        options.repo,
        model,
        hardware=options.hardware,
        private=options.private,
        overwrite=options.overwrite,
    )
    print(url)
    log.info("The Space takes a few minutes to build before it can be used.")
    return 0
