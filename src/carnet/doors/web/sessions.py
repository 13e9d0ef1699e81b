"""The cookie of a browser's session, and how it is kept from other servers on the same host.

A browser sends a cookie to every port of a host, but only to addresses under the cookie's path. So
where the host may be shared, a session lives under a secret path, `/s/RANDOM`, which no other
server can ask the browser to visit. Routes never see that prefix: it is taken off each request,
and put on each link and redirect. `static/session.js` leads a plain address to it.
"""

import hashlib
import re
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from carnet.domain.capability import is_loopback

_PREFIX = re.compile(r"/s/[0-9a-f]{32}(?=/|$)")
# Users' text cannot match, because its quotes are escaped.
_OWN_LINK = re.compile(r' (href|action|formaction)="/(?!static/)')


def split_prefix(address: str) -> tuple[str, str]:
    """An address's session prefix, which may be empty, and the rest of it."""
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
    """Make the rest of this request's answer lead to the pages of a new session."""
    site = urlsplit(_site(request))
    has_own_host = site.scheme == "https" and not is_loopback(site.hostname or "")
    # A script's cookie jar follows nobody's links, and runs no `session.js`.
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
    """Named after the prefix, so that another server cannot set a cookie that hides this one."""
    return f"carnet-{request.state.prefix.rpartition('/')[2] or request.url.port or 80}"
