"""The `carnet serve` application. A person signs in by a link, and agents send a bearer token."""

import json
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecuritySettings
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from carnet.mcp.server import build_server, client_name, has_approved_capability, shared_vaults
from carnet.runtime.backend import Requester, origin_at
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home

# Importing a module registers its pages.
from carnet.web import connections, memories, overview, records, review  # noqa: F401
from carnet.web.guard import (
    Guard,
    SignedIn,
    is_cross_site,
    matches_key,
    session_secret,
    start_session,
)
from carnet.web.listening import Listener
from carnet.web.pages import ROUTES, PageRequest, no_such_page

_LOOPBACK = ("127.0.0.1", "localhost", "::1")

__all__ = ["GUARDED_ELSEWHERE", "ROUTES", "STATIC", "serve"]

STATIC = Mount("/static", StaticFiles(packages=[("carnet.web", "static")]))
GUARDED_ELSEWHERE = TransportSecuritySettings(enable_dns_rebinding_protection=False)
"""Settings that turn off the SDK's Host and Origin checks, leaving them to a `Guard`."""


def _random() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True)
class Keys:
    """The secrets of `carnet serve`: the agents' token, and the sign-in, cookie and CSRF keys.

    Only `agent` is stored, so that clients' settings survive a restart.
    """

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


class LocalGuard(Guard):
    def __init__(self, app: ASGIApp, asking: Requester, keys: Keys, names: Iterable[str]) -> None:
        super().__init__(app)
        self._guest = SignedIn(asking, keys.form)
        self._keys, self._started_in = keys, Path.cwd()
        self._names = {*_LOOPBACK, *(name.lower().strip("[]") for name in names)}

    async def refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        try:
            is_known = urlsplit(f"//{host}").hostname in self._names and "@" not in host
        except ValueError:
            is_known = False
        # Guard against DNS rebinding: a hostile page can point its own host name at this address.
        if not is_known:
            return PlainTextResponse("Unknown host. Start the server with --allow-host NAME.", 421)
        if is_cross_site(request):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if request.scope["path"].rstrip("/") == "/mcp":
            return self._refusal_of_agent(request)
        is_signed_in = matches_key(session_secret(request), self._keys.cookie)
        request.state.guest = self._guest if is_signed_in else None
        request.state.agent_token, request.state.started_in = self._keys.agent, self._started_in
        is_link = request.method != "POST" and "token" in request.query_params
        return self._sign_in(request) if is_link else None

    def _refusal_of_agent(self, request: Request) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_valid = any(
            matches_key(token.strip(), key) for key in (self._keys.agent, self._keys.sign_in)
        )
        if scheme.lower() == "bearer" and is_valid:
            return None
        return PlainTextResponse("Send the token as a bearer.", 401, {"WWW-Authenticate": "Bearer"})

    def _sign_in(self, request: Request) -> Response:
        asked = PageRequest(request, request.query_params)
        if not matches_key(asked["token"].rpartition("token=")[2].strip(), self._keys.sign_in):
            return asked.show("sign_in", 401, refused=True)
        return start_session(request, RedirectResponse("/", 303), self._keys.cookie)


def serve(
    home: Home,
    project: str | None,
    host: str,
    port: int,
    *,
    names: Sequence[str],
    new_token: bool,
    announce: Callable[[str, str], None],
) -> None:
    with LocalBackend(home, lasting=True, is_server=True) as backend:
        # The folder that the server was started in is only offered as a project, on the pages.
        person = Requester(backend, origin_at(None, os.environ, project=project))
        keys, listener = Keys.of(home, renew=new_token), Listener(host, port)
        tools = build_server(
            lambda context: person.but(actor=client_name(context)),
            remote=True,
            shared=shared_vaults(home),
            can_invoke=lambda _: has_approved_capability(home),
            announces_changes=True,
        )
        app = tools.streamable_http_app(
            transport_security=GUARDED_ELSEWHERE, custom_starlette_routes=ROUTES
        )
        app.router.routes.append(STATIC)
        app.add_exception_handler(HTTPException, no_such_page)
        threading.Thread(target=backend.warm_up, args=(os.environ,), daemon=True).start()
        listener.serve(
            LocalGuard(app, person, keys, [listener.name, *names]),
            lambda: announce(f"{listener.url}/?token={keys.sign_in}", keys.agent),
        )
