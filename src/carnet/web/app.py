"""The web application, and the process that serves it."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from carnet.api import Carnet
from carnet.errors import CarnetError
from carnet.mcp.server import build_server
from carnet.model.capability import is_loopback

# Importing a module registers its pages.
from carnet.web import attention, connections, explore, memory_page  # noqa: F401
from carnet.web.access import Guard, Keys
from carnet.web.visit import ROUTES

_EVERYWHERE = ("0.0.0.0", "::")


def build_app(memory: Carnet, keys: Keys, names: Sequence[str]) -> ASGIApp:
    # The guard checks Host and Origin for the pages and the tools alike.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app: Starlette = build_server(lambda: memory, remote=True).streamable_http_app(
        transport_security=unchecked
    )
    app.router.routes += [
        *ROUTES,
        Mount("/static", StaticFiles(packages=[("carnet.web", "static")])),
    ]
    app.state.memory, app.state.keys = memory, keys
    return Guard(app, keys, names)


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
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CarnetError(
            "address",
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.",
        ) from error
    # Otherwise each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not is_loopback(host):
        logging.getLogger("carnet").warning("This is plain HTTP: put a TLS proxy in front of it.")
    shown = "127.0.0.1" if host in _EVERYWHERE else f"[{host}]" if ":" in host else host
    app = build_app(memory, keys, [shown, *names])
    # No access log: queries and the sign-in link would be in it.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=1
    )
    threading.Thread(target=memory._session.warm_up, daemon=True).start()
    announce(f"http://{shown}:{listener.getsockname()[1]}/?token={keys.sign_in}", keys.agent)
    # Uvicorn passes a signal on once it has stopped, but the last writes are not committed yet.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
