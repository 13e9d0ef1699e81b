"""The daemon's process. Its starter gives it the home, the held lock and the listening socket."""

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
            # The hook's receipt. If it has timed out or was killed, this raises.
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
    # Or it would keep its starter's folder, and a disk, in use.
    os.chdir("/")
    daemon.run()


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
