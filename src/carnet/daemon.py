"""The daemon's entry point. Its parent passes the home, the held lock and the listening socket."""

import os
import sys
from typing import TYPE_CHECKING, Any

from carnet.runtime.daemon.connection import Address, Connection
from carnet.system import channel

if TYPE_CHECKING:
    from carnet.runtime.daemon.server import Daemon


def _hook(daemon: "Daemon", connection: Connection, request: dict[str, Any]) -> None:
    from carnet.hooks.answer import answer

    def send(reply: dict[str, Any]) -> None:
        connection.send(reply)
        if reply:
            # Wait for the hook's acknowledgement. If it has timed out or was killed, this raises.
            connection.receive()

    answer(lambda: daemon.backend, request, send)


def _mcp(daemon: "Daemon", connection: Connection, request: dict[str, Any]) -> None:
    from carnet.mcp.stream import serve

    connection.send({})
    connection.socket.settimeout(None)
    serve(lambda: daemon.backend, request, connection.socket, daemon.leaving)


def _main(home: str, held: int, listening: int) -> None:
    listener = channel.Listener(Address(home).lock, held, listening)
    from carnet.runtime.daemon.server import Daemon

    daemon = Daemon(home, listener, {"hook": _hook, "mcp": _mcp})
    # Leave the parent's folder, which would otherwise stay in use along with its disk.
    os.chdir("/")
    daemon.run()


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
