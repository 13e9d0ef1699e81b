"""What every request passes before anything else sees it, on one machine or on a hub."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carnet.doors.web.sessions import take_prefix
from carnet.runtime.backend import Requester

MAX_BODY_BYTES = 1024 * 1024
CONTENT_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    # Not no-referrer, with which browsers send forms with an Origin of null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Guest:
    """A signed-in person. A guard leaves one, or None, in `request.state.guest`."""

    asking: Requester
    form_key: str


class Guard(ABC):
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    @abstractmethod
    async def refusal(self, request: Request) -> Response | None:
        """The answer, if the request is to go no further."""

    def is_streamed(self, request: Request) -> bool:
        """Whether the route bounds the request's body by itself."""
        return False

    def error(self, request: Request, message: str, status: int) -> Response:
        return PlainTextResponse(message, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = scope["state"]["prefix"] + headers["location"]
            await send(message)

        take_prefix(scope)
        request, waiting = Request(scope, receive), list[Message]()
        refusal = await self.refusal(request)
        if not refusal and not self.is_streamed(request):
            try:
                body = await _bounded_body(request)
            except ClientDisconnect:
                return
            waiting.append({"type": "http.request", "body": body})
            if body is None:
                refusal = self.error(request, "The request is over 1 MB.", 413)

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        await (refusal or self._app)(scope, replay, send_guarded)


def is_key(given: str | None, key: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), key.encode())


def is_from_elsewhere(request: Request) -> bool:
    host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
    return origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")


async def _bounded_body(request: Request) -> bytes | None:
    body = bytearray()
    if int(request.headers.get("content-length") or 0) > MAX_BODY_BYTES:
        return None
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)
