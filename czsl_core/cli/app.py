"""`czsl app`, which is also `python app.py`."""

import os

import tyro

from czsl_core.ui.options import Options


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl app")
    # Gradio and the Hub client read these as they are imported.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

    from czsl_core.ui.server import serve

    serve(options)
    return 0
