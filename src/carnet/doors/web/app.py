"""The web application, and `carnet serve`."""

import threading
from collections.abc import Callable, Sequence

from mcp.server.transport_security import TransportSecuritySettings
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from carnet.api import Carnet
from carnet.doors.mcp.server import build_server

# Importing a module registers its pages.
from carnet.doors.web import connections, explore, memory_page, overview  # noqa: F401
from carnet.doors.web.access import Keys, LocalGuard
from carnet.doors.web.listening import Listener
from carnet.doors.web.pages import ROUTES

__all__ = ["GUARDED_ELSEWHERE", "ROUTES", "STATIC", "serve"]

STATIC = Mount("/static", StaticFiles(packages=[("carnet.doors.web", "static")]))
GUARDED_ELSEWHERE = TransportSecuritySettings(enable_dns_rebinding_protection=False)
"""A guard checks Host and Origin for the pages and the tools alike."""


def serve(
    memory: Carnet,
    host: str,
    port: int,
    *,
    names: Sequence[str],
    new_token: bool,
    announce: Callable[[str, str], None],
) -> None:
    # The folder that the server was started in means nothing to its callers.
    memory._cwd = None
    keys = memory._session.run(lambda store: Keys.of(store.home, renew=new_token), 1)
    listener = Listener(host, port)
    app = build_server(lambda _: memory, remote=True).streamable_http_app(
        transport_security=GUARDED_ELSEWHERE, custom_starlette_routes=ROUTES
    )
    app.router.routes.append(STATIC)
    threading.Thread(target=memory._session.warm_up, daemon=True).start()
    listener.serve(
        LocalGuard(app, memory, keys, [listener.name, *names]),
        lambda: announce(f"{listener.url}/?token={keys.sign_in}", keys.agent),
    )
