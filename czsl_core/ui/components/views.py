"""Parts of the page that always show the answer to their current inputs.

The browser (views.js) joins a view's inputs into one key. When the key changes it dims the view and
sends a request with a new ticket, and it drops any reply that carries another ticket.
"""

import json
import secrets
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.runtime import progress
from czsl_core.runtime.device import exclusive
from czsl_core.ui.components.events import QUIET
from czsl_core.ui.components.markup import notice, progress_bar
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import upload_folder

_PROGRESS_SECONDS = 0.3
# The browser fetches a download at once, and one may be hundreds of megabytes.
_DOWNLOADS_KEPT = 4
_NO_REPLY = notice("The server is too busy, or did not answer: try again.")


@dataclass(frozen=True)
class Download:
    """A handler's result that the browser saves. It is a file in Gradio's cache."""

    path: str
    name: str


class _Abandoned(BaseException):
    """Ends slow work whose answer is no longer wanted."""


class Views:
    def __init__(self, service: Service, arrived: Dependency) -> None:
        self._service, self._arrived = service, arrived
        self._abandoned: deque[str] = deque(maxlen=256)
        self._downloads: deque[Path] = deque()
        self._mailboxes = gr.Column(elem_classes="unseen-field")

    def show(
        self,
        view: gr.HTML,
        handler: Callable,
        inputs: Sequence[Any],
        *,
        also: Sequence[Any] = (),
        start: gr.Button | None = None,
        slow: str = "",
        refresh: Sequence[Callable] = (),
        on_any_tab: bool = False,
        **options: Any,
    ) -> None:
        """Keep `view` showing `handler(*inputs)`, or its error, while the view's tab is open.

        Args:
            handler: Returns markup or, with `also`, a tuple. It gets the browser's own values,
                unchecked, and what it returns goes back as JSON.
            also: More components that the same reply updates. HTML ones dim with the view.
            start: The work waits for this button, and a change of input empties the view.
            slow: What to say while long work runs. The view then shows the work's progress, as
                `runtime.progress` reports it, and a change of input stops the work.
            refresh: Events that ask again, without dimming the view.
            on_any_tab: Ask even while the view's tab is hidden.
        """
        outputs = [view, *also]
        dimmed = [output for output in outputs if isinstance(output, gr.HTML)]
        for output in dimmed:
            output.elem_id = output.elem_id or f"view-{output._id}"
        name = json.dumps(view.elem_id)
        settings = {
            "elements": [output.elem_id for output in dimmed],
            "tab": None if on_any_tab else _tab_of(view),
            "slow": bool(slow),
        }
        with self._mailboxes:
            connect = f"czsl.connect({name}, {json.dumps(settings)}, trigger)"
            mailbox = gr.HTML("", html_template="", js_on_load=connect)

        def answer(request: gr.EventData) -> str:
            with exclusive():
                return self._reply(handler, request, outputs)

        def answer_slowly(request: gr.EventData) -> Iterator[str]:
            yield from self._reply_with_progress(handler, request, outputs, slow)

        sent = mailbox.submit(answer_slowly if slow else answer, None, mailbox, **QUIET | options)
        sent.failure(None, None, view, js=f"() => czsl.fail({name}, {json.dumps(_NO_REPLY)})")
        receive = f"(reply) => czsl.receive({name}, reply, {len(outputs)})"
        mailbox.change(None, mailbox, outputs, js=receive)
        if slow:
            every_time: dict = QUIET | {"trigger_mode": "multiple"}
            mailbox.stop(self._abandon, **every_time)

        inputs, changes = list(inputs), [event for each in inputs for event in _changes(each)]
        if start:
            waiting = json.dumps(progress_bar(slow or "Working"))
            start.click(None, inputs, view, js=f"(...all) => czsl.start({name}, all, {waiting})")
            gr.on(changes, None, inputs, view, js=f"(...all) => czsl.invalidate({name}, all)")
        else:
            follow = f"(...all) => czsl.follow({name}, all.slice(0, {len(inputs)}))"
            self._arrived.then(None, inputs, js=follow)
            gr.on(changes, None, inputs, js=follow)
        if refresh:
            gr.on(list(refresh), None, js=f"() => czsl.refresh({name})")

    def download(
        self,
        button: gr.Button,
        make: Callable[..., tuple[str, bytes | Path]],
        inputs: Sequence[Any],
        message: gr.HTML,
        **options: Any,
    ) -> None:
        """A file that is made on the click. `make` gives its name, and its bytes or a file."""

        def store(*values: Any) -> Download:
            name, content = make(*values)
            (folder := upload_folder() / secrets.token_hex(16)).mkdir(parents=True)
            file = folder / Path(name).name
            if isinstance(content, Path):
                shutil.move(content, file)
            else:
                file.write_bytes(content)
            self._downloads.append(folder)
            while len(self._downloads) > _DOWNLOADS_KEPT:
                shutil.rmtree(self._downloads.popleft(), ignore_errors=True)
            return Download(str(file), name)

        self.show(message, store, inputs, start=button, **options)

    def _reply(self, handler: Callable, request: gr.EventData, outputs: Sequence[Any]) -> str:
        reply = {"ticket": request.ticket, "done": True}
        try:
            result = handler(*request.values)
        except Exception as error:
            emptied = ("" if isinstance(output, gr.HTML) else None for output in outputs[1:])
            result = notice(self._service.describe(error)), *emptied
        if isinstance(result, Download):
            return json.dumps(reply | {"outputs": [""], "file": asdict(result)})
        return json.dumps(reply | {"outputs": result if len(outputs) > 1 else [result]})

    def _reply_with_progress(
        self, handler: Callable, request: gr.EventData, outputs: Sequence[Any], doing: str
    ) -> Iterator[str]:
        """The work runs in a thread of its own, since this one has to yield meanwhile."""
        shown, device = progress.Progress(doing, 0, 0), ExitStack()

        def advance(step: progress.Progress) -> None:
            nonlocal shown
            if request.ticket in self._abandoned:
                raise _Abandoned
            if shown.gives_way_to(step):
                shown = step
            device.close()  # Between steps, other requests get their turn.
            time.sleep(0)
            device.enter_context(exclusive())

        def work() -> str:
            with device, progress.watch(advance):
                device.enter_context(exclusive())
                return self._reply(handler, request, outputs)

        thread = ThreadPoolExecutor(1)
        working = thread.submit(copy_context().run, work)
        try:
            while not wait([working], _PROGRESS_SECONDS).done:
                title = shown.stage[0].upper() + shown.stage[1:]
                bar = progress_bar(title, shown.done, shown.total)
                yield json.dumps({"ticket": request.ticket, "outputs": [bar]})
            yield working.result()
        except _Abandoned:
            yield ""
        finally:  # Gradio closes this generator when the visitor leaves.
            self._abandon(request)
            thread.shutdown(wait=False)

    def _abandon(self, request: gr.EventData) -> None:
        self._abandoned.append(request.ticket)


def _changes(control: Any) -> list[Callable]:
    """The events after which a control's value counts. Typing counts once it has ended."""
    if isinstance(control, gr.Textbox) and control.visible != "hidden":
        return [control.submit, control.blur]
    return [] if isinstance(control, gr.BrowserState) else [control.change]


def _tab_of(block: Any) -> str | None:
    while block is not None and not isinstance(block, gr.Tab):
        block = block.parent
    return None if block is None else block.elem_id
