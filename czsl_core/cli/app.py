"""`czsl app`, which is also `python app.py`."""

import tyro

from czsl_core.ui.options import Options
from czsl_core.ui.scratch import scratch_folder


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl app")
    with scratch_folder() as scratch:
        from czsl_core.ui.server import serve

        serve(options, scratch)
    return 0
