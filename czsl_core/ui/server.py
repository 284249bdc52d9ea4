"""Starting the app, and leaving nothing behind when it stops."""

import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl_core.errors import UserError
from czsl_core.training.jobs.job import Job
from czsl_core.ui import zero_gpu
from czsl_core.ui.options import Options
from czsl_core.ui.page import SCRIPTS, STYLESHEETS, THEME, build_page
from czsl_core.ui.state.models import ModelRegistry
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.workspace import IDLE_SECONDS

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 300
# Gradio keeps a copy of all that each session was shown. No handler reads it, so few are kept.
_SESSIONS = 32


def serve(options: Options) -> None:
    """Run until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    options.limits()  # A bad limit is refused before the models take seconds to load.
    log.info("Loading the model '%s'.", options.model)
    with running(options, ModelRegistry.shipped(options.model, options.backbone)) as (service, _):
        service.registry.load_all()
        while True:
            time.sleep(_SWEEP_SECONDS)  # Unlike waiting on an event, Ctrl-C ends it on Windows.
            service.visitors.sweep()


@contextmanager
def running(options: Options, registry: ModelRegistry) -> Iterator[tuple[Service, str]]:
    """The service and the page's address. On the way out, jobs stop and temporary files go."""
    limits = options.limits()
    with tempfile.TemporaryDirectory(prefix="czsl-app-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        # Gradio serves any file in this folder, so it must not be one that other apps share.
        os.environ["GRADIO_TEMP_DIR"] = str(scratch / "uploads")
        # Otherwise it tabulates every past request after each one, even with monitoring off.
        os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(sys.maxsize)
        service = Service(registry, limits, scratch, options.runs)
        page = build_page(service).queue(api_open=False, max_size=200, default_concurrency_limit=4)
        zero_gpu.enable(registry.backbone)
        try:
            _, address, _ = page.launch(
                server_name=options.host,
                server_port=options.port,
                share=options.share,
                prevent_thread_lock=True,
                max_file_size=limits.upload_bytes,
                state_session_capacity=_SESSIONS,
                theme=THEME,
                css_paths=STYLESHEETS,
                head="".join(f"<script>{path.read_text('utf-8')}</script>" for path in SCRIPTS),
                footer_links=["api", "settings"],
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
            )
        except OSError as error:
            raise UserError(
                f"The app cannot listen on {options.host}, as the port is taken or the address is "
                "not this machine's: choose another with --port or --host."
            ) from error
        if limits.public:
            log.info(
                "The app is public: a visitor's data goes after %d idle minutes.",
                IDLE_SECONDS // 60,
            )
        try:
            yield service, address
        finally:
            page.close(verbose=False)
            for workspace in service.visitors.all():
                for job in Job.all_in(workspace.runs):
                    job.stop()
