"""`carnet mcp`: one agent's own server, which ends when the agent does."""

import os
import signal
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
from mcp.server.stdio import stdio_server

from carnet.doors.mcp.server import build_server
from carnet.errors import CarnetError

if TYPE_CHECKING:
    from carnet.api import Carnet


def serve_stdio(project: str | None) -> None:
    opened: list[Carnet] = []
    opening = threading.Lock()

    def open_memory() -> "Carnet":
        """Not before the tools are listed, which a client waits for as it starts."""
        from carnet.api import Carnet
        from carnet.features.clients.variables import drop_empty_forwards

        with opening:
            if not opened:
                drop_empty_forwards()
                opened.append(Carnet(project=project))
        return opened[0]

    def warm_up() -> None:
        # Whatever is wrong is told to the agent at its first call.
        with suppress(CarnetError):
            open_memory()._session.warm_up()

    def finish() -> None:
        for memory in opened:
            memory.close()
        # Neither the thread that waits on standard input nor one that loads the model will stop.
        os._exit(0)

    timer = threading.Timer(0.05, warm_up)
    timer.daemon = True
    server = build_server(
        lambda _: open_memory(), on_listed=lambda: None if timer.ident else timer.start()
    )

    async def serve() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: threading.Thread(target=finish).start())
    anyio.run(serve)
    finish()
