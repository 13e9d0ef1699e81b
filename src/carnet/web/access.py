"""Who may reach what. Every request passes here before anything else sees it."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carnet.config import Home

MAX_BODY_BYTES = 1024 * 1024

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # Not no-referrer, with which browsers send forms with an Origin of null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _random() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True)
class Keys:
    """Only the agents' token is stored, so that clients' settings outlast a restart."""

    agent: str
    sign_in: str = field(default_factory=_random)
    cookie: str = field(default_factory=_random)
    form: str = field(default_factory=_random)

    @classmethod
    def of(cls, home: Home, *, renew: bool) -> "Keys":
        token = None if renew else home.read_state("serve.json").get("token")
        if not token:
            home.save_state("serve.json", json.dumps({"token": (token := _random())}))
        return cls(str(token))


def is_key(given: str | None, key: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), key.encode())


def cookie_name(request: Request) -> str:
    # Browsers do not keep one port's cookies from another's.
    return f"carnet-{request.url.port or 80}"


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys, names: Iterable[str]) -> None:
        self._app = app
        self._keys = keys
        self._names = {*_LOOPBACK, *(name.lower().strip("[]") for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope, receive)
        refusal = self._refusal(request)
        body = None if refusal else await _bounded_body(request)
        if body is None:
            response = refusal or PlainTextResponse("The request is over 1 MB.", 413)
            await response(scope, receive, send_guarded)
            return
        waiting: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        await self._app(scope, replay, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            is_known = urlsplit(f"//{host}").hostname in self._names and "@" not in host
        except ValueError:
            is_known = False
        # A hostile page can point a name of its own at this address.
        if not is_known:
            return PlainTextResponse("Unknown host. Start the server with --allow-host NAME.", 421)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if request.scope["path"].rstrip("/") == "/mcp":
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_valid = any(
                is_key(token.strip(), key) for key in (self._keys.agent, self._keys.sign_in)
            )
            if scheme.lower() != "bearer" or not is_valid:
                return PlainTextResponse(
                    "Send the token as a bearer.", 401, {"WWW-Authenticate": "Bearer"}
                )
        return None


async def _bounded_body(request: Request) -> bytes | None:
    body = bytearray()
    if int(request.headers.get("content-length") or 0) > MAX_BODY_BYTES:
        return None
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)
