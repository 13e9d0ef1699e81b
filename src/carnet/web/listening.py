"""Listening on a port, and serving an application there until told to stop."""

import logging
import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from carnet.errors import CarnetError
from carnet.system.locality import is_loopback

_EVERYWHERE = ("0.0.0.0", "::")


class Listener:
    def __init__(self, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise CarnetError(
                "address",
                f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.",
            ) from error
        # Without TCP_NODELAY, each small response waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not is_loopback(host):
            logging.getLogger("carnet").warning(
                "This is plain HTTP: put a TLS proxy in front of it."
            )
        self.name = "127.0.0.1" if host in _EVERYWHERE else f"[{host}]" if ":" in host else host
        self.url = f"http://{self.name}:{self._socket.getsockname()[1]}"

    def serve(self, app: ASGIApp, announce: Callable[[], None], shutdown_seconds: int = 1) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            # An access log would record queries, invitations and the sign-in link.
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=shutdown_seconds,
            # Longer than clients keep a connection, so that none is closed as it is reused.
            timeout_keep_alive=130,
        )
        server = uvicorn.Server(config)
        # Handle signals before uvicorn does, and when it re-raises them with the last writes still
        # uncommitted. Set a flag, since an exception raised during an import could be lost.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with self._socket:
            announce()
            server.run([self._socket])
