"""Starting the app, and leaving nothing behind when it stops."""

import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware

from czsl_core.errors import UserError
from czsl_core.runtime import caches
from czsl_core.ui import zero_gpu
from czsl_core.ui.options import Options
from czsl_core.ui.page import SCRIPTS, STYLESHEETS, THEME, build_page
from czsl_core.ui.request_limits import RequestLimits
from czsl_core.ui.state.models import ModelRegistry
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.workspace import IDLE_SECONDS

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 60
# Gradio keeps a copy of all that each session was shown. No handler reads it, so few are kept.
_SESSIONS = 32


def serve(options: Options, scratch: Path) -> None:
    """Run until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    options.limits()  # A bad limit is refused before the models take seconds to load.
    log.info("Loading the model '%s'.", options.model)
    # The int8 runtime runs only on a CPU, so it would leave a ZeroGPU Space's GPU unused.
    fast = False if options.fast is None and zero_gpu.ACTIVE else options.fast
    registry = ModelRegistry.shipped(options.model, options.backbone, fast=fast)
    with running(options, registry, scratch) as (service, _):
        registry.load_all()
        while True:
            time.sleep(_SWEEP_SECONDS)  # Unlike waiting on an event, Ctrl-C ends it on Windows.
            service.sweep()


@contextmanager
def running(
    options: Options, registry: ModelRegistry, scratch: Path
) -> Iterator[tuple[Service, str]]:
    """The service and the page's address. `scratch` is from `scratch_folder`."""
    service = Service(registry, options.limits(), scratch, options.runs)
    page = build_page(service).queue(api_open=False, max_size=200, default_concurrency_limit=4)
    zero_gpu.enable(registry.backbone)
    with caches.only_private_writes() if options.is_public else nullcontext():
        address = _launch(page, options)
        if options.is_public:
            minutes = IDLE_SECONDS // 60
            log.info("The app is public: a visitor's data goes after %d idle minutes.", minutes)
        try:
            yield service, address
        finally:
            page.close(verbose=False)
            for workspace in service.visitors.all():
                workspace.stop_jobs()
            caches.close(under=scratch)


def _launch(page: gr.Blocks, options: Options) -> str:
    upload_bytes = options.limits().upload_bytes
    middleware = [Middleware(RequestLimits, upload_bytes)] if options.is_public else []
    try:
        _, address, _ = page.launch(
            server_name=options.host,
            server_port=options.port,
            share=options.share,
            prevent_thread_lock=True,
            max_file_size=upload_bytes,
            app_kwargs={"middleware": middleware},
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
    return address
