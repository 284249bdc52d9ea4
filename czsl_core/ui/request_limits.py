"""What a public app refuses before Gradio acts on it.

Gradio limits each file and not a request, and it downloads any URL that is given for a file.
"""

import json
from typing import Any

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from czsl_core.ui.options import MB

# Room for the headers of a thousand files.
_FORM_BYTES = 300_000
_NO_URLS = "This app is public, so it fetches no URL: upload the file."
# In the form that gradio_client shows to its user.
_URL_REFUSAL = JSONResponse(
    {"detail": [{"__type__": "validate", "is_valid": False, "message": _NO_URLS}]}, 422
)


class RequestLimits:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, upload_bytes: int) -> None:
        self._app, self._most = app, upload_bytes + _FORM_BYTES
        # Gradio answers 413 for these words.
        self._too_large = f"That is past the maximum allowed size of {upload_bytes // MB:,} MB."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            try:
                receive = await self._checked(scope, receive)
            except MultiPartException:
                answer = PlainTextResponse(self._too_large, 413)
            except _UrlGiven:
                answer = _URL_REFUSAL
        await answer(scope, receive, send)

    async def _checked(self, scope: Scope, receive: Receive) -> Receive:
        """What the app should read the request from."""
        headers = Headers(scope=scope)
        if _is_url(scope["path"].partition("/file=")[2]):
            raise _UrlGiven
        if int(headers.get("content-length", 0)) > self._most:
            raise MultiPartException(self._too_large)
        receive = self._capped(receive)
        if headers.get("content-type", "").startswith("multipart/form-data"):
            return receive

        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        _refuse_urls(b"".join(message.get("body", b"") for message in messages))

        async def replay() -> Message:
            return messages.pop(0) if messages else await receive()

        return replay

    def _capped(self, receive: Receive) -> Receive:
        """A body need not state its length. On this error Gradio deletes the files it has begun."""
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._most:
                raise MultiPartException(self._too_large)
            return message

        return counted


class _UrlGiven(Exception):
    pass


def _is_url(path: object) -> bool:
    return isinstance(path, str) and path.startswith(("http://", "https://"))


def _refuse_urls(body: bytes) -> None:
    def check(fields: dict[str, Any]) -> None:
        if _is_url(fields.get("path")):
            raise _UrlGiven

    try:
        json.loads(body, object_hook=check)
    except ValueError:
        return  # What is not JSON names no file.
