"""The hub's web application, and `carnet hub serve`."""

import logging
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp

from carnet.errors import CarnetError
from carnet.hub.hub import Hub
from carnet.hub.replica import Replica

# Importing a module registers its routes.
from carnet.hub.routes import accounts, git, oauth, packets, pages, signing_in  # noqa: F401
from carnet.hub.routes.api import API_ROUTES
from carnet.hub.routes.middleware import HubMiddleware
from carnet.hub.routes.pages import PAGES
from carnet.hub.routes.tools import tools_app
from carnet.web.app import ROUTES, STATIC
from carnet.web.listening import Listener
from carnet.web.pages import no_such_page, status_of

HUB_ROUTES = [*API_ROUTES, *PAGES, *(route for route in ROUTES if route.path != "/sync")]

_SHUTDOWN_SECONDS = 10


def build_app(replica: Replica, url: str | None, own_url: str) -> ASGIApp:
    """Build the hub's ASGI application.

    Without a public `url`, links use each request's Host header, and OAuth works at `own_url`.
    """
    sign_ins = oauth.routes(replica.hub, url or own_url)
    app = tools_app(replica, (url or own_url) if sign_ins else None)
    app.router.routes += [*HUB_ROUTES, *git.routes(git.GitEndpoint(replica)), *sign_ins, STATIC]
    app.router.redirect_slashes = False
    for kind in (HTTPException, CarnetError):
        app.add_exception_handler(kind, _failure)
    return HubMiddleware(app, replica, url)


def serve(
    hub: Hub, host: str, port: int, url: str | None, cache: Path, announce: Callable[[str], None]
) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WithoutContent())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("carnet").setLevel(logging.INFO)
    # By default, a thread waits 5 ms for the GIL after each small query.
    sys.setswitchinterval(0.0005)
    listener, url = Listener(host, port), url or hub.settings.url
    with Replica(hub, cache) as replica:
        app = build_app(replica, url, listener.url)
        listener.serve(app, lambda: announce(listener.url), _SHUTDOWN_SECONDS)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, CarnetError):
        return JSONResponse({"error": error.message}, status_of(error))
    if "text/html" in request.headers.get("accept", ""):
        return no_such_page(request, error)
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class _WithoutContent(logging.Formatter):
    """A log formatter that omits libraries' and exceptions' messages, which may quote a request."""

    def format(self, record: logging.LogRecord) -> str:
        # Hide the paths of memories, since their files are named after their titles.
        text = re.sub(r"(/copies/[\w-]+/vault(?:s/[\w-]+)?)/[^:]*", r"\1/…", record.getMessage())
        if record.name != "carnet":
            text = f"{record.levelname} in {record.name}, line {record.lineno}"
        if record.exc_info and (error := record.exc_info[1]):
            text += f"\n{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}"
        return f"{self.formatTime(record)} {text}"
