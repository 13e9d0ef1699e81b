"""The middleware for every request: origin checks, security headers, body limits and sessions.

A browser sends a cookie to every port of a host, but only to addresses under the cookie's path. So
where the host may be shared, a session lives under a secret path, `/s/RANDOM`, which no other
server can ask the browser to visit. Routes never see that prefix: it is taken off each request, and
put on each link and redirect. `static/session.js` redirects a plain address to the prefixed one.
"""

import hashlib
import re
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carnet.runtime.backend import Requester
from carnet.system.locality import is_loopback

_PREFIX = re.compile(r"/s/[0-9a-f]{32}(?=/|$)")
# Users' text cannot match, because its quotes are escaped.
_OWN_LINK = re.compile(r' (href|action|formaction)="/(?!static/)')

MAX_BODY_BYTES = 1024 * 1024
CONTENT_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send forms with an Origin of null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def split_prefix(address: str) -> tuple[str, str]:
    """Split a URL path into its `/s/RANDOM` session prefix, which may be empty, and the rest."""
    found = _PREFIX.match(address)
    return (found[0], address[found.end() :] or "/") if found else ("", address)


def take_prefix(scope: Scope) -> None:
    """Move the session prefix from the request's path to `request.state.prefix`."""
    scope.setdefault("state", {})["prefix"], scope["path"] = split_prefix(scope["path"])


def with_prefixed_links(request: Request, html: str) -> str:
    return _OWN_LINK.sub(rf' \1="{request.state.prefix}/', html)


def session_secret(request: Request) -> str | None:
    return request.cookies.get(_cookie_name(request))


def choose_prefix(request: Request, secret: str) -> None:
    """Set a new session's secret URL prefix, which this response's links and redirects will use."""
    site = urlsplit(_site(request))
    has_own_host = site.scheme == "https" and not is_loopback(site.hostname or "")
    # Scripts get no prefix: they follow no hostile links, and cannot run `session.js`.
    is_browser = "Mozilla/" in request.headers.get("user-agent", "") or (
        "sec-fetch-dest" in request.headers
    )
    digest = hashlib.sha256(f"prefix {secret}".encode()).hexdigest()
    request.state.prefix = f"/s/{digest[:32]}" if is_browser and not has_own_host else ""


def start_session(
    request: Request, response: Response, secret: str, seconds: int | None = None
) -> Response:
    choose_prefix(request, secret)
    path = request.state.prefix or "/"
    set_cookie(request, response, _cookie_name(request), secret, seconds, path)
    return response


def end_session(request: Request, response: Response) -> Response:
    response.delete_cookie(_cookie_name(request), request.state.prefix or "/")
    return response


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None, path: str
) -> None:
    secure = _site(request).startswith("https:")
    response.set_cookie(name, value, seconds, path=path, httponly=True, secure=secure)


def _site(request: Request) -> str:
    return str(getattr(request.state, "hub_url", request.base_url))


def _cookie_name(request: Request) -> str:
    """Return the session cookie's name.

    It includes the session's secret URL prefix, so that no other server on the host can shadow it.
    """
    return f"carnet-{request.state.prefix.rpartition('/')[2] or request.url.port or 80}"


@dataclass(frozen=True)
class SignedIn:
    """A person signed in to the dashboard. `Guard` puts one, or None, in `request.state.guest`."""

    asking: Requester
    form_key: str


class Guard(ABC):
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    @abstractmethod
    async def refusal(self, request: Request) -> Response | None:
        """Return a response that ends the request here, or None to pass it on."""

    def is_streamed(self, request: Request) -> bool:
        """Whether the route limits the size of the request's body itself."""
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


def matches_key(given: str | None, key: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), key.encode())


def is_cross_site(request: Request) -> bool:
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
